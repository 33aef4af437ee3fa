"""Daemon threads, which unlike a pool's do not keep the module alive when one is stuck in the kernel."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Task(threading.Thread, Generic[T]):
    """Work that starts at once on a thread of its own."""

    def __init__(self, work: Callable[[], T]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self._error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._value = self._work()
        except Exception as error:
            self._error = error

    def result(self) -> T:
        """Waits for the work, and returns its value or raises its exception."""
        self.join()
        if self._error:
            raise self._error
        return self._value


def within(seconds: float, work: Callable[[], T], otherwise: Exception) -> T:
    """Returns the work's value. If the work takes longer than `seconds`, abandons it and raises `otherwise`."""
    task = Task(work)
    task.join(seconds)
    if task.is_alive():
        raise otherwise
    return task.result()
