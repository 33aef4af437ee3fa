"""Gets work done on the controller while it waits for a node."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from ..module_utils._threads import Task

_BRIEF_WAIT_SECONDS = 0.5  # one that ends sooner is better not prolonged
_CHORE_SECONDS = 60


@contextmanager
def meanwhile(chores: Iterable[Callable[[], object]]) -> Iterator[None]:
    """Does as many as the block leaves time for. They may only fill caches, since their errors are dropped."""
    ended = threading.Event()

    def work() -> None:
        ended.wait(_BRIEF_WAIT_SECONDS)
        for chore in chores:
            if not ended.is_set():
                with suppress(Exception):
                    chore()

    context = contextvars.copy_context()
    task = Task(lambda: context.run(work))
    try:
        yield
    finally:
        ended.set()
        task.join(_CHORE_SECONDS)
