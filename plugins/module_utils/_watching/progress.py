"""Finds in a run's logs when it last made progress."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._jobs.logs import Log, LogStat
from .progress_lines import Progress, after_line, after_lines
from .record import Search

_MOST_SEARCHES = 64


class LogSigns(NamedTuple):
    """What a run's logs show."""

    at: float | None  # when it last made progress
    searches: Sequence[Search]
    cut_at: float | None  # when a log was emptied, which may have erased later progress


def _search(log: Log, stat: LogStat, earlier: Search) -> Search:
    """Searches the part of a log that no earlier pass has searched."""
    start = earlier.offset if earlier.offset <= stat.size else 0
    end = log.end_of_finished_lines(start, stat.size)
    # Lines carry no time, so each new line counts as written at the log's last change.
    progress = after_lines(
        earlier.progress, earlier.pattern, log.matches(earlier.pattern, start, end), stat.modified + 1
    )
    return earlier._replace(offset=end, progress=progress)


def newest_line(searches: Sequence[Search]) -> Progress | None:
    """The last line of progress in any log."""
    return max((search.progress for search in searches if search.progress), key=lambda line: line.at, default=None)


def shows_one_step(logs: Sequence[tuple[Log, LogStat]], pattern: str) -> bool:
    """Whether the matching lines show exactly one step, which may be a banner such as "Resuming from step 500"."""
    steps = set()
    for log, stat in logs:
        for line in log.matches(pattern, log.begin(stat.size), stat.size):
            step = after_line(None, pattern, line, 0).step
            steps.add(object() if step is None else step)  # each line without a count is a step of its own
            if len(steps) > 1:
                return False
    return bool(steps)


def read_logs(
    logs: Sequence[tuple[Log, LogStat]], pattern: str | None, earlier: Sequence[Search], started_at: int
) -> LogSigns:
    """Reads what the logs have gained since the earlier searches. A renamed log is known by its inode."""
    # File times are rounded down.
    empty = [(log, stat.modified) for log, stat in logs if not stat.size]
    cuts = [modified + 1 for log, modified in empty if log.was_written or modified > started_at + 1]
    if not pattern:
        written = [stat.modified + 1 for log, stat in logs if stat.size > log.begin(stat.size)]
        return LogSigns(max(written, default=None), (), max(cuts, default=None))
    searches = {search.inode: search for search in earlier if search.pattern == pattern}
    for log, stat in logs:
        search = searches.get(stat.inode) or Search(pattern, stat.inode, log.begin(stat.size))
        if search.offset > stat.size:
            cuts.append(stat.modified + 1)
        searches[stat.inode] = _search(log, stat, search)
    kept = tuple(searches.values())[-_MOST_SEARCHES:]
    line = newest_line(kept)
    return LogSigns(line.at if line else None, kept, max(cuts, default=None))
