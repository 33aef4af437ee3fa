"""Works out how a run ended, from the events that its unit and any reset append beside its log. No I/O.

Each line is a time in seconds, a kind, and that kind's details. docs/formats.md lists them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from signal import Signals
from typing import Literal, NamedTuple

from .._core.mask import shorten

RunOutcome = Literal["running", "finished", "crashed", "stopped", "rebooted", "unknown"]

BY_HAND = "systemctl"
# A shell exits with 128 and the number of the signal that killed its program.
_SIGNAL_OF_SHELL_STATUS = {str(128 + known): known.name.removeprefix("SIG") for known in Signals if known < 32}
_LINE = re.compile(r"^([0-9]{1,10}) ([a-z]+) ?(.*)$", re.MULTILINE)
_RESET = re.compile(r"([0-9]{1,10}) (watch|person) (.*)")


class Exit(NamedTuple):
    """How a unit's command ended."""

    succeeded: bool
    text: str
    signal: str | None = None
    timed_out: bool = False
    had_oom_kill: bool = False  # of any process in the unit


class Event(NamedTuple):
    """One line of a run's events."""

    at: int
    kind: str
    details: str


class Stop(NamedTuple):
    """Who stopped a run on purpose, or reset its GPUs after it had ended."""

    by: str
    at: int
    by_watch: bool = False


class Ending(NamedTuple):
    """What the events say of a run."""

    outcome: RunOutcome
    exit: Exit | None = None
    at: int | None = None
    stop: Stop | None = None


def parse_exit(written: str) -> Exit:
    """Parses what the unit writes as it stops: systemd's result, then "exited 3" or "killed TERM"."""
    words = written.split()
    if len(words) != 3:
        return Exit(False, "ended without an exit status")
    result, how, status = (shorten(word, 20) for word in words)
    if result == "timeout":
        return Exit(False, "ran out of time", timed_out=True)
    succeeded = (how, status) == ("exited", "0")
    text = f"exited with {status}" if how == "exited" else f"was killed by {status}"
    signal = _SIGNAL_OF_SHELL_STATUS.get(status) if how == "exited" else status
    if result == "oom-kill":
        return Exit(succeeded, text if succeeded else f"{text} (out of memory)", signal, had_oom_kill=True)
    return Exit(succeeded, text, signal)


def parse_events(text: str) -> list[Event]:
    """Parses the lines that are whole."""
    return [Event(int(at), kind, details) for at, kind, details in _LINE.findall(text)]


def _first(events: Sequence[Event], kind: str) -> Event | None:
    return next((event for event in events if event.kind == kind), None)


def _resets(events: Sequence[Event], ended_at: int) -> list[tuple[Event, Stop]]:
    """Lists the resets, without those that the run outlived: they failed or were cut off."""
    parsed = ((event, _RESET.fullmatch(event.details)) for event in events if event.kind == "reset")
    return [
        (event, Stop(shorten(found[3], 100), event.at, by_watch=found[2] == "watch"))
        for event, found in parsed
        if found and ended_at <= event.at + int(found[1])
    ]


def was_abandoned(events: Sequence[Event]) -> bool:
    """Whether a failed start has stopped the run since systemd last started it."""
    kinds = [event.kind for event in events if event.kind in ("started", "abandoned")]
    return kinds[-1:] == ["abandoned"]


def failed_attempts(events: Sequence[Event]) -> list[int]:
    """Lists how many seconds each of systemd's latest starts lasted, back to one that someone stopped."""
    seconds: list[int] = []
    for event, following in zip(events, events[1:]):
        if event.kind == "started":
            seconds = [*seconds, following.at - event.at] if following.kind == "ended" else []
    return seconds


def recorded_doubt(events: Sequence[Event], ended_at: int) -> str:
    """Finds the reason that a pass has recorded for not resuming the crash at that time."""
    return next((event.details for event in events if event.kind == "doubted" and event.at >= ended_at), "")


def ending_of(events: Sequence[Event], running: bool, rebooted: bool, start_failed: bool, now: int) -> Ending:
    """Judges a run by what happened since systemd last started it.

    `rebooted` says that the container has booted since then. It matters only if the unit could not record its end.
    """
    latest_start = max((at for at, event in enumerate(events) if event.kind == "started"), default=0)
    events = events[latest_start:]
    ended = _first(events, "ended")
    resets = _resets(events, ended.at if ended else now if running else 0)
    stops = [stop for _event, stop in resets]
    while_alive = events[: events.index(ended)] if ended else events
    # A run without a recorded end may have been lost long before the reset.
    stopped = any(event in while_alive for event, _stop in resets) and bool(ended or not rebooted)
    abandoned = was_abandoned(events)
    asked = None if stopped or abandoned else _first(events, "stopping")
    shutdown = asked is not None and asked.details == "stopping"
    if asked and not shutdown:
        stopped = True
        stops.insert(0, Stop(BY_HAND, asked.at))
    elif ended and not stopped and (dismissed := _first(events, "dismissed")):
        stops.insert(0, Stop(BY_HAND, dismissed.at))
    stop = min(stops, key=lambda each: each.by_watch, default=None)  # a person's outranks the watch's

    if running:
        return Ending("running", stop=stop)
    how = parse_exit(ended.details) if ended else None
    outcome: RunOutcome
    if stopped:
        outcome = "stopped"
    elif shutdown or (rebooted and not how):
        outcome = "rebooted"
    elif how:
        outcome = "finished" if how.succeeded and not (start_failed or abandoned) else "crashed"
    else:
        outcome = "unknown"
    return Ending(outcome, how, ended.at if ended else None, stop)
