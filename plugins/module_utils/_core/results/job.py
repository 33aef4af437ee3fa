"""What pct_job returns."""

from __future__ import annotations

from typing import TypedDict


class JobFacts(TypedDict, total=False):
    """What it adds to a container's result."""

    job: str  # running, finished or unverified
    job_name: str
    unit: str
    log_path: str
    gpus_in_use: int
