"""A job's records in its container, readable by root only since they hold its environment."""

from __future__ import annotations

import os
import re

from .._core.mask import remember_identifiers
from .._core.records import load_record
from .._linux.script import Script, ShellFunction, program
from .._target.container import Container
from .._target.secrets import STATE_ROOT
from .deployment import Intent, Run
from .formats import dump, history_of, intent_of, run_of
from .history import History

LOG_ROOT = "/var/log/gpuops"
MOST_RECORD_BYTES = 64 << 20
INTENT_FILE = "replacement.json"
_ROOM_FOR_A_START = 48 * 1024  # bytes, for its scripts and records
# Replaces a file whole or not at all: PATH TEXT [MODE [DRAFT]]. printf is a builtin, so the text is in no command line.
REPLACE_FILE = ShellFunction("""
    replace_file() (
      draft=${4:-$1.new}
      umask 077
      printf %s "$2" >"$draft" || { rm -f "$draft"; exit 1; }
      chmod "${3:-600}" "$draft" && mv -fT "$draft" "$1"
    )""")
# Repoints a link in one step: PATH TARGET [DRAFT].
REPLACE_LINK = ShellFunction("""
    replace_link() {
      rm -f "${3:-$1.new}" && ln -sT "$2" "${3:-$1.new}" && mv -fT "${3:-$1.new}" "$1"
    }""")
APPEND_TO_FILE = ShellFunction("""
    append_to_file() (
      umask 077
      printf %s "$2" >>"$1"
    )""")
MAKE_STORE = ShellFunction("""
    make_store() {
      mkdir -p "$1" && chmod 711 "$1"
    }""")
PRINT_IF_THERE = ShellFunction("""
    print_if_there() {
      [ ! -e "$1" ] || cat "$1"
    }""")
# Adds a line break, so that an empty file, which a crash or a full disk can leave, counts as damaged and not as absent.
_PRINT_RECORD = ShellFunction("""
    print_record() {
      if [ -e "$1" ]; then cat "$1"; echo; fi
    }""")
_LIST_RECORDS = ShellFunction("""
    list_job_records() (
      for file in "$1"/*/history.json "$1"/*/"$2"; do [ ! -e "$file" ] || echo "$file"; done
    )""")


class JobStore:
    """Reads and writes the records of one job."""

    def __init__(self, container: Container, job_name: str) -> None:
        self._container = container
        self.name = job_name
        remember_identifiers([job_name])
        self.folder = f"{STATE_ROOT}/{job_name}"
        self.logs = f"{LOG_ROOT}/{job_name}"

    def read(self, name: str) -> str:
        """Reads a file of the job's folder. It is empty if there is none."""
        path = f"{self.folder}/{name}"
        return self._container.shell.read(PRINT_IF_THERE(path), f"reading {path}", limit=MOST_RECORD_BYTES)

    def _read_record(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        return self._container.shell.read(_PRINT_RECORD(path), f"reading {path}", limit=MOST_RECORD_BYTES)

    def write(self, name: str, text: str) -> None:
        """Replaces a file of the job's folder. It needs no lock: of two writers at once, one wins whole."""
        path = f"{self.folder}/{name}"
        self._save(name, REPLACE_FILE(path, text, "600", f"{path}.{os.urandom(4).hex()}.new"))

    def _save(self, name: str, script: Script) -> None:
        self._container.shell.write(MAKE_STORE(self.folder) + script, f"writing {self.folder}/{name}")

    def _stored_history(self) -> History:
        text = self._read_record("history.json")
        return load_record(f"{self.folder}/history.json", text, history_of) if text else History([])

    def history(self) -> History:
        """Reads the job's deployments, and which of them was started last."""
        history = self._stored_history()
        run = self.run() if history.deployments else None
        started = history.numbered(run.deployment) if run else None
        # A history that was begun anew uses the numbers again.
        if not run or not started or started.at > max(run.at, run.updated_at):
            return history
        # Release 1.0.0 noted a proved start only in the run's record.
        return (history.judged(started.number, True) if run.verified else history)._replace(last_started=started.number)

    def save_history(self, history: History) -> None:
        """Writes the job's deployments. The caller holds the job's lock."""
        self._save(
            "history.json", REPLACE_FILE(f"{self.folder}/history.json", dump(history._replace(last_started=None)))
        )

    def run(self) -> Run | None:
        """Reads the record of the last start."""
        text = self._read_record("run.json")
        return (
            load_record(f"{self.folder}/run.json", text, lambda data: run_of(data, self._stored_history))
            if text
            else None
        )

    def last_started(self) -> int | None:
        """Reads the number of the deployment that was started last."""
        run = self.run()
        return run.deployment if run else None

    def intent(self) -> Intent | None:
        """Reads the record of the job's latest replacement."""
        text = self._read_record(INTENT_FILE)
        return load_record(f"{self.folder}/{INTENT_FILE}", text, intent_of) if text else None

    def save_intent(self, intent: Intent) -> None:
        """Writes the record of a replacement. The caller holds the job's lock."""
        self._save(INTENT_FILE, REPLACE_FILE(f"{self.folder}/{INTENT_FILE}", dump(intent)))

    def require_room(self) -> None:
        """Fails unless the disk has room for what a switch and a start will write here."""
        path, size = f"{self.folder}/trial", _ROOM_FOR_A_START + len(self.read("history.json"))
        self._save("trial", REPLACE_FILE(path, os.urandom(size // 2).hex()) + program("rm", path))

    def beside_log(self, run_id: str, ending: str) -> str:
        """The path of a run's "log", "json" or "events" file."""
        return f"{self.logs}/{run_id}.{ending}"

    def save_run(self, run: Run) -> None:
        """Writes the record of the last start, and its copy beside the log. The caller holds the job's lock."""
        started = self._stored_history().numbered(run.deployment) if run.boot else None
        if started and started.at > max(run.at, run.updated_at):  # the clock has been set back since the deploy
            run = run._replace(updated_at=started.at)
        text = dump(run)
        copy = program("mkdir", "-p", self.logs) + REPLACE_FILE(self.beside_log(run.id, "json"), text)
        self._save("run.json", copy + REPLACE_FILE(f"{self.folder}/run.json", text))


def all_stores(container: Container) -> list[JobStore]:
    """Lists the jobs that have records in a container."""
    paths = container.shell.read(
        _LIST_RECORDS(STATE_ROOT, INTENT_FILE), "listing the jobs", limit=MOST_RECORD_BYTES
    ).split("\n")
    names = sorted({path.split("/")[-2] for path in paths if "/" in path})
    return [JobStore(container, name) for name in names if re.fullmatch(r"\w[\w.-]*", name, re.ASCII)]
