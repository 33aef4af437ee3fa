"""What pct_job returns."""

from __future__ import annotations

from typing import TypedDict

# The codes that say that the deployment itself did not start, so that going back to another may help.
FAILED_START = frozenset(
    {"smoke_failed", "job_exited", "job_not_on_gpu", "job_not_ready", "job_unhealthy", "job_wrong_gpu"}
)


class WasRunning(TypedDict):
    """What gpu_rollback_auto puts back: a deployment's number, and the id of the run to take over from."""

    deployment: int
    run: str


class JobFacts(TypedDict, total=False):
    """What it adds to a container's result."""

    job: str  # running, finished or unverified
    job_name: str
    unit: str
    log_path: str
    gpus_in_use: int
    rollback_to: int | None  # after a failed start, the deployment to go back to
    was_running: WasRunning | None  # set by pct_deploy, before anything is stopped
