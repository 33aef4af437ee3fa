"""The gpu_logs_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import (
    PATTERN,
    declare,
)


@dataclass(frozen=True, repr=False, eq=False)
class LogsSettings:
    """Which log to show or save."""

    match: str | None = declare(
        "gpu_logs_match",
        PATTERN,
        "A regular expression. Only the lines that match it are shown.",
        option="logs_match",
        added="1.1.0",
    )

    @property
    def longest_wait(self) -> float:
        """Seconds that these settings allow one module call to wait."""
        return 0
