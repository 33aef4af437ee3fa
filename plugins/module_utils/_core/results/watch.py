"""A job's state and its cause, as pct_watch and pct_gpu_info return it."""

from __future__ import annotations

from typing import Literal, TypedDict, get_args

JobState = Literal[
    "down",
    "crashed",
    "stalled",
    "unhealthy",
    "unknown",
    "restarted",
    "resumed",
    "starting",
    "progressing",
    "serving",
    "stopped",
    "finished",
    "never started",
]
STATES_BY_URGENCY: tuple[JobState, ...] = get_args(JobState)
CODE_OF_STATE: dict[JobState, str] = {
    "down": "job_down",
    "crashed": "job_crashed",
    "stalled": "job_stalled",
    "unhealthy": "job_unhealthy",
}


class RankResult(TypedDict):
    """A job's place among those that were started together."""

    group: str
    number: int
    of: int


class StackResult(TypedDict):
    """One Python stack, and the processes that are all at it."""

    pids: list[int]
    ranks: list[int]
    differs: bool  # more processes are somewhere else
    lines: list[str]


class LoadResult(TypedDict):
    """How busy a GPU is, in nvidia-smi's words."""

    index: int
    utilization: str
    power: str


class EvidenceResult(TypedDict):
    """What explains a run that crashed, stalled or fails its probe."""

    traceback: list[str]
    kernel: list[str]
    probe: list[str]
    stacks: list[StackResult]
    load: list[LoadResult]
    path: str | None  # where it is kept in the container


class RestartResult(TypedDict):
    """What the controller needs to decide on a job's restart, and to carry it out."""

    allowed: int
    fruitless: int  # restarts in a row that got no further
    obstacle: str | None
    only_silent: bool  # it has stalled, but neither gpu_watch_progress nor gpu_watch_files has ever shown progress
    deployment: int
    devices: list[str]
    beside_others: bool  # it shares its GPUs on purpose


class WatchFacts(TypedDict, total=False):
    """What is added to a container's result, beside its jobs."""

    job_state: JobState  # of its most urgent job
