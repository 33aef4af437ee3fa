"""What pct_gpu_info returns."""

from __future__ import annotations

from typing import TypedDict

from .common import DeploymentResult, FailureResult, LogExcerpt
from .logs import RunResult
from .watch import EvidenceResult, JobState, RankResult, RestartResult


class JobResult(TypedDict):
    """A recorded job, and the state of its last run."""

    name: str
    unit: str
    running: bool
    uptime_seconds: int | None
    exit: str | None
    started: DeploymentResult | None
    current: int | None
    deployments: list[DeploymentResult]
    log: LogExcerpt | None
    run: str | None
    age_seconds: int | None  # since its last run ended, or else began
    ended_seconds: int | None  # since its last run ended, if that is on record
    progress_seconds: int | None  # since a running job last made progress
    gpus: list[int]  # those that it holds; only the status reads them
    runs: list[RunResult]  # the last few, newest first; only the status lists them
    state: JobState
    summary: str  # completes "The job ...", and leads with the cause
    rank: RankResult | None
    evidence: EvidenceResult | None
    restart: RestartResult | None  # None unless restarts are allowed


class InfoFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    findings: list[FailureResult]
    jobs: list[JobResult]
