"""Has the kernel record each exit in a container, with acct(2). No process has to stay running for that.

A PID namespace has at most one accounting file, which only the node's root can set, and a reboot forgets it.
A timer in the container keeps the file small, and notes the GPU programs that begin between two plays.
"""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from .._core.flock import file_lock
from .._core.run_folder import run_path
from .._linux.child import TimedOut, run_on_node
from .._linux.process import Identity, Process
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .programs import EXITS_FOLDER, NOTE_PROGRAMS, PRINT_HOLDERS, table_of
from .store import LOG_ROOT, REPLACE_FILE, all_stores

_RECORDS = f"{EXITS_FOLDER}/records"
_UNIT = "gpuops-exits"
_TIMER_FILE = f"/run/systemd/transient/{_UNIT}.timer"
_TIMER_SECONDS = 10
_MOST_BYTES = 256 * 1024  # 4096 exits
_CALL_ACCT = "import ctypes, sys; ctypes.CDLL(None).acct(sys.argv[1].encode() or None)"

_ON_TIMER = ShellFunction(
    """
    on_exits_timer() {
      folder=$1 logs=$2
      umask 077
      if [ "$(stat -c %s "$folder/records")" -gt "$3" ]; then
        tail -c $(($3 * 16)) "$folder/records" >"$folder/records.old"
        : >"$folder/records"
      fi
      grep -ls '^[0-9]* [0-9]* - ' "$logs"/*/*.programs |
        while read -r table; do note_programs "$table" "$folder" -; done
      for cgroup in /sys/fs/cgroup/system.slice/gpuops-job-* /sys/fs/cgroup/systemd/system.slice/gpuops-job-*; do
        unit=${cgroup##*/} job=${cgroup##*/gpuops-job-}
        log=$(readlink -e "$logs/${job%.service}/latest.log") || continue
        # shellcheck disable=SC2046
        note_programs "${log%.log}.programs" "$folder" - $(print_unit_holders "$unit")
      done
    }""",
    NOTE_PROGRAMS,
    PRINT_HOLDERS,
)
# The records of an earlier boot are used up first, since its PIDs will come again.
_START_TIMER = ShellFunction(
    """
    start_exits_timer() (
      umask 077
      mkdir -p "$1" && replace_file "$1/timer.sh" "$2" && : >>"$1/records" || exit
      [ ! -e "$3" ] || exit 0
      /bin/sh "$1/timer.sh"
      : >"$1/records" && : >"$1/records.old" && systemd-run --quiet --collect --unit "$4" --on-active="$5" \\
        --on-unit-active="$5" --timer-property=AccuracySec=1 -p Type=oneshot -p TimeoutStartSec=60 \\
        -p LogLevelMax=notice /bin/sh "$1/timer.sh"
    )""",
    REPLACE_FILE,
)
# The first stat adds a record as it exits.
_IS_RECORDING = ShellFunction("""
    is_recording() {
      [ "$(stat -c %s "$1" 2>&1)" != "$(stat -c %s "$1" 2>&1)" ]
    }""")
# No call tells whether accounting is on. But each record counts as written by the process that exits.
_PRINT_BYTES_PER_EXIT = ShellFunction("""
    print_bytes_per_exit() (
      (:)
      while read -r key count; do [ "$key" != wchar: ] || echo "$count"; done </proc/self/io
    )""")


def _on_node(container: Container, *argv: str) -> str:
    with suppress(TimedOut):
        return run_on_node(argv, f"{container.vmid}.exits", container.settings.probe_timeout).text
    return ""


def _has_own_accounting(container: Container) -> bool:
    """Whether someone else has turned accounting on in the container. The node's own also records its exits."""
    shell = container.shell
    if not shell.run(program("test", "-e", _TIMER_FILE, "-a", "!", "-e", _RECORDS), "test").status:
        return False  # it is ours, and its file has been deleted
    inside = shell.run(_PRINT_BYTES_PER_EXIT(), "looking for process accounting").text
    return inside != _on_node(container, "/bin/sh", "-c", str(_PRINT_BYTES_PER_EXIT()))


def _set_accounting(container: Container, on: bool) -> None:
    """Calls acct(2) in the container's PID namespace. If that fails, the statuses are reported as unknown.

    The kernel writes as the node's root. So no link is followed, and the file must belong to the container's root.
    """
    init = next((process for process in container.reader.scan() if process.ct_pid == 1), None)
    if init is None:
        return
    with ExitStack() as opened, suppress(OSError):

        def hold(path: str, flags: int, folder: int | None = None) -> int:
            descriptor = os.open(path, flags, dir_fd=folder)
            opened.callback(os.close, descriptor)
            return descriptor

        namespace, file = hold(f"/proc/{init.pid}/ns/pid", os.O_RDONLY), hold(f"/proc/{init.pid}/root", os.O_PATH)
        for name in _RECORDS.split("/")[1:]:
            file = hold(name, os.O_PATH | os.O_NOFOLLOW, file)
        found, held = os.fstat(file), f"/proc/{os.getpid()}/fd"
        if stat.S_ISREG(found.st_mode) and found.st_uid == init.uid and container.view.procfs.is_running(init):
            python = [sys.executable, "-I", "-S", "-c", _CALL_ACCT, f"{held}/{file}" if on else ""]
            _on_node(container, "nsenter", f"--pid={held}/{namespace}", *python)


def record_exits(container: Container) -> None:
    """Turns the recording on, unless it is on already or a user has accounting of their own."""
    shell = container.shell
    with file_lock(run_path(f"{container.vmid}.exits.lock"), container.settings.probe_timeout):
        is_on = not shell.run(_IS_RECORDING(_RECORDS), "looking at the record of exits").status
        if not is_on and _has_own_accounting(container):
            return
        text = f"{_ON_TIMER(EXITS_FOLDER, LOG_ROOT, _MOST_BYTES)} 2>/dev/null\nexit 0\n"
        script = _START_TIMER(EXITS_FOLDER, text, _TIMER_FILE, _UNIT, _TIMER_SECONDS)
        if not shell.run(script, "starting the record of exits").status and not is_on:
            _set_accounting(container, on=True)


def forget_exits(container: Container) -> None:
    """Turns the recording off and removes its files, if the container has no job left."""
    with file_lock(run_path(f"{container.vmid}.exits.lock"), container.settings.probe_timeout):
        if all_stores(container):
            return
        if not container.shell.run(_IS_RECORDING(_RECORDS), "looking at the record of exits").status:
            _set_accounting(container, on=False)
        script = program("systemctl", "stop", f"{_UNIT}.timer", f"{_UNIT}.service") + program("rm", "-rf", EXITS_FOLDER)
        container.shell.run(script, "removing the record of exits")


class ProgramNotes:
    """Adds the GPU processes that a module sees to a run's table."""

    def __init__(self, container: Container, log: str) -> None:
        self._container = container
        self._table = table_of(log)
        self._noted: set[Identity] = set()

    def add(self, processes: Sequence[Process]) -> None:
        """Notes the holders among these processes of the run."""
        holders = {process.identity: process.ct_pid for process in processes if process.minors}
        if holders.keys() - self._noted:
            self._noted = set(holders)
            script = NOTE_PROGRAMS(self._table, EXITS_FOLDER, "-", *holders.values())
            self._container.shell.run(script, "noting the GPU programs")
