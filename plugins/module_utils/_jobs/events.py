"""Works out how a run ended, from the events that its unit and any reset append beside its log. No I/O.

Each line is a time in seconds, a kind, its details, and the container's uptime. docs/formats.md lists them.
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
_LINE = re.compile(r"^([0-9]{1,10}) ([a-z]+) ?(.*?)(?: up=([0-9]{1,12}))?$", re.MULTILINE)
_RESET = re.compile(r"([0-9]{1,10}) (watch|person) (.*)")


class Exit(NamedTuple):
    """How a unit's command ended."""

    succeeded: bool
    text: str
    signal: str | None = None
    timed_out: bool = False
    had_oom_kill: bool = False  # of any process in the unit

    @property
    def asked_by(self) -> str | None:
        """The signal that ended it, if that is one which people and programs send to ask for an end."""
        return self.signal if self.signal in ("TERM", "INT") else None


class Event(NamedTuple):
    """One line of a run's events."""

    at: int
    kind: str
    details: str
    uptime: int | None = None  # releases before 2.0.0 did not write it

    def seconds_until(self, later: Event) -> int:
        """Measures by the uptime where it can, since the time of day may have been set in between."""
        return later.at - self.at if self.uptime is None or later.uptime is None else later.uptime - self.uptime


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
    return [Event(int(at), kind, details, int(up) if up else None) for at, kind, details, up in _LINE.findall(text)]


def _first(events: Sequence[Event], kind: str) -> Event | None:
    return next((event for event in events if event.kind == kind), None)


def _resets(events: Sequence[Event], end: Event | None) -> list[tuple[Event, Stop]]:
    """Lists the resets, without those that the run outlived: they failed or were cut off."""
    after_end = events[events.index(end) :] if end in events else []
    parsed = ((event, _RESET.fullmatch(event.details)) for event in events if event.kind == "reset")
    return [
        (event, Stop(shorten(found[3], 100), event.at, by_watch=found[2] == "watch"))
        for event, found in parsed
        if found and (not end or event in after_end or event.seconds_until(end) <= int(found[1]))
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
            seconds = [*seconds, event.seconds_until(following)] if following.kind == "ended" else []
    return seconds


def ending_of(events: Sequence[Event], now: Event | None, rebooted: bool, start_failed: bool) -> Ending:
    """Judges a run by what happened since systemd last started it.

    `now` is the present moment if the run still has processes. `rebooted` says that the container has booted since
    that start. It matters only if the unit could not record its end.
    """
    latest_start = max((at for at, event in enumerate(events) if event.kind == "started"), default=0)
    events = events[latest_start:]
    ended = _first(events, "ended")
    resets = _resets(events, ended or now)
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

    if now:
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
