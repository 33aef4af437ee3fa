"""The gpu_hold_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import (
    FLAG,
    declare,
)


@dataclass(frozen=True, repr=False, eq=False)
class HoldSettings:
    """A hold to place or lift, or to pass."""

    override: bool = declare(
        "gpu_hold_override",
        FLAG,
        "Stop the job even if it is under a hold. That is recorded.",
        default=False,
        option="hold_override",
        added="1.1.0",
    )

    @property
    def longest_wait(self) -> float:
        """Seconds that these settings allow one module call to wait."""
        return 0
