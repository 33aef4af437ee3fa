"""What pct_hold returns, and what status says of holds."""

from __future__ import annotations

from typing import TypedDict


class OverrideResult(TypedDict):
    """Someone stopped a job in spite of a hold."""

    by: str
    at: str


class HoldResult(TypedDict):
    """A hold. Its times are UTC, as in 2026-01-31T08:00:00Z."""

    by: str
    reason: str
    at: str
    until: str
    seconds_left: int
    gpus: list[int]  # indexes; empty for the whole container
    job: str | None  # if it is only for that job
    overrides: list[OverrideResult]


class HoldFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    holds: list[HoldResult]
    lifted: list[HoldResult]
