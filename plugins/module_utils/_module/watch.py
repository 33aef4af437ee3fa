"""pct_watch: says how each job stands. What follows from that is decided on the controller, which sees all ranks."""

from __future__ import annotations

from .._jobs.again import recording_starts
from .._target.node import Node
from .._watching.examine import record_pass


@recording_starts
def watch(node: Node) -> None:
    """Judges the jobs of each container that answers."""
    reached = node.connect()
    for container in node.containers:
        container.outcome.facts["jobs"] = []
    node.each(lambda container: record_pass(container, node.check_mode), reached)
