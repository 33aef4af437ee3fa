"""pct_gpu_reset: look, stop, and prove the GPUs free."""

from __future__ import annotations

import syslog
import time
from collections.abc import Sequence

from .._core.failure import Failure
from .._core.mask import mask, shorten
from .._gpu.verdict import MOST_IDLE_MIB, Evidence, name_holders
from .._stopping.stop import Stopper
from .._stopping.survey import Survey, foreseen, obstacles, survey
from .._target.container import Container
from .._target.node import Node
from .._target.observe import as_return, judge_in_scope, look, record_reading, settle
from .._target.reader import gpu_rows
from .._target.stacks import capture_stacks

_POLL_SECONDS = 0.05
_BRIEF_WAIT_SECONDS = 2


def reset(node: Node, reached: Sequence[Container]) -> None:
    for container in node.containers:
        container.outcome.facts.update(
            {"clean": False, "gpus": [], "holders": [], "stopped": [], "units": [], "seconds": 0.0}
        )
        if container.settings.reset.scope == "job":
            container.outcome.facts["only_job"] = container.settings.job.name
    surveys = node.each(survey, reached)
    for container in node.containers:
        if container.vmid in surveys:
            container.outcome.facts["gpus"] = gpu_rows(surveys[container.vmid].reading, None)
            container.outcome.failures += obstacles(surveys[container.vmid], container.settings.reset.force)
    if not node.failed:
        stoppers = node.each(lambda container: Stopper(container, surveys[container.vmid]))
        if node.check_mode:
            _predict(node, surveys, stoppers)
        elif not node.failed:
            _carry_out(node, surveys, stoppers)
    for container in [] if node.check_mode else node.containers:
        _write_journal(node.operator, container)


def _predict(node: Node, surveys: dict[int, Survey], stoppers: dict[int, Stopper]) -> None:
    for container in node.healthy():
        stopper = stoppers[container.vmid]
        container.outcome.changed = bool(stopper.records())
        container.outcome.facts.update(
            {"stopped": stopper.records(), "units": [str(unit) for unit in stopper.planned_units()]}
        )
        container.outcome.failures += foreseen(surveys[container.vmid], [each.plan for each in surveys.values()])


def _carry_out(node: Node, surveys: dict[int, Survey], stoppers: dict[int, Stopper]) -> None:
    began = time.monotonic()

    def stop(container: Container) -> None:
        stopper = stoppers[container.vmid]
        container.lock.leave_token(container.settings.token)
        stopper.add_stacks(capture_stacks(container, [each.process for each in surveys[container.vmid].plan.victims]))
        stopper.stop()

    def prove(container: Container) -> None:
        acted = any(each.acted for each in stoppers.values())
        _prove(container, surveys[container.vmid], stoppers[container.vmid], acted)

    # Containers may share a GPU, so all are stopped before any is judged.
    stopped = node.each(stop)
    node.each(prove, [container for container in node.containers if container.vmid in stopped])
    for container in node.containers:
        stopper = stoppers[container.vmid]
        stopper.note_kills()
        container.outcome.facts.update(
            {
                "stopped": stopper.records(),
                "units": [str(unit) for unit in stopper.stopped_units],
                "seconds": round(time.monotonic() - began, 3),
                "clean": not container.outcome.failures and container.settings.reset.scope != "job",
            }
        )


def _prove(container: Container, before: Survey, stopper: Stopper, acted: bool) -> None:
    def verdict(evidence: Evidence) -> list[Failure]:
        return stopper.returns(evidence.processes) or judge_in_scope(container, evidence)

    if any(fault.code in ("smi_timeout", "output_too_large") for fault in before.reading.faults):
        container.outcome.failures += before.reading.faults  # asking again would only leave another one hanging
        return
    evidence = look(container)
    began = time.monotonic()
    while not container.outcome.failures and time.monotonic() < _worth_waiting_until(
        evidence, verdict(evidence), stopper, acted, began
    ):
        stopper.stop()  # a holder may have slipped between two scans
        time.sleep(_POLL_SECONDS)
        evidence = look(container)
    failures = verdict(evidence)
    if stopper.last_exit:
        container.outcome.facts["verdict_seconds"] = round(time.monotonic() - stopper.last_exit, 4)
    if not failures and not container.outcome.failures:
        evidence = settle(container, evidence, verdict)
        failures = as_return(verdict(evidence), stopper.advice_on_return())
    # Where a process would not die, that is the news, not the memory it holds.
    container.outcome.failures += [
        each for each in failures if not (container.outcome.failures and each.code == "memory_held")
    ]
    record_reading(container, evidence, before.reading)
    if container.settings.reset.scope == "job" and not failures and (holders := name_holders(evidence)):
        container.outcome.note(f"Still on these GPUs, and left alone: {holders}.")


def _worth_waiting_until(
    evidence: Evidence, failures: list[Failure], stopper: Stopper, acted: bool, began: float
) -> float:
    """Waiting helps only while the driver may still be releasing memory, or a holder is yet to be stopped."""
    if not failures or any(each.code not in ("memory_held", "memory_unowned") for each in failures):
        return 0
    releasing = acted and any((gpu.used_mib or 0) > MOST_IDLE_MIB for gpu in evidence.reading.gpus)
    unowned = all(each.code == "memory_unowned" for each in failures)
    return stopper.deadline if releasing and unowned else min(stopper.deadline, began + _BRIEF_WAIT_SECONDS)


def _write_journal(operator: str, container: Container) -> None:
    stopped = container.outcome.facts["stopped"]
    what = ", ".join(f"{each['pid']} ({shorten(each['command'], 60)})" for each in stopped[:10])
    units = "".join(f", unit {unit}" for unit in container.outcome.facts["units"])
    outcome = ",".join(each.code for each in container.outcome.failures) or (
        "clean" if container.outcome.facts["clean"] else "not run"
    )
    listed = f"stopped {len(stopped)}{': ' if what else ''}{what}{units}"
    line = f"reset by {operator}: container {container.vmid}: {listed}; {outcome}"
    syslog.openlog("gpuops")
    syslog.syslog(syslog.LOG_NOTICE, mask(line))
