"""What pct_logs returns."""

from __future__ import annotations

from typing import TypedDict

SPOOL_PREFIX = "/var/tmp/gpuops-logs"  # of the folder on the node in which whole logs wait for the controller


def spooled_name(vmid: int, position: int) -> str:
    """Names the file in which a whole log waits, by its position in the container's result."""
    return f"{vmid:d}.{position:d}.log.gz"


class RunResult(TypedDict):
    """One start of a job. None means that it was not recorded."""

    number: int  # the oldest whose log is there is 1
    log: str
    deployment: int | None
    arguments: str  # those that were appended to the command
    by: str | None
    by_watch: bool  # watch.yml resumed it
    started_at: str | None
    ended_at: str | None
    outcome: str  # running, finished, crashed, stopped, rebooted or unknown
    detail: str  # such as "exited with 3", or who stopped it
    cause: str | None  # why it crashed, or why the watch stopped it
    restarts: int  # by systemd


class LogResult(TypedDict):
    """What was asked for of one log of a run."""

    run: int
    path: str
    name: str  # under which it is saved
    size: int
    match: str | None
    lines: list[str]
    more: bool  # whether earlier lines match too
    evidence: list[str]  # what the watch has kept of the run's failure
    saved_as: str | None  # on the controller


class LogsFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    runs: list[RunResult]
    logs: list[LogResult]
