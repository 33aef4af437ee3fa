"""What pct_gpu_reset returns."""

from __future__ import annotations

from typing import TypedDict

from .common import ProcessResult


class ResetFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    stopped: list[ProcessResult]
    also_ended: list[ProcessResult]  # not signalled, but gone after the stop
    cut_off: list[str]  # the files that were open for writing when their process was killed
    units: list[str]
    verdict_seconds: float
    only_job: str  # where other jobs may keep the GPUs, the job's name. The container is then never `clean`
