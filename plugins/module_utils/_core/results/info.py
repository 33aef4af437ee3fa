"""What pct_gpu_info returns."""

from __future__ import annotations

from typing import TypedDict

from .common import DeploymentResult, FailureResult, LogExcerpt
from .watch import EvidenceResult, JobState, RankResult, RestartResult


class JobResult(TypedDict):
    """A recorded job, and how its last run stands."""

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
    state: JobState
    summary: str  # completes "The job ...", and leads with the cause
    rank: RankResult | None
    evidence: EvidenceResult | None
    restart: RestartResult | None  # None unless restarts are allowed


class InfoFacts(TypedDict, total=False):
    """What it adds to a container's result."""

    findings: list[FailureResult]
    jobs: list[JobResult]
