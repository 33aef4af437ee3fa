"""Takes Python stacks with py-spy. Missing stacks are a note, never a failure."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from .._core.failure import GpuOpsError
from .._core.mask import mask
from .._linux.child import Output, TimedOut, run_on_node
from .._linux.kinds import is_python
from .._linux.process import Process
from .._linux.script import ShellFunction, program
from .container import Container
from .shell import Shell

_TOTAL_SECONDS = 10
_MOST_CHARACTERS = 8000
_NOT_FOUND = 127
_DUMP = ("py-spy", "dump", "--nonblocking", "--pid")  # never pauses the process

_ONLY_ROOT_CAN_CHANGE = ShellFunction(
    """
    only_root_can_change() (
        path=$1
        while [ -n "$path" ]; do
            [ -n "$(find "$path" -maxdepth 0 -uid 0 ! -perm /022)" ] || exit 1
            path=${path%/*}
        done
    )
    """
)
# Prints the real path of the py-spy beside a process's interpreter, in its venv or on its PATH.
_FIND_OWN_PY_SPY = ShellFunction(
    r"""
    find_own_py_spy() (
        pid=$1 beside=$2
        cd "/proc/$pid/cwd" || exit 1
        variable() { tr '\0' '\n' <"/proc/$pid/environ" | sed -n "s/^$1=//p"; }
        IFS=:
        set -f
        for folder in "$beside" "$(variable VIRTUAL_ENV)/bin" $(variable PATH); do
            [ -f "$folder/py-spy" ] && readlink -e -- "$folder/py-spy" && exit 0
        done
        exit 1
    )
    """
)
# A file that another user could have written runs as the process's own user, never as root.
_RUN_OWN_PY_SPY = ShellFunction(
    """
    run_own_py_spy() (
        pid=$1 beside=$2
        shift 2
        real_id() { sed -n "s/^$1:[[:space:]]*//p" "/proc/$pid/status" | cut -f 1; }
        uid=$(real_id Uid) gid=$(real_id Gid)
        spy=$(find_own_py_spy "$pid" "$beside" 2>/dev/null) || exit 127
        if [ "$uid" = 0 ] || only_root_can_change "$spy"; then exec "$spy" "$@" "$pid"; fi
        exec chroot --userspec="+$uid:+$gid" --groups="+$gid" / env -i "$spy" "$@" "$pid"
    )
    """,
    _FIND_OWN_PY_SPY,
    _ONLY_ROOT_CAN_CHANGE,
)


def capture_stacks(container: Container, processes: Sequence[Process]) -> dict[int, str]:
    """Takes the stacks if gpu_stacks asks for them."""
    return take_stacks(container, processes) if container.settings.stacks else {}


def take_stacks(container: Container, processes: Sequence[Process]) -> dict[int, str]:
    """Returns the stacks of the Python processes among these, by node PID.

    It has a shell of its own, so that a hung py-spy costs the caller nothing but time.
    """
    wanted = sorted(filter(is_python, processes), key=lambda process: not process.listed_mib)
    stacks: dict[int, str] = {}
    if not wanted:
        return stacks
    shell = None
    try:
        shell = container.connection.open_shell("stacks")
        deadline = time.monotonic() + _TOTAL_SECONDS
        for process in wanted:
            status, text = _dump(container, shell, process, deadline)
            if status == _NOT_FOUND:
                container.outcome.note("No stacks: py-spy is installed neither in the container nor on the node.")
                continue
            said = f"py-spy exited with {status}: {text.strip()}" if status else text.strip()
            stacks[process.pid] = mask(said)[:_MOST_CHARACTERS]
    except (GpuOpsError, TimedOut) as error:
        container.outcome.note(f"Some stacks are missing: {error}.")
    finally:
        if shell:
            shell.close()
    return stacks


def _dump(container: Container, shell: Shell, process: Process, deadline: float) -> Output:
    """Tries the container's py-spy, the job's own and the node's, until one gives a stack."""

    def left() -> float:
        seconds = deadline - time.monotonic()
        if seconds <= 0:
            raise TimedOut(f"{_TOTAL_SECONDS} s were not enough for all")
        return seconds

    beside = os.path.dirname(process.argv[0]) if process.argv else ""
    attempts = (
        lambda: shell.run(program(*_DUMP, process.ct_pid), "py-spy", left()),
        lambda: shell.run(_RUN_OWN_PY_SPY(process.ct_pid, beside, *_DUMP[1:]), "py-spy", left()),
        lambda: run_on_node([*_DUMP, str(process.pid)], f"{container.vmid}.py-spy", left()),
    )
    result = Output(_NOT_FOUND, "")
    for attempt in attempts:
        output = attempt()
        if output.status == 0:
            return output
        if result.status == _NOT_FOUND:
            result = output
    return result
