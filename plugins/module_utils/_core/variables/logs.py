"""The gpu_logs_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import NAME, PATTERN, TEXT, Type, declare

_MOST_LINES = 10_000


def _line_count(value: object) -> int:
    if values.whole(0)(value) > _MOST_LINES:
        raise ValueError(f"expected at most {_MOST_LINES}; for more, save the log with gpu_logs_dest")
    return values.whole(0)(value)


@dataclass(frozen=True, repr=False, eq=False)
class LogsSettings:
    """Which log to show or save."""

    run: str = declare(
        "gpu_logs_run",
        NAME,
        "Whose log: `latest`, `previous`, `all`, a run's number in the list, or the name of its log.",
        default="latest",
        option="logs_run",
        added="1.1.0",
    )
    lines: int = declare(
        "gpu_logs_lines",
        Type(_line_count, "int"),
        f"How many lines of a log to show, counted from its end. At most {_MOST_LINES}.",
        default=40,
        option="logs_lines",
        added="1.1.0",
    )
    match: str | None = declare(
        "gpu_logs_match",
        PATTERN,
        "A regular expression. Only the lines that match it are shown.",
        option="logs_match",
        added="1.1.0",
    )
    dest: str | None = declare(
        "gpu_logs_dest",
        TEXT,
        "A folder on the controller in which to save the whole log, as `<node>/<vmid>/<job>/<name of the log>`.",
        option="logs_dest",
        added="1.1.0",
    )
