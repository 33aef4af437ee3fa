"""Decides whether a job whose processes live is getting anywhere. No I/O, and no look at utilisation."""

from __future__ import annotations

from typing import NamedTuple

from .._core.results.watch import JobState


class Limits(NamedTuple):
    """Seconds without progress that a job is allowed."""

    stall: float
    startup: float


class Signs(NamedTuple):
    """What a running job's log shows."""

    age: float  # seconds since the run began
    quiet: float | None  # seconds since its last progress; None if it has made none
    by_pattern: bool  # progress is a matching line, not any output


def limits_of(stall: float, startup: float | None) -> Limits:
    """Start-up gets twice the stall limit unless it has its own."""
    return Limits(stall, 2 * stall if startup is None else startup)


def judge_log(signs: Signs, limits: Limits) -> JobState:
    """The state of a job by its log.

    The first matching line ends start-up. Without a pattern nothing does but time, since a banner may be followed by
    a long compilation.
    """
    if signs.quiet is not None and signs.quiet <= limits.stall:
        return "progressing"
    past_first_line = signs.by_pattern and signs.quiet is not None
    return "starting" if signs.age <= limits.startup and not past_first_line else "stalled"


def judge_probe(answered: bool, loading_for: float | None, limits: Limits) -> JobState:
    """The state of a job by its probe. `loading_for` is None once this start of it has answered."""
    if answered:
        return "serving"
    return "starting" if loading_for is not None and loading_for <= limits.startup else "unhealthy"
