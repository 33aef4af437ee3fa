"""pct_job: smoke-tests, starts, replaces or resumes jobs, and proves that they run."""

from __future__ import annotations

from .._jobs.again import recording_starts
from .._replacing.transaction import replace_jobs
from .._target.node import Node


@recording_starts
def job(node: Node) -> None:
    """Carries out the request that the controller has sent for each job."""
    node.connect()
    replace_jobs(node, node.requests)
