"""A container's cgroup, as the node sees it."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator

from .._linux.files import read_file

_MOST_LISTINGS = 8
_RECLAIMABLE = (b"active_file", b"inactive_file", b"slab_reclaimable")  # /dev/shm is not among these


def _containers_folder(root: str) -> str:
    return f"{root}/unified/lxc" if os.path.isdir(f"{root}/unified") else f"{root}/lxc"


def pids_of_our_units(root: str = "/sys/fs/cgroup") -> Iterator[int]:
    """Lists the node's PIDs of the processes in our units, in all containers."""
    for inner in ("", "/ns"):
        for path in glob.glob(f"{_containers_folder(root)}/*{inner}/system.slice/gpuops-*.service/cgroup.procs"):
            yield from map(int, read_file(path).split())


class Cgroup:
    """Tells whether a container runs, is frozen or is at a limit, and lists its processes."""

    def __init__(self, vmid: int, root: str = "/sys/fs/cgroup") -> None:
        self.folder = f"{_containers_folder(root)}/{vmid}"

    def running(self) -> bool:
        """Whether the container has any process."""
        return b"populated 1" in read_file(f"{self.folder}/cgroup.events")

    def boot_id(self) -> int | None:
        """Returns a number that changes with each start of the container, since LXC makes the cgroup anew."""
        try:
            return os.stat(self.folder).st_ino
        except FileNotFoundError:
            return None

    def frozen(self) -> bool:
        """Whether the container is frozen, as during a backup."""
        return any(read_file(f"{self.folder}{inner}/cgroup.freeze").strip() == b"1" for inner in ("", "/ns"))

    def pids(self) -> Iterator[int]:
        """Lists the node's PIDs of the container's processes.

        They come newest first, and the list is read again while new PIDs appear. One reading could miss a job
        that keeps forking and exiting.
        """
        seen = {0}
        for folder, _folders, _files in os.walk(self.folder):
            for _round in range(_MOST_LISTINGS):
                try:
                    new = set(map(int, read_file(f"{folder}/cgroup.procs").split())) - seen
                except OSError:  # removed meanwhile, or a threaded cgroup, whose parent lists its processes
                    break
                if not new:
                    break
                seen |= new
                yield from sorted(new, reverse=True)

    def exhausted(self) -> str | None:
        """Says which limit the container has run into, if any."""
        for what, controller, spare in (("PIDs", "pids", 0), ("memory", "memory", self._reclaimable_bytes())):
            used, limit = (read_file(f"{self.folder}/{controller}.{end}").strip() for end in ("current", "max"))
            if used.isdigit() and limit.isdigit() and int(used) - spare >= 0.99 * int(limit):
                return f"it is out of {what} ({int(used) - spare} of {int(limit)})"
        return None

    def _reclaimable_bytes(self) -> int:
        """Sums the caches that count as used memory, but that the kernel drops when it needs room."""
        rows = (line.split() for line in read_file(f"{self.folder}/memory.stat").splitlines())
        return sum(int(amount) for name, amount in rows if name in _RECLAIMABLE)
