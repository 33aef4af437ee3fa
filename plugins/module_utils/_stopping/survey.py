"""The look before the kill: what a reset would stop, and what is already known to go wrong."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.failure import Failure, GpuOpsError, failure
from .._gpu.reading import Reading, assess
from .._gpu.smi import Rows
from .._gpu.verdict import Evidence
from .._linux.policy import Policy
from .._linux.process import Process, UnitName
from .._linux.procfs import ticks_now
from .._linux.units import Unit, is_ours
from .._target.container import Container
from .._target.observe import judge_in_scope
from .._target.systemd import show_unit
from .plan import Earlier, Plan, make_plan


class Planner:
    """Asks systemd about the few units that matter, then plans."""

    def __init__(self, container: Container, policy: Policy) -> None:
        self._container = container
        self._policy = policy
        self.units: dict[UnitName, Unit] = {}

    def plan(self, processes: Sequence[Process], earlier: Earlier | None = None) -> Plan:
        self._learn(unit for each in processes if (unit := each.unit) and is_ours(unit))
        plan = make_plan(processes, self._policy, self.units, earlier)
        if self._learn(unit for victim in plan.victims if (unit := victim.process.unit)):
            plan = make_plan(processes, self._policy, self.units, earlier)
        return plan

    def _learn(self, names: Iterable[UnitName]) -> bool:
        new = set(names) - set(self.units)
        for name in new:
            try:
                self.units[name] = show_unit(self._container.shell, name)
            except GpuOpsError as error:
                if not self._container.settings.reset.force or error.failure.code != "systemd_failed":
                    raise
                self.units[name] = Unit()
        return bool(new)


class Survey(NamedTuple):
    container: Container
    evidence: Evidence
    planner: Planner
    plan: Plan
    since: int  # clock ticks: whatever started later is not in the evidence

    @property
    def reading(self) -> Reading:
        return self.evidence.reading


def _first_reading(container: Container) -> Reading:
    try:
        return container.reader.read()
    except GpuOpsError as error:
        if not container.settings.reset.force or error.failure.code not in ("smi_timeout", "output_too_large"):
            raise
        if not container.shell.usable:
            container.shell.close()
            container.connection.open()
        return assess(Rows([], [error.failure]), container.reader.expected())


def survey(container: Container) -> Survey:
    reading = _first_reading(container)
    since = ticks_now()
    evidence = container.reader.gather(reading)
    planner = Planner(container, container.reader.policy(reading))
    if container.settings.reset.scope == "python" and container.settings.devices:
        container.outcome.note(
            "Scope python adds nothing under gpu_devices: a Python off those GPUs may be a colleague's."
        )
    return Survey(container, evidence, planner, planner.plan(evidence.processes), since)


def obstacles(found: Survey, force: bool) -> list[Failure]:
    """Reasons to send no signal at all."""
    faults = found.reading.faults
    if force and found.reading.only_gpus == {} and faults[0].code != "unknown_device":
        seen = "without a whole reading, the indexes in gpu_devices could mean other GPUs"
        return [*faults, failure("unknown_device", seen, "Give gpu_devices as UUIDs.")]
    forced = force and found.reading.only_gpus != {}
    return ([] if forced else faults) + found.plan.refusals


def foreseen(found: Survey, plans: Iterable[Plan]) -> list[Failure]:
    """How the verdict would fail after these plans were carried out."""
    doomed = {victim.process.pid for plan in plans for victim in plan.victims}
    evidence = found.evidence
    freed = {minor for each in evidence.processes if each.pid in doomed for minor in each.minors}
    left = [each for each in evidence.processes if each.pid not in doomed]
    gpus = [
        gpu._replace(used_mib=0) if _would_be_free(gpu.minor, freed, left) else gpu for gpu in evidence.reading.gpus
    ]
    after = evidence._replace(reading=evidence.reading._replace(gpus=gpus), processes=left)
    return judge_in_scope(found.container, after)


def _would_be_free(minor: int | None, freed: set[int], left: Iterable[Process]) -> bool:
    if minor is None:
        return bool(freed)
    return minor in freed and not any(minor in each.listed_mib for each in left)
