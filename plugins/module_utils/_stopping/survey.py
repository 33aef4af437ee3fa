"""Surveys a container before a stop: what a reset would stop, and what is already known to go wrong."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from .._core.failure import Failure, GpuOpsError, failure
from .._gpu.reading import Reading, assess
from .._gpu.smi import Rows
from .._gpu.verdict import Evidence
from .._linux.kinds import is_shell, operands_of, runs_inline_code
from .._linux.policy import Policy
from .._linux.process import Identity, Process, UnitName
from .._linux.procfs import ticks_now
from .._linux.script import ShellFunction
from .._linux.tree import Tree
from .._linux.units import Unit, is_ours
from .._target.container import Container
from .._target.engines import is_client
from .._target.holds import hold_obstacles
from .._target.observe import judge_in_scope
from .._target.systemd import enabled_jobs, show_unit
from .anchors import ended_along_with, ends_in_wait, leads_unit, supervisord_of
from .doubts import doubts_about
from .job import jobs_of
from .owners import Owners
from .plan import make_plan
from .victims import Answers, Plan, ResetProgress

UNANSWERED = ("smi_timeout", "output_too_large")  # asking nvidia-smi again would only leave another one hanging
_MOST_ROUNDS = 10
_MOST_SCRIPT_BYTES = 100_000

_READ_SCRIPT = ShellFunction("""
    read_script() {
      [ -f "/proc/$1/root$2" ] && head -c "$3" "/proc/$1/root$2"
    }
""")


class Planner:
    """Plans, asks systemd and the other owners about the few processes that matter, and plans again."""

    def __init__(self, container: Container, policy: Policy) -> None:
        self._container = container
        self._ends_in_wait: dict[Identity, bool] = {}
        self.policy = policy
        self.owners = Owners(container)
        self.units: dict[UnitName, Unit] = {}

    def plan(self, processes: Sequence[Process], progress: ResetProgress | None = None) -> Plan:
        """Decides whom to stop among these processes."""
        tree = Tree(process for process in processes if process.vmid == self.policy.vmid and process.ct_pid)
        self._learn_units(name for name in tree.by_unit if is_ours(name))
        for _round in range(_MOST_ROUNDS):
            plan = make_plan(tree, self.policy, self.units, progress, self._answers(tree))
            if not self._learn_more(tree, plan, first=progress is None):
                break
        return plan

    def show(self, name: UnitName) -> Unit:
        """Asks systemd about a unit, once."""
        if name not in self.units:
            try:
                self.units[name] = show_unit(self._container.shell, name)
            except GpuOpsError as error:
                if not self._container.settings.reset.force or error.failure.code != "systemd_failed":
                    raise
                self.units[name] = Unit()
        return self.units[name]

    def _learn_units(self, names: Iterable[UnitName | None]) -> bool:
        new = [name for name in names if name and name not in self.units]
        for name in new:
            self.show(name)
        return bool(new)

    def _learn_more(self, tree: Tree, plan: Plan, first: bool) -> bool:
        """Asks what this plan leaves open. Returns whether an answer may change it."""
        doomed = [victim.process for victim in plan.victims]
        for process in doomed:
            if daemon := supervisord_of(tree, process):
                self.owners.learn_program(process, daemon)
        in_containers = any(process.nested_pid or is_client(process) for process in doomed)
        parents = (*plan.spared_parents, *(waiter.script for waiter in plan.waiters))
        answers = [
            self._learn_units([*(process.unit for process in doomed), *plan.units]),
            self._learn_units(parent.unit for parent in parents if parent.ct_pid != 1),
            in_containers and self.owners.learn_containers(tree),
            first and self._read_scripts(tree, doomed),
        ]
        return any(answers)

    def _answers(self, tree: Tree) -> Answers:
        wrapping_units = {
            workload.main.pid: workload.owner.unit
            for workload in self.owners.workloads.values()
            if workload.container_id and workload.owner.unit and leads_unit(workload.owner, self.units)
        }
        waiting = [pid for (pid, _start), waits in self._ends_in_wait.items() if waits]
        return Answers(self.owners.clients(tree), wrapping_units, waiting)

    def _read_scripts(self, tree: Tree, doomed: Sequence[Process]) -> bool:
        """Reads the scripts whose end would cost other processes. Returns whether one of them ends in `wait`."""
        found = False
        for script in doomed:
            unread = is_shell(script) and script.identity not in self._ends_in_wait and not script.forked_without_exec
            if unread and len(tree.children(script)) > 1 and ended_along_with(tree, script, self.units):
                self._ends_in_wait[script.identity] = ends_in_wait(self.text_of(script))
                found = found or self._ends_in_wait[script.identity]
        return found

    def text_of(self, script: Process) -> str:
        """Reads the code that a shell runs. It is empty if it cannot be read whole."""
        given = (*operands_of(script), "")[0]
        if runs_inline_code(script) or not given:
            return given
        path = posixpath.join(self._container.view.procfs.working_folder(script), given)
        status, text = self._container.shell.run(_READ_SCRIPT(script.ct_pid, path, _MOST_SCRIPT_BYTES), "head")
        return "" if status or len(text) >= _MOST_SCRIPT_BYTES else text


class Survey(NamedTuple):
    """A container as it was found, and the plan for it."""

    container: Container
    evidence: Evidence
    planner: Planner
    plan: Plan
    since: int  # clock ticks: whatever started later is not in the evidence

    @property
    def reading(self) -> Reading:
        """The GPUs, before anything is stopped."""
        return self.evidence.reading

    @property
    def doomed(self) -> list[Process]:
        """The processes that the plan ends."""
        return [victim.process for victim in self.plan.victims]

    @property
    def own_units(self) -> dict[UnitName, Unit]:
        """The units of our own jobs that the plan stops."""
        return {name: self.planner.show(name) for name in self.plan.units if is_ours(name)}


def _first_reading(container: Container) -> Reading:
    try:
        return container.reader.read()
    except GpuOpsError as error:
        if not container.settings.reset.force or error.failure.code not in UNANSWERED:
            raise
        if not container.shell.usable:
            container.shell.close()
            container.connection.open()
        return assess(Rows([], [error.failure]), container.reader.expected())


def survey(container: Container) -> Survey:
    """Reads a container's GPUs and processes, and plans its reset. It changes nothing."""
    reading = _first_reading(container)
    since = ticks_now()
    evidence = container.reader.gather(reading)
    planner = Planner(container, container.reader.policy(reading))
    for service in enabled_jobs(container.shell):
        planner.show(service)
    return Survey(container, evidence, planner, planner.plan(evidence.processes), since)


def obstacles(found: Survey, force: bool) -> list[Failure]:
    """Finds the reasons to send no signal at all."""
    faults = found.reading.faults
    if force and found.reading.only_gpus == {} and faults[0].code != "unknown_device":
        seen = "without a whole reading, the indexes in gpu_devices could mean other GPUs"
        return [*faults, failure("unknown_device", seen, "Give gpu_devices as UUIDs.")]
    forced = force and found.reading.only_gpus != {}
    return ([] if forced else faults) + found.plan.refusals + _doubts(found)


def _doubts(found: Survey) -> list[Failure]:
    """Finds the first doubt about each job's save. Without a grace, no save is wanted."""
    settings, everyone = found.container.settings.reset, Tree(found.evidence.processes)
    jobs = jobs_of(found.plan.victims, settings) if settings.grace else []
    return [doubt for job in jobs for doubt in islice(doubts_about(job, everyone, found.planner.text_of), 1)]


def holds_in_the_way(found: Survey) -> list[Failure]:
    """Finds the holds that forbid carrying out the plan."""
    return hold_obstacles(found.container, found.reading, found.doomed, found.own_units)


def foreseen(found: Survey, plans: Iterable[Plan]) -> list[Failure]:
    """Finds how a reset would fail that carried out these plans: on a hold, or in its verdict."""
    doomed = {victim.process.pid for plan in plans for victim in plan.victims}
    evidence = found.evidence
    freed = {minor for process in evidence.processes if process.pid in doomed for minor in process.minors}
    left = [process for process in evidence.processes if process.pid not in doomed]
    gpus = [
        gpu._replace(used_mib=0) if _would_be_free(gpu.minor, freed, left) else gpu for gpu in evidence.reading.gpus
    ]
    after = evidence._replace(reading=evidence.reading._replace(gpus=gpus), processes=left)
    return holds_in_the_way(found) or judge_in_scope(found.container, after)


def _would_be_free(minor: int | None, freed: set[int], left: Iterable[Process]) -> bool:
    if minor is None:
        return bool(freed)
    return minor in freed and not any(minor in process.listed_mib for process in left)
