"""pct_watch: says how each job stands. What follows from that is decided on the controller, which sees all ranks."""

from __future__ import annotations

from collections.abc import Sequence

from .._target.container import Container
from .._target.node import Node
from .._watching.examine import record_pass


def watch(node: Node, reached: Sequence[Container]) -> None:
    """Judges the jobs of each container that answers."""
    for container in node.containers:
        container.outcome.facts["jobs"] = []
    node.each(lambda container: record_pass(container, node.check_mode), reached)
