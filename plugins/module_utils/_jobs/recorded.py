"""Finds the containers in which a job is recorded."""

from __future__ import annotations

from .._core.failure import failure
from .._target.container import Container
from .._target.node import Node
from .store import all_stores


def containers_with_job(node: Node) -> list[Container]:
    """Enters the containers, and returns those that have records of their job. If none has, each fails as no_job."""
    names = node.each(lambda container: [store.name for store in all_stores(container)], node.connect())
    found = [container for container in node.healthy() if container.settings.job.name in names[container.vmid]]
    for container in node.healthy():
        if container not in found:
            others = ", ".join(names[container.vmid]) or "none"
            seen = f"job {container.settings.job.name} is not recorded here (recorded jobs: {others})"
            if found:
                container.outcome.note(f"Left out: {seen}.")
            else:
                container.outcome.failures.append(failure("no_job", seen))
    return found
