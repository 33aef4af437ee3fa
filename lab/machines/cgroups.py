"""The cgroup v2 tree, on a pure or a hybrid host."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
from pathlib import Path

from ..common import LabError, wait_for


def own() -> Path:
    """The folder of the calling process's cgroup."""
    paths = [line[3:] for line in Path("/proc/self/cgroup").read_text().splitlines() if line.startswith("0::")]
    for mount in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        if paths and Path(mount, "cgroup.controllers").exists():
            return Path(mount + paths[0])
    raise LabError("the lab needs cgroup v2, at /sys/fs/cgroup or /sys/fs/cgroup/unified")


def members(cgroup: Path, below: bool = True) -> set[int]:
    """The PIDs in a cgroup and, unless `below` is false, in those under it."""
    found: set[int] = set()
    with contextlib.suppress(OSError):  # removed meanwhile
        # Read before listing, or a process that moves into a new child cgroup is seen in neither.
        found.update(map(int, (cgroup / "cgroup.procs").read_text().split()))
        for child in [Path(entry) for entry in os.scandir(cgroup) if entry.is_dir()] if below else ():
            found |= members(child)
    return found - {0}


def kill(pids: set[int]) -> None:
    """Send KILL to those of the processes that are still there."""
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def drain(cgroup: Path) -> None:
    """Kill every member. Frozen, they cannot outrun that by forking."""

    def emptied() -> bool:
        kill(members(cgroup))
        return "populated 0" in (cgroup / "cgroup.events").read_text()

    (cgroup / "cgroup.freeze").write_text("1")
    wait_for(emptied, 60, f"{cgroup} to empty")
    (cgroup / "cgroup.freeze").write_text("0")


def remove(cgroup: Path) -> None:
    """Kill a cgroup's members and remove its folders, which LXC may be doing too."""

    def gone() -> bool:
        try:
            drain(cgroup)
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                raise
        return not cgroup.exists()

    wait_for(gone, 60, f"{cgroup} to go")
