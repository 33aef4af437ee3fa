"""Finds the containers in which a job is recorded."""

from __future__ import annotations

from .._core.failure import failure
from .._target.container import Container
from .._target.node import Node
from .store import all_stores


def containers_with_job(node: Node, must_be_where_declared: bool = False) -> list[Container]:
    """Enters the containers, and returns those that have records of their job.

    The others are left out of the run. They fail as no_job if no container has the job.
    """
    recorded = node.each(lambda container: [store.name for store in all_stores(container)], node.connect())
    lacking = [each for each in node.healthy() if each.settings.job.name not in recorded[each]]
    found = {each.settings.job.name for each in recorded if each not in lacking}
    for container in lacking:
        name = container.settings.job.name
        if name not in found or (must_be_where_declared and name in container.settings.declared):
            seen = f"job {name} is not recorded here (recorded jobs: {', '.join(recorded[container]) or 'none'})"
            container.outcome.failures.append(failure("no_job", seen))
        else:
            node.containers.remove(container)
            container.close()
    return node.healthy()
