"""Python stacks through py-spy, taken before a reset destroys them. Never a reason to fail."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Sequence

from .._core.failure import GpuOpsError
from .._core.mask import mask
from .._linux.child import Output, TimedOut, run_on_node
from .._linux.kinds import is_python
from .._linux.process import Process
from .container import Container

_TOTAL_SECONDS = 10
_MOST_CHARACTERS = 8000
_DUMP = ("py-spy", "dump", "--nonblocking", "--pid")  # never pauses the process


def capture_stacks(container: Container, processes: Sequence[Process]) -> dict[int, str]:
    """By node PID. It has a shell of its own, so that a hung py-spy costs the reset nothing but time."""
    wanted = sorted(filter(is_python, processes), key=lambda each: not each.listed_mib)
    stacks: dict[int, str] = {}
    if not container.settings.stacks or not wanted:
        return stacks
    shell = None
    try:
        shell = container.connection.open_shell("stacks")
        deadline = time.monotonic() + _TOTAL_SECONDS
        for process in wanted:
            left = deadline - time.monotonic()
            if left <= 0:
                raise TimedOut(f"{_TOTAL_SECONDS} s were not enough for all")
            output = shell.run(_command_in_container(process), "py-spy", left)
            if output.status == 127:
                output = run_on_node([*_DUMP, str(process.pid)], f"{container.vmid}.py-spy", left)
            if output.status == 127:
                container.outcome.note("No stacks: py-spy is installed neither in the container nor on the node.")
                break
            stacks[process.pid] = mask(_text_of(output)[:_MOST_CHARACTERS], container.outcome.secrets)
    except (GpuOpsError, TimedOut) as error:
        container.outcome.note(f"Some stacks are missing: {error}.")
    finally:
        if shell:
            shell.close()
    return stacks


def _command_in_container(process: Process) -> str:
    """py-spy is often installed beside the job's interpreter. Only root's job may point us at a program."""
    beside = os.path.dirname(process.argv[0]) if process.argv else ""
    own = f'[ -O /proc/{process.ct_pid} ] && PATH="$PATH":{shlex.quote(beside)}; ' if beside.startswith("/") else ""
    return f"({own}{shlex.join(_DUMP)} {process.ct_pid})"


def _text_of(output: Output) -> str:
    return output.text.strip() if output.status == 0 else f"py-spy exited with {output.status}: {output.text.strip()}"
