"""Keeps CUDA probes apart from readings of the GPUs, across all runs on a node.

While a probe lives it maps every GPU and takes 4 MiB on each, just as a job that has started CUDA does.
After `patience` seconds the caller continues without the lock: a run that hangs must not hold up all others.
"""

from __future__ import annotations

from contextlib import AbstractContextManager

from .._core.flock import file_lock
from .._core.run_folder import run_path


def while_probing(patience: float) -> AbstractContextManager[bool]:
    """Waits for other probes and for the readings under way, and blocks new ones."""
    return file_lock(run_path("probe.lock"), patience)


def while_looking(patience: float) -> AbstractContextManager[bool]:
    """Waits for a probe to end, and blocks new probes. Readings do not wait for each other."""
    return file_lock(run_path("probe.lock"), patience, shared=True)
