"""Read who holds simulated GPU memory.

Each allocation is a file that its process keeps under flock (see workloads/gpu.py). Like GPU memory, the lock is
shared with forked children, lost at exec, and gone with its last holder.
"""

from __future__ import annotations

import fcntl
import os
import time

from .state import FOLDER

LEDGER = f"{FOLDER}/ledger"


class Entry:
    """One allocation, read from its file's name."""

    def __init__(self, name: str) -> None:
        self.kind, minor, mib, self.side, self.pid, self.node_pid, self._started, *_ = name.split("_")
        self.minor, self.mib = int(minor), int(mib)

    def process_name(self) -> str:
        """The name that the driver gives the process that allocated, which may be long dead."""
        try:
            with open(f"/lab/nodeproc/{self.node_pid}/stat", "rb") as stat:
                if stat.read().rpartition(b")")[2].split()[19].decode() != self._started:
                    return "[Not Found]"
            with open(f"/lab/nodeproc/{self.node_pid}/cmdline", "rb") as command:
                return command.read().partition(b"\0")[0].decode(errors="replace") or "[No data]"
        except OSError:
            return "[Not Found]"


def entries(linger: float) -> list[Entry]:
    """The allocations that are held, or were first found released less than `linger` seconds ago."""
    found = []
    for name in sorted(os.listdir(LEDGER)):
        if name.startswith("."):
            continue
        released = _released_at(f"{LEDGER}/{name}")
        if released is None or time.time() < released + linger:
            found.append(Entry(name))
    return found


def _released_at(path: str) -> float | None:
    with open(path, "r+b", buffering=0) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return None
        if not file.read(1):
            file.write(b"-")  # sets the modification time, once
        return min(os.fstat(file.fileno()).st_mtime, time.time())
