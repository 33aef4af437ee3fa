"""pct_job: smoke-test or start a recorded deployment, and prove that it runs."""

from __future__ import annotations

import os

from .._core.request import Phase, Request
from .._jobs.again import recording_starts
from .._replacing.transaction import replace_jobs
from .._target.node import Node

_PHASES_OF_STATE: dict[str, tuple[Phase, ...]] = {
    "tested": ("smoke",),
    "started": ("launch", "prove"),
    "awaited": ("prove",),
}


@recording_starts
def job(node: Node) -> None:
    """Brings each container's job to the state that the options name."""
    node.connect()
    start_jobs(node, node.options["state"])


def start_jobs(node: Node, state: str) -> None:
    """Carries out those phases of a replacement that the state stands for, in all containers or in none."""
    request = Request(os.urandom(16).hex(), "start", _PHASES_OF_STATE[state], group="all")
    replace_jobs(node, {container.vmid: request for container in node.containers})
