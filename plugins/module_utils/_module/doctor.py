"""pct_doctor_info: all that would keep a job from using the GPUs, and how to mend it. Changes nothing."""

from __future__ import annotations

from .._core.failure import failure
from .._doctor.boot import boot_problems
from .._doctor.examination import Examination
from .._doctor.host import Host
from .._doctor.problem import as_results
from .._target.container import Container
from .._target.ctconfig import devices
from .._target.node import Node

_START_HOOKS = ("lxc.hook.pre-start", "lxc.hook.autodev")


def doctor(node: Node) -> None:
    """Examines the node and every container, also those that could not be entered."""
    node.connect()
    if not node.containers:
        return
    configs = [container.config for container in node.containers]
    entries = [entry for config in configs for entry in (*config.entries, *config.pending)]
    host = Host(node.view, devices(entries), max(container.settings.probe_timeout for container in node.containers))
    if host.missing_devices:
        node.view.avoid_nvidia_smi("nvidia-smi was not run, since it would make the device files that are missing")

    def examine(container: Container) -> Examination:
        failures = container.outcome.failures
        examination = Examination(container, host)
        examination.carry_out(not_entered=failures.pop() if failures else None)
        return examination

    examinations = node.each(examine)
    lacked = {path for examination in examinations.values() for path in examination.lacked_devices}
    start_hooks = [value for key, value in entries if key in _START_HOOKS]
    node_problems = [*host.problems(lacked), *boot_problems(host, start_hooks)]
    node.facts["problems"] = as_results(node_problems)
    for container in node.containers:
        if examination := examinations.get(container.vmid):
            container.outcome.facts["problems"] = as_results(examination.problems)
            container.outcome.facts["checked"] = examination.checked
            problems = examination.problems if host.minors else [*node_problems, *examination.problems]
            if blocking := dict.fromkeys(problem.name for problem in problems if problem.blocks_jobs):
                seen = f"a job could not use the GPUs: {', '.join(blocking)}"
                container.outcome.failures.append(failure("needs_mending", seen))
