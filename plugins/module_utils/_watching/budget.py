"""Counts the restarts in a row that got no further. No I/O."""

from __future__ import annotations

from typing import NamedTuple


class Reach(NamedTuple):
    """How far a run got before it hung or ended."""

    step: int | None = None  # the count in its last line of progress
    outlasted_startup: bool = False  # it still made progress after the start-up limit
    last_words: str = ""  # a digest of the end of its log


class Streak(NamedTuple):
    """What a run that watch started inherits from the runs before it."""

    fruitless: int = 0  # restarts in a row, before this one, that got no further
    best_step: int | None = None
    last_words: str = ""


def got_further(reach: Reach, streak: Streak) -> bool:
    """Whether a restarted run did more than those before it.

    A count of steps decides where the runs gave one. Otherwise the run must have worked for longer than a start-up
    takes, and must not have ended on the very same text.
    """
    if streak.best_step is not None:
        return reach.step is not None and reach.step > streak.best_step
    return reach.step is not None or (reach.outlasted_startup and reach.last_words != streak.last_words)


def streak_after(reach: Reach, streak: Streak | None) -> Streak:
    """The streak once this run has failed. A run that a person started has none, and so begins a new one."""
    if streak is None or got_further(reach, streak):
        return Streak(0, reach.step, reach.last_words)
    return Streak(streak.fruitless + 1, streak.best_step, reach.last_words)
