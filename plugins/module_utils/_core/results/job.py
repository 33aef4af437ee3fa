"""What pct_job returns."""

from __future__ import annotations

from typing import TypedDict

from ..request import Phase

# The codes that say that the deployment itself did not start, so that going back to another may help.
FAILED_START = frozenset(
    {"smoke_failed", "job_exited", "job_not_on_gpu", "job_not_ready", "job_unhealthy", "job_wrong_gpu"}
)


class StartAgain(TypedDict):
    """What a restart needs in order to continue a job's last run."""

    job: str
    devices: list[str]
    is_current: bool  # or a later deployment is
    is_rank: bool


class JobGpu(TypedDict):
    """The memory that a job holds on one GPU once it has started."""

    index: int
    uuid: str
    mib: int | None  # None where the driver does not list the job's processes


class JobFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    job: str  # running, finished or unverified
    job_name: str
    job_names: list[str]  # all that are recorded, if the controller has asked only for these
    resumed: bool  # whether the start went on from an earlier run, and did not begin afresh
    unit: str
    log_path: str
    gpus_in_use: int
    rollback_to: int | None  # after a failed start, the deployment to go back to
    rollback_goes_on: bool  # whether that deployment can safely go on from what is on the disk
    job_gpus: list[JobGpu]
    starts: list[StartAgain]
    rolled_back_to: int | None  # the deployment that gpu_rollback_auto has put back
    reached: Phase  # the last phase of a replacement that has passed
    has_way_back: bool  # something ran before the replacement, and could be put back
