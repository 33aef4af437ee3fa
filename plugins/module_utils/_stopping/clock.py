"""The clock of a stop, which stands still while the container is frozen, as by a backup."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from .._core.threads import Task
from .._target.cgroup import Cgroup

_POLL_SECONDS = 0.05


class Clock:
    """Counts the time in which the job could run."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._started = time.monotonic()
        self.frozen_seconds = 0.0

    @property
    def began(self) -> float:
        """When the stop would have begun without any freeze, by the monotonic clock."""
        return self._started + self.frozen_seconds

    def elapsed(self) -> float:
        """How long the job could run since the start."""
        return time.monotonic() - self.began

    def restart(self) -> None:
        """Counts from now."""
        self._started = time.monotonic() - self.frozen_seconds

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Looks for a freeze from a thread, since the stop itself may be waiting for a command in the container."""
        done = threading.Event()

        def watch() -> None:
            last = time.monotonic()
            while not done.wait(_POLL_SECONDS):
                before, last = last, time.monotonic()
                if self._cgroup.frozen():
                    self.frozen_seconds += last - before

        Task(watch)
        try:
            yield
        finally:
            done.set()
