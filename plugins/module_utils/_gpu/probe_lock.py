"""Keeps CUDA probes and looks at the GPUs apart, across all runs on a node.

While a probe lives it maps every GPU and takes 4 MiB on each, just as a job that has started CUDA does.
"""

from __future__ import annotations

import fcntl
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from .._core.run_folder import run_path

_RETRY_SECONDS = 0.01


def while_probing(patience: float) -> AbstractContextManager[None]:
    """Waits for other probes and for the looks under way, and holds off new ones."""
    return _locked(fcntl.LOCK_EX, patience)


def while_looking(patience: float) -> AbstractContextManager[None]:
    """Waits for a probe to end, and holds off new ones. Looks do not wait for each other."""
    return _locked(fcntl.LOCK_SH, patience)


@contextmanager
def _locked(mode: int, patience: float) -> Iterator[None]:
    """Goes on without the lock after `patience` seconds: a run that hangs must not hold up all others."""
    deadline = time.monotonic() + patience
    with open(run_path("probe.lock"), "ab") as file:
        while not _try_lock(file.fileno(), mode) and time.monotonic() < deadline:
            time.sleep(_RETRY_SECONDS)
        yield


def _try_lock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
