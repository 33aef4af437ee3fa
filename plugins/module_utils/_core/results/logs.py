"""What pct_logs returns."""

from __future__ import annotations

from typing import TypedDict

SPOOL_PREFIX = "/var/tmp/gpuops-logs"  # of the folder on the node in which whole logs wait for the controller


def spooled_name(vmid: int, run: int) -> str:
    """Names the file in which a run's whole log waits."""
    return f"{vmid:d}.{run:d}.log.gz"


class RunResult(TypedDict):
    """One start of a job. None means that it was not recorded."""

    number: int  # the oldest whose log is there is 1
    log: str
    deployment: int | None
    arguments: str  # those that were appended to the command
    by: str | None
    started_at: str | None
    ended_at: str | None
    outcome: str  # running, finished, crashed, stopped, rebooted or unknown
    detail: str  # such as "exited with 3", or who stopped it


class LogResult(TypedDict):
    """What was asked for of one run's log."""

    run: int
    path: str
    size: int
    match: str | None
    lines: list[str]
    more: bool  # whether earlier lines match too
    saved_as: str | None  # on the controller


class LogsFacts(TypedDict, total=False):
    """What it adds to a container's result."""

    runs: list[RunResult]
    logs: list[LogResult]
