"""Installs and starts a job or its smoke test as a systemd unit."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ..._core.mask import shorten
from ..._core.values import Command
from ..._gpu.smi import Gpu
from ..._linux.process import Process
from ..._linux.script import ShellFunction, program
from ..._linux.units import job_unit
from ..._target.container import Container
from ..._target.systemd import await_inactive, show_unit, start_unit, stop_units
from ..accounting import record_exits
from ..checks import UNIT_FOLDER
from ..deployment import Run
from ..events import Exit, parse_exit
from ..launch import Account, Context, launch_script
from ..runs import unit_processes
from ..stops import APPEND_EVENT, BOOT_FOLDER
from ..store import MAKE_STORE, REPLACE_FILE, REPLACE_LINK, JobStore
from .unit import NO_RESTART, hook_text, unit_text

_NEEDRESTART_RULE = """\
# Written by gpuops.proxmox: a library update must not restart a GPU job.
$nrconf{override_rc}{qr(^gpuops-)} = 0;
"""

_MAKE_LOG = ShellFunction(
    """
    make_log() {
      mkdir -p "${1%/*}" && (umask 077 && : >"$1") && chown "$2" "$1" && replace_link "$3" "${1##*/}"
    }""",
    REPLACE_LINK,
)
# The marker outlives an interruption between writing the unit and reloading it.
_INSTALL_UNIT = ShellFunction(
    """
    install_unit() {
      if [ -e "$3" ] || [ "$(cat "$1" 2>/dev/null)" != "$(printf %s "$2")" ]; then
        : >"$3" && replace_file "$1" "$2" 644 && systemctl daemon-reload && rm "$3"
      fi
    }""",
    REPLACE_FILE,
)
_SET_RESTART = ShellFunction(
    """
    set_restart() {
      install_unit "$1" "$(sed "s/^Restart=.*/$2/" "$1")" "$3"
    }""",
    _INSTALL_UNIT,
)
_START_AT_BOOT = ShellFunction("""
    start_at_boot() {
      mkdir -p "${1%/*}" && { [ "$(readlink "$1")" = "$2" ] || ln -sfn "$2" "$1"; }
    }""")
# logind removes a user's shared memory at their last logout, unless they linger.
_SHIELD_JOB = ShellFunction(
    """
    shield_job() (
      linger=/var/lib/systemd/linger rules=/etc/needrestart/conf.d
      [ -z "$1" ] || [ -e "$linger/$1" ] || { mkdir -p "$linger" && touch "$linger/$1"; } || exit
      [ -e "$rules/gpuops.conf" ] || { mkdir -p "$rules" && replace_file "$rules/gpuops.conf" "$2" 644; }
    )""",
    REPLACE_FILE,
)


class Service:
    """The unit of one job, or of its smoke test."""

    def __init__(self, container: Container, store: JobStore, smoke: bool) -> None:
        self._container = container
        self._store = store
        self._kind = "smoke" if smoke else "job"
        self._stem = f"{store.folder}/{self._kind}"
        self.unit = job_unit(store.name, smoke)
        self._unit_file = f"{UNIT_FOLDER}/{self.unit.name}"
        self._boot_link = f"{BOOT_FOLDER}/{self.unit.name}"
        self.log_link = f"{store.logs}/{'smoke' if smoke else 'latest'}.log"

    def processes(self) -> list[Process]:
        """Lists what runs in the unit, its hook included."""
        return unit_processes(self._container.reader.scan(), self.unit)

    def command_lives(self) -> bool:
        """Asks systemd whether the unit's main process is still there."""
        return show_unit(self._container.shell, self.unit).main_pid != 0

    def exit(self) -> Exit:
        """Reads how a unit without processes ended. systemd writes that a moment after the last one has gone."""
        await_inactive(self._container.shell, self.unit, self._container.settings.probe_timeout)
        return parse_exit(self._store.read(f"{self._kind}.exit"))

    def left_behind(self) -> bool:
        """Says whether any process still ran after the command's exit."""
        return bool(self._store.read(f"{self._kind}.left"))

    def had_to_be_ended(self) -> bool:
        """Says whether systemd ended something that the command had left behind."""
        return bool(self._store.read(f"{self._kind}.stayed"))

    def _new_id(self) -> str:
        """Makes an id that sorts by time, also within one second."""
        now = time.time()
        return f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime(now))}-{self._kind}-{int(now % 1 * 0x10000):04x}"

    def install(
        self,
        context: Context,
        command: Command,
        gpus: Sequence[Gpu],
        seconds: float | None = None,
        restarts_with: Command | None = None,
        restart: str = NO_RESTART,
    ) -> str:
        """Writes script, hook, unit and an empty log, and returns the log's path.

        `restarts_with` makes the job a service: it is the command for each later start by systemd.
        """
        store, stem, name = self._store, self._stem, self.unit.name
        run_id = self._new_id()
        log = store.beside_log(run_id, "log")
        events = store.beside_log(run_id, "events") if self._kind == "job" else None
        text = unit_text(name, stem, self.log_link, context.starts_as, gpus, seconds, restart)
        script = MAKE_STORE(store.folder) + program("rm", "-f", f"{stem}.exit", f"{stem}.resume", self._boot_link)
        script += REPLACE_FILE(f"{stem}.sh", launch_script(context, command))
        script += REPLACE_FILE(f"{stem}.hook", hook_text(name, stem, log, events, service=bool(restarts_with)))
        script += _MAKE_LOG(log, context.account.owner, self.log_link)
        script += _INSTALL_UNIT(self._unit_file, text, f"{stem}.reload")
        if restarts_with:
            script += REPLACE_FILE(f"{stem}.resume", launch_script(context, restarts_with))
            script += _START_AT_BOOT(self._boot_link, self._unit_file)
        self._container.shell.write(script, f"installing {self.unit}")
        self._shield(context.account)
        return log

    def _shield(self, account: Account) -> None:
        """Protects the job from a logout and from needrestart. If that fails, the job is started anyway."""
        script = _SHIELD_JOB(account.name if account.uid else "", _NEEDRESTART_RULE)
        status, said = self._container.shell.run(script, "shielding the job")
        if status:
            self._container.outcome.note(f"A logout or needrestart may harm the job: {shorten(said, 200)}.")

    def restart_with(self, context: Context, command: Command, restart: str) -> None:
        """Changes when, and with which command, systemd starts a running service again."""
        script = REPLACE_FILE(f"{self._stem}.sh", launch_script(context, command))
        script += _SET_RESTART(self._unit_file, restart, f"{self._stem}.reload")
        self._container.shell.write(script, f"updating {self.unit}")

    def starts_at_boot(self) -> bool:
        """Says whether the unit is enabled."""
        return not self._container.shell.run(program("test", "-L", self._boot_link), "test").status

    def enable(self) -> None:
        """Has the unit started at boot."""
        self._container.outcome.changed = True
        self._container.shell.write(_START_AT_BOOT(self._boot_link, self._unit_file), f"enabling {self.unit}")

    def start(self) -> None:
        """Starts the unit."""
        self._container.outcome.changed = True
        record_exits(self._container)
        start_unit(self._container.shell, self.unit)

    def abandon(self, run: Run) -> None:
        """Stops a run whose start has failed, for good. Its events tell this from a stop by hand."""
        script = program("rm", "-f", self._boot_link) + APPEND_EVENT(
            self._store.beside_log(run.id, "events"), "abandoned"
        )
        self._container.shell.run(script, "recording the stop")
        stop_units(self._container.shell, [self.unit])
