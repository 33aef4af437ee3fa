"""Whom to stop: a process table and a policy in, a plan out. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import takewhile
from types import MappingProxyType
from typing import NamedTuple

from .._core.failure import Failure, failure
from .._linux.kinds import HOSTS, NEVER_STOPPED, PLUMBING, Kind, is_python, program_of
from .._linux.policy import Policy, first_match, protected_pids
from .._linux.process import Identity, Process, UnitName, describe
from .._linux.tree import Tree
from .._linux.units import Unit, is_ours
from .members import members_of

_CLIMBABLE = (Kind.SCRIPT, Kind.WRAPPER, Kind.LAUNCHER)


class Victim(NamedTuple):
    process: Process
    reason: str
    job: Identity  # the top of its job
    kind: Kind
    anchor: bool = False  # its exit may make something else end the processes below it


class Plan(NamedTuple):
    victims: list[Victim]
    units: list[UnitName]  # to be stopped
    spared_parents: list[Process]  # they started a job, and stay
    refusals: list[Failure]


class Earlier(NamedTuple):
    """What a reset under way has already decided."""

    since: int  # clock ticks
    victims: Mapping[Identity, Victim] = MappingProxyType({})
    units: frozenset[UnitName] = frozenset()
    restarters: frozenset[Identity] = frozenset()


def make_plan(
    processes: Iterable[Process], policy: Policy, units: Mapping[UnitName, Unit], earlier: Earlier | None = None
) -> Plan:
    tree = Tree(process for process in processes if process.vmid == policy.vmid and process.ct_pid)
    return _Planner(tree, policy, units, earlier).plan()


class _Planner:
    def __init__(self, tree: Tree, policy: Policy, units: Mapping[UnitName, Unit], earlier: Earlier | None) -> None:
        self._tree = tree
        self._policy = policy
        self._units = units
        self._earlier = earlier
        self._protected = protected_pids(tree, policy.protect)
        self._above_protected = {up.pid for each in tree if each.pid in self._protected for up in tree.ancestors(each)}
        self._victims: dict[int, Victim] = {}
        self._spared_parents: dict[int, Process] = {}
        self._refusals: list[Failure] = []

    def plan(self) -> Plan:
        reasons = {process.pid: reason for process in self._tree if (reason := self._why_chosen(process))}
        self._carry_over()
        self._refuse_wide_loading_jobs()
        seeds_by_top: dict[int, list[Process]] = defaultdict(list)
        for process in self._tree:
            if process.pid in reasons and process.pid not in self._victims and not self._came_back(process):
                seeds_by_top[self._top_of(process).pid].append(process)
        for top in self._tree:
            if top.pid in seeds_by_top:
                self._add_job(top, seeds_by_top[top.pid], reasons)
        units = self._units_to_stop()
        spared = [parent for pid, parent in self._spared_parents.items() if pid not in self._victims]
        return Plan(sorted(self._victims.values(), key=lambda each: each.process.pid), units, spared, self._refusals)

    def _stoppable(self, process: Process) -> bool:
        """As a holder or as part of a job. Hosts can only be chosen by name or by scope."""
        return process.pid not in self._protected and self._tree.kind(process) not in HOSTS

    def _why_chosen(self, process: Process) -> str | None:
        policy = self._policy
        if process.pid in self._protected or self._tree.kind(process) in NEVER_STOPPED:
            return None
        if policy.only_units and process.unit not in policy.only_units:
            return None
        if policy.holds_ours(process) and self._stoppable(process):
            return "holds GPU memory"
        unit = process.unit
        if unit and self._stoppable(process) and self._whole_unit_goes(unit):
            return f"runs in {unit}"
        pattern = first_match(policy.match, process)
        if pattern:
            return f"matches {pattern}"
        # With gpu_devices, a Python that holds none of them may be a colleague's.
        if policy.scope == "python" and policy.only_gpus is None and is_python(process):
            return "Python, in scope python"
        return None

    def _whole_unit_goes(self, unit: UnitName) -> bool:
        if self._earlier and unit in self._earlier.units:
            return True
        if not is_ours(unit):
            return False
        only = self._policy.only_gpus
        return only is None or bool(set(self._units.get(unit, Unit()).devices) & set(only.values()))

    def _refuse_wide_loading_jobs(self) -> None:
        """One of our jobs that holds nothing yet is judged by the GPUs that it was given."""
        if self._policy.only_gpus is None or self._earlier:
            return
        named = set(self._policy.only_gpus.values())
        for name, inside in self._tree.by_unit.items():
            given = set(self._units.get(name, Unit()).devices)
            loading = is_ours(name) and not any(each.minors or each.pid in self._protected for each in inside)
            if loading and (not given or (given & named and given - named)):
                seen = f"{name} holds no GPU yet, and may take some inside and some outside gpu_devices"
                self._refusals.append(failure("job_spans_gpus", seen))

    def _is_new(self, process: Process) -> bool:
        return self._earlier is not None and process.start >= self._earlier.since

    def _came_back(self, process: Process) -> bool:
        """Killing what a supervisor has just restarted would go on for ever. The verdict names it instead."""
        restarters = self._earlier.restarters if self._earlier else ()
        return self._is_new(process) and any(each.identity in restarters for each in self._tree.ancestors(process))

    def _carry_over(self) -> None:
        """A victim stays one when it loses its parent or its memory, and so does whatever it starts meanwhile."""
        known = self._earlier.victims if self._earlier else {}
        runs = {
            (each.process.session, program_of(each.process)): each for each in known.values() if each.process.minors
        }
        for process in self._tree if known else ():
            before = known.get(process.identity)
            parent = self._tree.parent(process)
            if not before and self._is_new(process) and parent and parent.ct_pid == 1 and self._stoppable(process):
                before = runs.get((process.session, program_of(process)))  # started just before its script died
            if not before or process.pid in self._protected or process.pid in self._victims:
                continue
            self._victims[process.pid] = before._replace(process=process)
            for child in self._tree.descendants(process, lambda each: self._is_new(each) and self._stoppable(each)):
                if child.identity not in known:
                    self._add(child, "started by the job", before.job)

    def _top_of(self, seed: Process) -> Process:
        top = seed
        for parent in self._tree.ancestors(seed):
            if self._tree.kind(parent) not in _CLIMBABLE or parent.pid in self._protected:
                break
            if self._tree.kind(parent) is Kind.LAUNCHER and parent.pid in self._above_protected:
                break  # it would pass TERM on to all its children
            top = parent
        return top

    def _is_anchor(self, process: Process) -> bool:
        unit = self._units.get(process.unit) if process.unit else None
        leads_terminal = process.has_terminal and process.session == process.pid
        return (
            leads_terminal
            or process.nested_pid == 1
            or bool(unit and unit.main_pid == process.ct_pid and unit.kills_all)
        )

    def _add_job(self, top: Process, seeds: list[Process], reasons: Mapping[int, str]) -> None:
        members = members_of(self._tree, top, seeds, self._stoppable)
        job = [each for each in (top, *self._tree.descendants(top)) if each.pid in members]
        outside = next((each for each in job if self._policy.holds_others(each)), None)
        if outside:
            if any(map(self._policy.holds_ours, job)):
                seen = f"the job of {describe(seeds[0])} also holds GPUs outside gpu_devices (PID {outside.ct_pid})"
                self._refusals.append(failure("job_spans_gpus", seen))
            return
        for process in job:
            if self._spares_anchor(process, members, reasons):
                self._spared_parents[process.pid] = process
            else:
                self._add(process, reasons.get(process.pid) or members[process.pid], top.identity)
        for height, parent in enumerate(self._tree.ancestors(top)):
            if height == 0 or self._tree.kind(parent) is Kind.SCRIPT:  # a loop may stand above a parent we do not know
                self._spared_parents[parent.pid] = parent
            if self._tree.kind(parent) not in (Kind.OTHER, Kind.SCRIPT, Kind.WRAPPER):
                break

    def _company(self, anchor: Process) -> list[Process]:
        """What systemd, the kernel or a closing terminal would end along with it."""
        if anchor.nested_pid == 1:
            return [each for each in self._tree if each.nested_pid and each.cgroup == anchor.cgroup]
        unit = anchor.unit
        if unit and unit in self._units and self._units[unit].main_pid == anchor.ct_pid:
            return self._tree.by_unit[unit]
        return self._tree.descendants(anchor)

    def _spares_anchor(self, process: Process, members: Mapping[int, str], reasons: Mapping[int, str]) -> bool:
        """A script that leads strangers too is left to them. It may still end with the job, so some are not risked."""
        if not self._is_anchor(process):
            return False
        others = [each for each in self._company(process) if each.pid not in members and each.pid not in reasons]
        for each in others:
            serves = self._tree.kind(each) in (Kind.LOGIN, Kind.NOTEBOOK)
            if each.pid in self._protected or serves or self._policy.holds_others(each):
                self._refuse_for(process, each)
        return bool(others) and self._tree.kind(process) in PLUMBING and process.pid not in reasons

    def _refuse_for(self, anchor: Process, spared: Process) -> None:
        where = f" in {anchor.unit}" if anchor.unit else ""
        seen = f"stopping the job could end {describe(anchor)}, and with it {describe(spared)}{where}"
        self._refusals.append(failure("shared_unit", seen))

    def _add(self, process: Process, reason: str, job: Identity) -> None:
        wrappers = takewhile(lambda each: self._tree.kind(each) in PLUMBING, self._tree.ancestors(process))
        anchor = any(map(self._is_anchor, (process, *wrappers)))
        self._victims.setdefault(process.pid, Victim(process, reason, job, self._tree.kind(process), anchor))

    def _units_to_stop(self) -> list[UnitName]:
        chosen = []
        for name, unit in self._units.items():
            inside = self._tree.by_unit.get(name, [])
            main = next((self._victims.get(each.pid) for each in inside if each.ct_pid == unit.main_pid), None)
            for process in inside if main and unit.kills_all else ():
                if process.pid in self._victims or main is None:
                    continue
                if self._stoppable(process) and not self._policy.holds_others(process):
                    self._add(process, f"systemd ends it with {name}", main.job)
                else:
                    self._refuse_for(main.process, process)
            if inside and all(process.pid in self._victims for process in inside):
                chosen.append(name)
        return chosen
