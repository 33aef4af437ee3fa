"""The gpu_watch_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import (
    TIME_LIMIT,
    declare,
)


@dataclass(frozen=True, repr=False, eq=False)
class WatchSettings:
    """When a job counts as stalled, and what is done about it."""

    stall: float = declare(
        "gpu_watch_stall",
        TIME_LIMIT,
        "How long a job may go without progress before it counts as stalled.",
        default=900,
        option="watch_stall",
        added="1.1.0",
    )

    @property
    def longest_wait(self) -> float:
        """Seconds that these settings allow one module call to wait."""
        return 0
