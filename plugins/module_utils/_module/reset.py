"""pct_gpu_reset: look, stop, and prove the GPUs free."""

from __future__ import annotations

import syslog
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from .._core.failure import Failure, GpuOpsError
from .._core.mask import mask, mask_name, shorten
from .._core.times import iso_time
from .._gpu.verdict import MOST_IDLE_MIB, Evidence, name_holders
from .._jobs.cuda import note_unusable_cuda
from .._jobs.runs import record_stop
from .._jobs.store import all_stores
from .._linux.units import job_unit
from .._stopping.stop import Stopper
from .._stopping.survey import UNANSWERED, Survey, foreseen, holds_in_the_way, obstacles, survey
from .._target.container import Container
from .._target.holds import record_override
from .._target.node import Node
from .._target.observe import as_return, judge_in_scope, look, record_reading, settle
from .._target.reader import gpu_rows
from .._target.stacks import capture_stacks

_POLL_SECONDS = 0.05
_BRIEF_WAIT_SECONDS = 2
_MOST_JOURNALLED = 10


def reset(node: Node, reached: Sequence[Container]) -> None:
    """Resets all of a node's containers, or none: no signal is sent unless every one can be read and planned."""
    for container in node.containers:
        facts = container.outcome.facts
        facts.update({"clean": False, "gpus": [], "holders": [], "stopped": [], "units": [], "seconds": 0.0})
        if container.settings.reset.scope == "job":
            facts["only_job"] = container.settings.job.name
    surveys = node.each(_look_first, reached)
    stoppers = {} if node.failed else node.each(lambda container: Stopper(container, surveys[container.vmid]))
    if stoppers and not node.failed:
        if node.check_mode:
            _predict(node, surveys, stoppers)
        else:
            _carry_out(node, surveys, stoppers)
        node.each(note_unusable_cuda, [each for each in node.containers if surveys[each.vmid].reading.gpus])
    if not node.check_mode:
        for container in node.containers:
            _write_journal(node.operator, container)


def _look_first(container: Container) -> Survey:
    if container.settings.watch.restarting:
        from .._watching.guard import require_resumable  # a plain reset need not load it

        require_resumable(container)
    found = survey(container)
    container.outcome.facts["gpus"] = gpu_rows(found.reading, None)
    container.outcome.failures += obstacles(found, container.settings.reset.force) + holds_in_the_way(found)
    return found


def _covered_jobs(container: Container, found: Survey) -> list[str]:
    """Lists the recorded jobs that the reset stops, or would stop if they ran. It notes whose a running one is."""
    running = {process.unit for process in found.evidence.processes if process.vmid == container.vmid}
    policy, covered = found.planner.policy, []
    for store in all_stores(container):
        unit = job_unit(store.name)
        if unit in found.plan.units:
            covered.append(store.name)
            with suppress(GpuOpsError):  # a damaged record must not keep a job from being stopped
                if run := store.run():
                    container.outcome.note(
                        f"Job {store.name} was started by {mask_name(run.by)} at {iso_time(run.at)}."
                    )
        elif unit not in running:
            devices = found.planner.show(unit).devices if policy.only_gpus else ()
            covered += [store.name] if policy.covers_job(unit, devices) else []
    return covered


def _predict(node: Node, surveys: Mapping[int, Survey], stoppers: Mapping[int, Stopper]) -> None:
    def predict(container: Container) -> None:
        found, ledger, outcome = surveys[container.vmid], stoppers[container.vmid].ledger, container.outcome
        _covered_jobs(container, found)
        outcome.changed = bool(ledger.victims or ledger.units)
        outcome.facts.update({"stopped": ledger.records(), "units": sorted(map(str, ledger.units))})
        outcome.failures += foreseen(found, [each.plan for each in surveys.values()])

    node.each(predict)


def _carry_out(node: Node, surveys: Mapping[int, Survey], stoppers: Mapping[int, Stopper]) -> None:
    began = time.monotonic()

    def stop(container: Container) -> None:
        found, stopper = surveys[container.vmid], stoppers[container.vmid]
        container.lock.leave_token(container.settings.token)
        stopper.ledger.add_stacks(capture_stacks(container, found.doomed))
        record_override(container, found.reading, found.doomed, found.planner.units)
        for name in _covered_jobs(container, found):
            record_stop(container, name, node.operator, by_watch=bool(container.settings.watch.restarting))
        stopper.stop()

    def prove(container: Container) -> None:
        acted = any(stopper.ledger.acted for stopper in stoppers.values())
        _prove(container, surveys[container.vmid], stoppers[container.vmid], acted)

    # Containers may share a GPU, so all are stopped before any is judged.
    stopped = node.each(stop)
    node.each(prove, [container for container in node.containers if container.vmid in stopped])
    for container in node.containers:
        ledger, outcome = stoppers[container.vmid].ledger, container.outcome
        ledger.note_kills()
        outcome.facts.update(
            {
                "stopped": ledger.records(),
                "units": [str(unit) for unit in ledger.stopped_units],
                "seconds": round(time.monotonic() - began, 3),
                "clean": not outcome.failures and "only_job" not in outcome.facts,
            }
        )


def _prove(container: Container, before: Survey, stopper: Stopper, acted: bool) -> None:
    """Takes the verdict, and looks at what else the stop has brought about."""
    outcome = container.outcome
    if any(fault.code in UNANSWERED for fault in before.reading.faults):
        outcome.failures += before.reading.faults
        return
    aftermath = stopper.ledger.aftermath()

    def verdict(evidence: Evidence) -> list[Failure]:
        return aftermath.returns(evidence.processes) or judge_in_scope(container, evidence)

    evidence = look(container)
    began = time.monotonic()
    while not outcome.failures and time.monotonic() < _worth_waiting_until(
        evidence, verdict(evidence), stopper, acted, began
    ):
        stopper.stop()  # a holder may have slipped between two scans
        time.sleep(_POLL_SECONDS)
        evidence = look(container)
    failures = verdict(evidence)
    if stopper.last_exit:
        outcome.facts["verdict_seconds"] = round(time.monotonic() - stopper.last_exit, 4)
    if not failures and not outcome.failures:
        returned, watched = aftermath.watch_new_children(evidence.processes)
        evidence = look(container) if watched else evidence
        evidence = evidence if returned else settle(container, evidence, verdict)
        failures = returned or as_return(verdict(evidence), aftermath.advice_on_return)
    # Where a process would not die, that is the news, not the memory it holds.
    outcome.failures += [found for found in failures if not (outcome.failures and found.code == "memory_held")]
    record_reading(container, evidence, before.reading)
    if stopper.ledger.acted:
        aftermath.record_losses(before.evidence, evidence)
        aftermath.note_shared_memory(evidence.processes)
    if "only_job" in outcome.facts and not failures and (holders := name_holders(evidence)):
        outcome.note(f"Still on these GPUs, and left alone: {holders}.")


def _worth_waiting_until(
    evidence: Evidence, failures: list[Failure], stopper: Stopper, acted: bool, began: float
) -> float:
    """Until when to try again: that helps only while memory is being released, or a holder is yet to be stopped."""
    if not failures or any(found.code not in ("memory_held", "memory_unowned") for found in failures):
        return 0
    releasing = acted and any((gpu.used_mib or 0) > MOST_IDLE_MIB for gpu in evidence.reading.gpus)
    unowned = all(found.code == "memory_unowned" for found in failures)
    return stopper.deadline if releasing and unowned else min(stopper.deadline, began + _BRIEF_WAIT_SECONDS)


def _write_journal(operator: str, container: Container) -> None:
    facts, codes = container.outcome.facts, ",".join(found.code for found in container.outcome.failures)
    named = [f"{record['pid']} ({shorten(record['command'], 60)})" for record in facts["stopped"][:_MOST_JOURNALLED]]
    units = "".join(f", unit {unit}" for unit in facts["units"])
    listed = f"stopped {len(facts['stopped'])}{': ' if named else ''}{', '.join(named)}{units}"
    if codes or facts["clean"]:
        ending = codes or "clean"
    else:
        ending = f"job {facts['only_job']} holds nothing" if "only_job" in facts and facts["seconds"] else "not run"
    syslog.openlog("gpuops")
    syslog.syslog(syslog.LOG_NOTICE, mask(f"reset by {operator}: container {container.vmid}: {listed}; {ending}"))
