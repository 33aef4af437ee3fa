"""File locks. The kernel releases a lock when its process exits, so no lock can become stale."""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager

_RETRY_SECONDS = 0.01


@contextmanager
def file_lock(path: str, seconds: float, shared: bool = False) -> Iterator[bool]:
    """Waits at most `seconds` for the lock on a file, and yields whether it got the lock."""
    deadline = time.monotonic() + seconds
    with open(path, "ab") as file:
        while not (locked := _try_lock(file.fileno(), shared)) and time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS)
        yield locked


def _try_lock(descriptor: int, shared: bool) -> bool:
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
