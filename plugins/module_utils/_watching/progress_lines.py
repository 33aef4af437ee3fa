"""What counts as progress among the lines that match gpu_watch_progress. No I/O."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

_STEP_AFTER_MATCH = re.compile(r"[ \t:=#\[]{0,8}([0-9]{1,18})(?![0-9]|\.[0-9])")
_WHOLE_NUMBER = re.compile(r"(?<![0-9./])[0-9]{1,18}(?![0-9]|\.[0-9])")
_COUNTS_OF_A_ROUND = 3  # hung ranks may repeat two, if one of them is a step ahead


class Progress(NamedTuple):
    """The last line of progress in a log."""

    at: float  # no earlier than the line was written
    step: int | None = None
    identity: str | None = None  # equal for two lines that report the same state


def digest(text: str) -> str:
    """A short stand-in for log text, which may hold secrets and so is never stored."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:16]


def step_of(match: re.Match[str]) -> int | None:
    """The count of work done: the group named `step`, else the last whole number in the match or right after it."""
    if "step" in match.re.groupindex:
        digits = re.sub(r"[^0-9]", "", match["step"] or "")
        return int(digits[:18]) if digits else None
    line = match.string
    inside = [found for found in _WHOLE_NUMBER.finditer(line, match.start()) if found.start() < match.end()]
    if inside:
        return int(inside[-1][0])
    after = _STEP_AFTER_MATCH.match(line, match.end())
    return int(after[1]) if after else None


def after_line(last: Progress | None, pattern: str, line: str, written_at: float) -> Progress:
    """The progress once this matching line has been written.

    A line that repeats the one before, count and all, is a heartbeat. One without a count, such as "batch done",
    cannot be told from a repeat, and always counts.
    """
    match = re.search(pattern, line)  # None if masking a secret changed the line
    step = step_of(match) if match else None
    if match is None or step is None:
        return Progress(written_at)
    identity = digest(match["step"] if "step" in match.re.groupindex else line)
    return last if last and last.identity == identity else Progress(written_at, step, identity)


def after_lines(last: Progress | None, pattern: str, newest_first: Iterable[str], written_at: float) -> Progress | None:
    """The progress once these matching lines have been written.

    A count that starts again in each epoch may be back where it was. Then the lines in between show the work.
    """
    counts: set[int | None] = set()
    for line in newest_first:
        if not counts and (progress := after_line(last, pattern, line, written_at)) is not last:
            return progress
        counts.add(after_line(None, pattern, line, written_at).step)
        if last and len(counts) >= _COUNTS_OF_A_ROUND:
            return last._replace(at=written_at)
    return last
