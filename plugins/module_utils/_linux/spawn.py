"""Starts programs on the node. It imports little, so that a module can start pct before it loads the rest."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress

from .._core.paths import RUN_FOLDER

# The PATH of everything that is run, on the node and in a container.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/nvidia/bin"
# Nothing is inherited: BASH_ENV, ENV, CDPATH and IFS break pct, and other locales make it mangle arguments.
_ENVIRONMENT = {"PATH": PATH, "LC_ALL": "C.UTF-8"}

_started_early: dict[tuple[str, ...], list[subprocess.Popen[bytes]]] = {}


def shell_command(vmid: int, by_pct: bool) -> list[str]:
    """Returns the command that opens a shell in a container. pct loads Perl, and then becomes this lxc-attach."""
    enter = ["pct", "exec", str(vmid)] if by_pct else ["lxc-attach", "-n", str(vmid), "--keep-env"]
    return [*enter, "--", "/bin/sh"]


def _start(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,  # never files: lxc-attach changes their owner and mode
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=_ENVIRONMENT,
        cwd="/",
        start_new_session=True,
    )


def spawn(argv: Sequence[str]) -> subprocess.Popen[bytes]:
    """Starts a program with pipes, in a process group of its own, or takes over one that was started early."""
    try:
        return _started_early[tuple(argv)].pop()
    except (KeyError, IndexError):
        return _start(argv)


def start_early(argv: Sequence[str], vmid: int) -> None:
    """Starts a container's shell for `spawn` to take over, unless the container is down or an earlier shell hangs."""
    if os.path.isdir(f"/sys/fs/cgroup/lxc/{vmid}") and not os.path.exists(f"{RUN_FOLDER}/{vmid}.shell.stuck"):
        with suppress(OSError):  # `spawn` meets the same error, where it can be reported
            _started_early.setdefault(tuple(argv), []).append(_start(argv))


def end_unused() -> None:
    """Kills what was started early and never taken over."""
    for processes in _started_early.values():
        for process in processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
