"""pct_replace: replaces jobs, for a redeploy, a restart, a rollback or a watch."""

from __future__ import annotations

from .._core.request import Request
from .._jobs.again import recording_starts
from .._replacing.transaction import replace_jobs
from .._target.node import Node


@recording_starts
def replace(node: Node) -> None:
    """Carries out the request that the controller has sent for each container."""
    node.connect()
    replace_jobs(node, {int(vmid): Request(**fields) for vmid, fields in node.options["requests"].items()})
