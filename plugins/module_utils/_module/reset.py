"""pct_gpu_reset: plan, stop, and prove the GPUs free."""

from __future__ import annotations

from .._jobs.again import recording_starts
from .._jobs.recorded import narrow_to_own_cards
from .._replacing.reset import Reset, nothing_done, write_journal
from .._target.container import Container
from .._target.device_access import note_unusable_cuda
from .._target.locks import Claim, gpu_claims, job_claims, lock_all
from .._target.node import Node


@recording_starts
def reset(node: Node) -> None:
    """Resets all of a node's containers, or none: no signal is sent unless every one can be read and planned."""
    for container in node.containers:
        if container.settings.named:
            container.set_scope("job")
        container.outcome.facts.update(nothing_done(container))
    node.without_the_job([container for container in node.connect() if container.settings.reset.scope == "job"])
    node.each(narrow_to_own_cards, node.healthy())
    resetting = Reset(node, {})
    with lock_all([] if node.check_mode or node.failed else node.containers, _claims):
        node.each(resetting.plan, node.healthy())
        if node.failed:
            for container in [] if node.check_mode else node.containers:
                write_journal(container)
            return
        if node.check_mode:
            node.each(resetting.predict)
        else:
            resetting.carry_out(node.containers)
    node.each(note_unusable_cuda, [container for container in node.containers if container.outcome.facts["gpus"]])


def _claims(container: Container) -> list[Claim]:
    return gpu_claims(container) + (job_claims(container) if container.settings.reset.scope == "job" else [])
