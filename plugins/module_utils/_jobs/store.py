"""A job's records in its container, readable by root only since they hold its environment."""

from __future__ import annotations

import re
from shlex import quote

from .._core.mask import secret_values
from .._target.container import Container
from .deployment import History, Run, dump, history_of, load, run_of

STATE_ROOT = "/var/lib/gpuops"
LOG_ROOT = "/var/log/gpuops"
MOST_RECORD_BYTES = 64 << 20


def write_script(path: str, text: str, mode: str = "600") -> str:
    """Shell code that replaces a file whole or not at all. printf is a builtin, so the text is in no command line."""
    draft = quote(f"{path}.new")
    write = f"(umask 077; printf %s {quote(text)} >{draft}) || {{ rm -f {draft}; exit 1; }}"
    return f"{write}\nchmod {mode} {draft}; mv -f {draft} {quote(path)}"


def link_script(path: str, target: str) -> str:
    """Shell code that repoints a link in one step."""
    draft = quote(f"{path}.new")
    return f"ln -sfn {quote(target)} {draft}; mv -fT {draft} {quote(path)}"


class JobStore:
    def __init__(self, container: Container, job_name: str) -> None:
        self._container = container
        self.name = job_name
        self.folder = f"{STATE_ROOT}/{job_name}"
        self.logs = f"{LOG_ROOT}/{job_name}"
        self.make_folder = f"mkdir -p {self.folder}; chmod 711 {self.folder}"

    def read(self, name: str) -> str:
        path = f"{self.folder}/{name}"
        return self._container.shell.write(f"[ ! -e {path} ] || cat {path}", f"reading {path}", limit=MOST_RECORD_BYTES)

    def _write(self, name: str, text: str) -> None:
        path = f"{self.folder}/{name}"
        self._container.shell.write(f"{self.make_folder}\n{write_script(path, text)}", f"writing {path}")

    def history(self) -> History:
        text = self.read("history.json")
        history = load(f"{self.folder}/history.json", text, history_of) if text else History([])
        self._container.outcome.secrets += {each for one in history.deployments for each in secret_values(one.job.env)}
        return history

    def save_history(self, history: History) -> None:
        self._write("history.json", dump(history))

    def run(self) -> Run | None:
        text = self.read("run.json")
        return load(f"{self.folder}/run.json", text, run_of) if text else None

    def last_started(self) -> int | None:
        run = self.run()
        return run.deployment if run else None

    def save_run(self, run: Run) -> None:
        self._write("run.json", dump(run))


def all_stores(container: Container) -> list[JobStore]:
    script = f'for each in {STATE_ROOT}/*/history.json; do [ ! -e "$each" ] || echo "$each"; done'
    names = [
        line.split("/")[-2] for line in container.shell.write(script, "listing the jobs").split("\n") if "/" in line
    ]
    return [JobStore(container, name) for name in names[:100] if re.fullmatch(r"\w[\w.-]*", name, re.ASCII)]
