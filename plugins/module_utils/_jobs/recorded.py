"""Finds the containers in which a job is recorded."""

from __future__ import annotations

from contextlib import suppress

from .._core.failure import GpuOpsError, failure
from .._target.container import Container
from .._target.node import Node
from .store import JobStore, all_stores


def containers_with_job(node: Node, must_be_where_declared: bool = False, may_be_gone: bool = False) -> list[Container]:
    """Enters the containers, and returns those that have records of their job.

    The others are left out of the run. They fail as no_job if no container has the job. With `may_be_gone`, a declared
    job is only left out if another of the chosen jobs has records.
    """
    recorded = node.each(lambda container: [store.name for store in all_stores(container)], node.connect())
    lacking = [each for each in node.healthy() if each.settings.job.name not in recorded[each]]
    found = {each.settings.job.name for each in recorded if each not in lacking}
    for container in lacking:
        name = container.settings.job.name
        is_declared = name in container.settings.declared
        if not (may_be_gone and is_declared and found) and (
            name not in found or (must_be_where_declared and is_declared)
        ):
            seen = f"job {name} is not recorded here (recorded jobs: {', '.join(recorded[container]) or 'none'})"
            container.outcome.failures.append(failure("no_job", seen))
        else:
            node.containers.remove(container)
            container.close()
    return node.healthy()


def narrow_to_own_cards(container: Container) -> None:
    """Makes a play for one job under gpu_devices: auto concern the cards that the job was given."""
    if container.settings.named and container.settings.auto_devices:
        with suppress(GpuOpsError):  # a damaged record leaves it at all cards
            run = JobStore(container, container.settings.job.name).run()
            container.use_devices(run.own_gpus if run else ())
