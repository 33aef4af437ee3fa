"""Decides a job's state from its log, its probe or its end. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.results.watch import JobState
from .._core.times import iso_time
from .._jobs.events import BY_HAND
from .._jobs.runs import RunState

CRASH_LOOP_RESTARTS = 3


class Limits(NamedTuple):
    """Seconds without progress that a job is allowed."""

    stall: float
    startup: float


class Signs(NamedTuple):
    """What a running job's log shows."""

    age: float  # seconds since the run began
    quiet: float | None  # seconds since its last progress; None if it has made none
    by_pattern: bool  # progress is a matching line, not any output
    cut: float | None = None  # seconds since a log was emptied, which may have erased later progress


def limits_of(stall: float, startup: float | None) -> Limits:
    """Start-up gets twice the stall limit unless it has its own."""
    return Limits(stall, 2 * stall if startup is None else startup)


def judge_log(signs: Signs, limits: Limits) -> JobState:
    """The state of a job by its log.

    The first matching line ends start-up. Without a pattern only the time limit ends it, since a long compilation
    may follow the first output.
    """
    if signs.quiet is not None and signs.quiet <= limits.stall:
        return "progressing"
    past_first_line = signs.by_pattern and signs.quiet is not None
    if signs.age <= limits.startup and not past_first_line:
        return "starting"
    return "progressing" if signs.cut is not None and signs.cut <= limits.stall else "stalled"


def judge_probe(answered: bool, loading_for: float | None, limits: Limits) -> JobState:
    """The state of a job by its probe. `loading_for` is None once the server has answered since it started."""
    if answered:
        return "serving"
    return "starting" if loading_for is not None and loading_for <= limits.startup else "unhealthy"


def never_gets_going(attempts: Sequence[int], uptime: float, limits: Limits) -> bool:
    """Whether a service's latest starts all failed within start-up, and this one has not clearly outlived them."""
    latest = attempts[-CRASH_LOOP_RESTARTS:]
    return len(latest) == CRASH_LOOP_RESTARTS and max(latest) <= limits.startup and uptime < 1.5 * max(latest)


def judge_ending(last: RunState) -> tuple[JobState, str]:
    """The state of a run that has ended, and the words that complete "The job ..."."""
    when = f" at {iso_time(last.ended_at)}" if last.ended_at else ""
    stop, how = last.stop, last.exit.text if last.exit else "ended without an exit status"
    if last.outcome == "finished":
        return "finished", f"finished{when}: it {how}"
    if stop and last.outcome == "stopped":
        if stop.by_watch:
            return "crashed", f"was stopped by {stop.by} at {iso_time(stop.at)} to be resumed, and has not been started"
        return "stopped", f"was stopped by {stop.by} at {iso_time(stop.at)}"
    failure = last.programs.failure
    if last.outcome == "rebooted":
        words = f"ended{when} because its container was shut down or rebooted"
    elif last.asked_to_end_by:
        what = f"it {how}" if last.exit and last.exit.asked_by else f"it {how} after {failure}"
        words = f"ended{when}: {what}, and no stop is on record"
    elif not (last.exit and last.exit.succeeded):
        words = f"crashed{when}: it {how}"
    elif failure or last.must_stay_up:
        words = f"crashed{when}: it {how}, {f'but {failure}' if failure else 'although a server has to stay up'}"
    elif last.run and last.run.verified:
        words = f"crashed{when}, as an earlier pass found, although it {how}"
    else:
        words = f"{how}{when}, before its start was proved"
    if stop and not stop.by_watch:
        verb = "stopped" if stop.by == BY_HAND else "reset"
        return "stopped", f"{words}, and was then {verb} by {stop.by} at {iso_time(stop.at)}"
    return "crashed", words


def why_unproved(last: RunState) -> str | None:
    """Says why the way in which a run has failed does not permit a resume."""
    if last.outcome == "rebooted" or (last.stop and last.stop.by_watch):
        return None
    if last.asked_to_end_by:
        return f"someone may have sent the signal {last.asked_to_end_by} on purpose"
    if last.outcome == "crashed" and last.exit and last.exit.succeeded and not last.must_stay_up:
        return "its command exited with 0, and only a failed exit permits a resume"
    if last.outcome == "unknown" and last.run and last.run.verified:
        return "it may have finished, since its end is not on record"
    return None
