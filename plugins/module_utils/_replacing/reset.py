"""The phases stop and verify. A reset is these two alone."""

from __future__ import annotations

import syslog
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

from .._core.failure import Failure, GpuOpsError
from .._core.mask import mask, shorten
from .._core.request import Purpose
from .._core.results.node import Facts
from .._core.settings import MOST_IDLE_MIB
from .._core.times import iso_time
from .._gpu.verdict import Evidence, name_holders
from .._jobs.stops import record_stop
from .._jobs.store import all_stores
from .._linux.process import Identity
from .._linux.units import is_ours, job_unit, units_of_job
from .._stopping.stop import Stopper
from .._stopping.survey import UNANSWERED, Survey, foreseen, holds_in_the_way, obstacles, survey
from .._target.container import Container
from .._target.holds import record_override
from .._target.node import Node
from .._target.observe import as_return, judge_in_scope, look, record_reading, settle
from .._target.reader import gpu_rows
from .._target.stacks import capture_stacks
from .._target.systemd import await_inactive
from .saved import SaveMeter

_POLL_SECONDS = 0.05
_BRIEF_WAIT_SECONDS = 2
_MOST_JOURNALLED = 10


class Reset:
    """Stops what holds the GPUs of some containers, and proves the GPUs free. The caller holds the GPUs' locks.

    `purposes` says where the container's own job is stopped in order to be replaced, and why.
    """

    def __init__(self, node: Node, purposes: Mapping[Container, Purpose]) -> None:
        self._node = node
        self._purposes = purposes
        self._surveys: dict[Container, Survey] = {}
        self._stoppers: dict[Container, Stopper] = {}
        self._meters: dict[Container, list[SaveMeter]] = {}

    def _is_resume(self, container: Container) -> bool:
        return self._purposes.get(container) == "resume"

    def plan(self, container: Container) -> None:
        """Reads the container and plans its stop. What forbids the stop becomes a failure."""
        outcome = container.outcome
        outcome.facts.update(nothing_done(container))
        found = self._surveys[container] = survey(container)
        outcome.facts["gpus"] = gpu_rows(found.reading, None)
        outcome.failures += obstacles(found, container.settings.reset.force)
        if not self._is_resume(container):  # a hold is there for the very job that is resumed
            outcome.failures += holds_in_the_way(found)
        if not outcome.failures:
            self._stoppers[container] = Stopper(container, found)

    def predict(self, container: Container) -> None:
        """Says what a real run would stop, and how it would fail."""
        found, ledger, outcome = self._surveys[container], self._stoppers[container].ledger, container.outcome
        _covered_jobs(container, found)
        outcome.changed = bool(ledger.victims or ledger.units)
        outcome.facts.update({"stopped": ledger.records(), "units": sorted(map(str, ledger.units))})
        outcome.failures += foreseen(found, [each.plan for each in self._surveys.values()])

    def carry_out(self, containers: Sequence[Container]) -> None:
        """Stops and verifies. Containers may share a GPU, so all are stopped before any is judged."""
        began = time.monotonic()
        stopped = self._node.each(self._stop, containers)
        self._node.each(self._verify, [container for container in containers if container in stopped])
        for container in containers:
            ledger, outcome = self._stoppers[container].ledger, container.outcome
            ledger.note_kills()
            outcome.facts.update(
                {
                    "stopped": ledger.records(),
                    "units": [str(unit) for unit in ledger.stopped_units],
                    "seconds": round(time.monotonic() - began, 3),
                    "clean": not outcome.failures and "only_job" not in outcome.facts,
                }
            )
            write_journal(container)

    def _stop(self, container: Container) -> None:
        found, stopper = self._surveys[container], self._stoppers[container]
        replaced = container.settings.job.name if container in self._purposes else None
        covered = _covered_jobs(container, found)
        stopper.ledger.add_stacks(capture_stacks(container, found.doomed))

        def record() -> None:
            if not self._is_resume(container):
                record_override(container, found.reading, found.doomed, found.own_units)
            for name in covered:
                record_stop(container, name, by_watch=self._is_resume(container), to_replace=name == replaced)
                if running := [process for process in found.doomed if process.unit == job_unit(name)]:
                    self._meters.setdefault(container, []).append(SaveMeter(container, name, running))

        stopper.stop(before_first_signal=record)
        # A hook that came later would look like a run of the job, and would write into the next run's records.
        for unit in filter(is_ours, stopper.ledger.stopped_units) if not container.outcome.failures else ():
            await_inactive(container.shell, unit, container.settings.probe_timeout)

    def _verify(self, container: Container) -> None:
        stopped_at = time.time()
        acted = any(stopper.ledger.acted for stopper in self._stoppers.values())
        stopped = {identity for stopper in self._stoppers.values() for identity in stopper.ledger.victims}
        _verify(container, self._surveys[container], self._stoppers[container], acted, stopped)
        stopper = self._stoppers[container]
        killed = {stopper.ledger.victims[key].process.unit for key in stopper.ledger.killed()}
        for meter in self._meters.get(container, ()) if container.shell.usable and not stopper.left_running else ():
            meter.report(stopped_at, meter.unit in killed)


def nothing_done(container: Container) -> Facts:
    """Returns the facts of a reset that has not begun."""
    facts: Facts = {"clean": False, "gpus": [], "holders": [], "stopped": [], "units": [], "seconds": 0.0}
    return {**facts, "only_job": container.settings.job.name} if container.settings.shares_gpus else facts


def _covered_jobs(container: Container, found: Survey) -> list[str]:
    """Lists the recorded jobs that the reset stops, or would stop if they ran. It notes a colleague's job."""
    running = {process.unit for process in found.evidence.processes if process.vmid == container.vmid}
    policy, covered = found.planner.policy, []
    for store in all_stores(container):
        unit = job_unit(store.name)
        if unit in found.plan.units:
            covered.append(store.name)
            with suppress(GpuOpsError):  # a damaged record must not keep a job from being stopped
                if (run := store.run()) and run.by != container.operator:
                    container.outcome.note(f"Job {store.name} was started by {run.by} at {iso_time(run.at)}.")
        elif not found.own_units.keys().isdisjoint(units_of_job(store.name)):
            covered.append(store.name)  # its smoke test runs
        elif unit not in running:
            devices = found.planner.show(unit).devices if policy.only_gpus else ()
            covered += [store.name] if policy.covers_job(unit, devices) else []
    return covered


def _verify(container: Container, before: Survey, stopper: Stopper, acted: bool, stopped: Collection[Identity]) -> None:
    """Takes the verdict, and checks the stop's side effects."""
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
    # If a process survived the stop, that failure is reported, and not the memory that it holds.
    outcome.failures += [found for found in failures if not (outcome.failures and found.code == "memory_held")]
    record_reading(container, evidence, before.reading)
    if stopper.ledger.acted:
        aftermath.record_losses(before.evidence, evidence, stopped)
        aftermath.note_shared_memory(evidence.processes)
    if container.settings.reset.scope == "job" and not failures and (holders := name_holders(evidence)):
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


def write_journal(container: Container) -> None:
    """Says in the node's journal what a reset has done in this container."""
    facts, codes = container.outcome.facts, ",".join(found.code for found in container.outcome.failures)
    named = [f"{record['pid']} ({shorten(record['command'], 60)})" for record in facts["stopped"][:_MOST_JOURNALLED]]
    units = "".join(f", unit {unit}" for unit in facts["units"])
    listed = f"stopped {len(facts['stopped'])}{': ' if named else ''}{', '.join(named)}{units}"
    if codes or facts["clean"]:
        ending = codes or "clean"
    else:
        ending = f"job {facts['only_job']} holds nothing" if "only_job" in facts and facts["seconds"] else "not run"
    syslog.openlog("gpuops")
    syslog.syslog(
        syslog.LOG_NOTICE, mask(f"reset by {container.operator}: container {container.vmid}: {listed}; {ending}")
    )
