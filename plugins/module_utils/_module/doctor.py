"""pct_doctor_info: finds what would keep a job from using the GPUs, and says how to fix it. Changes nothing."""

from __future__ import annotations

from .._core.failure import failure
from .._doctor.examination import Examination
from .._doctor.node_side import NodeSide
from .._doctor.problem import Problem, as_results
from .._target.cards import offer_cards
from .._target.container import Container
from .._target.ctconfig import devices
from .._target.node import Node


def doctor(node: Node) -> None:
    """Examines the node and every container, also those that could not be entered."""
    node.connect()
    if not node.containers:
        return
    configs = [container.config for container in node.containers]
    entries = [entry for config in configs for entry in (*config.entries, *config.pending)]
    node_side = NodeSide(
        node.view, devices(entries), max(container.settings.probe_timeout for container in node.containers)
    )
    if node_side.missing_devices:
        node.view.avoid_nvidia_smi("nvidia-smi was not run, since it would make the device files that are missing")
    offers = offer_cards({each.vmid: each.settings.attach.cards for each in node.containers}, node_side.slots)

    def examine(container: Container) -> Examination:
        failures = container.outcome.failures
        examination = Examination(container, node_side, offers.get(container.vmid))
        examination.carry_out(not_entered=failures.pop() if failures else None)
        return examination

    examinations = node.each(examine)
    lacked = {path for examination in examinations.values() for path in examination.lacked_devices}
    node_problems = list(node_side.problems(lacked))
    if unmade := sorted({path for examination in examinations.values() for path in examination.unmade_at_boot}):
        seen = f"nothing was found that makes {', '.join(unmade)} when the node boots, before the containers start"
        advice = (
            "attach.yml installs a unit that does, except for a container that uses LXC's hook. One of your own must "
            "run nvidia-modprobe, and be ordered before pve-guests.service and pve-ha-lrm.service."
        )
        node_problems.append(Problem("no_devices_at_boot", seen, advice, blocks_jobs=False))
    node.facts["problems"] = as_results(node_problems)
    for container in node.containers:
        if examination := examinations.get(container):
            container.outcome.facts["problems"] = as_results(examination.problems)
            container.outcome.facts["checked"] = examination.checked
            problems = examination.problems if node_side.minors else [*node_problems, *examination.problems]
            if blocking := dict.fromkeys(problem.name for problem in problems if problem.blocks_jobs):
                seen = f"a job could not use the GPUs: {', '.join(blocking)}"
                container.outcome.failures.append(failure("needs_mending", seen))
