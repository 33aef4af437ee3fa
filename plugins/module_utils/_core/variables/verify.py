"""The gpu_verify_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import (
    DURATION,
    FLAG,
    declare,
    whole_number,
)


@dataclass(frozen=True, repr=False, eq=False)
class VerifySettings:
    """When a GPU counts as free."""

    max_used_mib: int = declare(
        "gpu_verify_max_used_mib",
        whole_number(0),
        "MiB that a GPU may show while no job holds it. It never excuses a surviving job.",
        default=0,
    )
    count: int | None = declare(
        "gpu_verify_count",
        whole_number(1),
        "The fewest GPUs that the container must see. By default, exactly those its config passes through, and at "
        "least one.",
    )
    settle: float = declare("gpu_verify_settle", DURATION, "For how long the GPUs must stay free.", default=0)
    holders_only: bool = declare(
        "gpu_verify_holders_only",
        FLAG,
        "Where a GPU does not report its used memory (MIG, unified memory), judge by its holders alone.",
        default=False,
    )
    cuda: bool = declare(
        "gpu_verify_cuda",
        FLAG,
        "Whether the job's user must be able to start CUDA before an old run is stopped. Turn it off for a job that "
        "reaches the GPUs in some other way, such as through Docker's daemon.",
        default=True,
        added="1.1.0",
    )
