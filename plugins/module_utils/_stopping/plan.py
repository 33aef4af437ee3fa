"""Whom to stop: a process table and a policy in, a plan out. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from .._core.failure import Failure, failure
from .._linux.kinds import NEVER_PART_OF_A_JOB, Kind, program_of
from .._linux.policy import Policy
from .._linux.process import Identity, Process, UnitName, describe
from .._linux.tree import Tree
from .._linux.units import Unit, is_ours
from .anchors import (
    ended_along_with,
    in_background,
    is_awaited_by_pid_1,
    leads_unit,
    monitors_container,
    runs_one_off,
    supervisord_of,
)
from .dependencies import stopped_along_with
from .members import bound_for_other_gpus, members_of
from .selector import VictimSelector
from .victims import Answers, Plan, ResetProgress, Victim, Waiter


def make_plan(
    processes: Iterable[Process],
    policy: Policy,
    units: Mapping[UnitName, Unit],
    progress: ResetProgress | None = None,
    answers: Answers | None = None,
) -> Plan:
    """Decides whom to stop. A reset plans anew from each scan, and passes what it has decided so far."""
    inside = [process for process in processes if process.vmid == policy.vmid and process.ct_pid]
    clients = answers.clients if answers else {}
    others = {process.pid for process in inside if process.unit in policy.other_units}
    engines = {clients[pid] for pid in others if pid in clients}  # what those jobs run in Docker or Podman
    tree = Tree(process for process in inside if process.pid not in others)
    plan = _Planner(tree, policy, units, progress, answers or Answers()).plan()
    for victim in plan.victims:
        if victim.process.pid in engines:
            seen = f"{describe(victim.process)} works for another declared job, and holds a GPU of this one"
            plan.refusals.append(failure("shared_unit", seen, "Give each job its own gpu_devices."))
    return plan


class _Planner:
    def __init__(
        self,
        tree: Tree,
        policy: Policy,
        units: Mapping[UnitName, Unit],
        progress: ResetProgress | None,
        answers: Answers,
    ) -> None:
        self._tree = tree
        self._policy = policy
        self._units = units
        self._progress = progress
        self._answers = answers
        self._choice = VictimSelector(tree, policy, units, progress)
        self._reasons = {process.pid: reason for process in tree if (reason := self._choice.reason_for(process))}
        self._victims: dict[int, Victim] = {}
        self._spared_parents: dict[int, Process] = {}
        self._waiters: dict[int, Waiter] = {}
        self._refusals: list[Failure] = self._choice.refusals()

    def plan(self) -> Plan:
        self._carry_over()
        self._add_jobs(process for process in self._tree if process.pid in self._reasons)
        self._add_containers_and_clients()
        for victim in list(self._victims.values()):
            self._add_what_ends_with(victim)
        self._join_programs_of_supervisord()
        hosts = self._join_ranks()
        job_of_unit = self._units_to_stop()
        self._leave_to_units(job_of_unit)
        return Plan(
            sorted(self._victims.values(), key=lambda victim: victim.process.pid),
            [*job_of_unit, *self._choice.units_between_runs()],
            [parent for pid, parent in self._spared_parents.items() if pid not in self._victims],
            self._refusals,
            [waiter for pid, waiter in self._waiters.items() if pid not in self._victims],
            job_of_unit,
            [(host, self._victims[pid].job) for host, pid in hosts],
        )

    def _carry_over(self) -> None:
        """Keeps earlier victims in the plan, also without their parent or memory, and adds their new children."""
        if not self._progress:
            return
        known, choice = self._progress.victims, self._choice
        runs = {(old.process.session, program_of(old.process)): old for old in known.values() if old.process.minors}
        for process in self._tree:
            before = known.get(process.identity)
            parent = self._tree.parent(process)
            if not before and choice.is_new(process) and parent and parent.ct_pid == 1 and choice.stoppable(process):
                before = runs.get((process.session, program_of(process)))  # its parent forked it and exited
            if not before or process.pid in choice.kept or process.pid in self._victims:
                continue
            self._victims[process.pid] = before._replace(process=process._replace(listed_mib=before.process.listed_mib))
            for child in self._tree.descendants(process, lambda each: choice.is_new(each) and choice.stoppable(each)):
                if child.identity not in known:
                    self._add(child, "started by the job", before.job, before.left_to_systemd)

    def _add_jobs(self, chosen: Iterable[Process]) -> None:
        by_top: dict[int, list[Process]] = defaultdict(list)
        for process in chosen:
            if process.pid not in self._victims and not self._choice.came_back(process):
                by_top[self._choice.top_of(process).pid].append(process)
        for top in self._tree:
            if top.pid in by_top:
                self._add_job(top, by_top[top.pid])

    def _add_job(self, top: Process, chosen: Sequence[Process]) -> None:
        tree, policy = self._tree, self._policy
        members = members_of(tree, top, chosen, self._choice.stoppable)
        job = [process for process in (top, *tree.descendants(top)) if process.pid in members]
        outside = next(filter(policy.holds_others, job), None)
        loading = None if self._choice.unit_goes_whole(top.unit) else bound_for_other_gpus(tree, job, policy)
        if (other := outside or loading) and top.unit not in policy.named_units:
            if any(map(policy.holds_ours, job)):
                does = "also holds" if outside else "may be about to take"
                seen = f"the job of {describe(chosen[0])} {does} GPUs outside gpu_devices (PID {other.ct_pid})"
                self._refusals.append(failure("job_spans_gpus", seen))
            return
        for process in job:
            if self._only_waits_for_bystanders(process, members):
                self._spared_parents[process.pid] = process
            else:
                reason = self._reasons.get(process.pid) or members[process.pid]
                self._add(process, reason, top.identity, self._choice.started_by_systemd_meanwhile(top, job))
        first = tree.parent(top)
        if first and top.pid in self._victims and is_awaited_by_pid_1(tree, top):
            self._refusals += self._choice.refusal_for_pid_1(first, f"waits for {describe(top)}", job)
        self._refuse_broken_pipes(top, members)
        self._note_parents_of(top)

    def _only_waits_for_bystanders(self, script: Process, members: Mapping[int, str]) -> bool:
        """Whether a script may keep running for its other children, since it has no line left to run."""
        if script.pid not in self._answers.waiting_for_all or script.pid in self._reasons:
            return False
        children = self._tree.children(script)
        stays = any(child.pid not in members and child.pid not in self._reasons for child in children)
        return stays and all(map(in_background, children)) and not in_background(script)

    def _refuse_broken_pipes(self, top: Process, members: Mapping[int, str]) -> None:
        """Refuses where a kept process prints to the job, and so would die at its next line."""
        for process in self._tree.descendants(top):
            if process.pid in self._choice.kept and process.ppid in self._victims and process.writes - top.writes:
                read_by_others = {other.reads for other in self._tree if other.pid not in members}
                if process.writes - top.writes - read_by_others:
                    self._refuse_for(top, process)

    def _note_parents_of(self, top: Process) -> None:
        """Records the parents above a job that keep running, and the scripts that wait for such a parent."""
        child = top
        for parent in self._tree.ancestors(top):
            if runs_one_off(parent, child):
                return
            kind = self._choice.kind(parent)
            if child is top or kind in (Kind.SCRIPT, Kind.SUPERVISOR, Kind.PROMPT):
                self._spared_parents[parent.pid] = parent
            if kind in NEVER_PART_OF_A_JOB or kind is Kind.CONSOLE or parent.pid in self._choice.kept:
                return
            only_waits = parent.waits_for_child or len(self._tree.children(parent)) == 1
            if child is not top and (kind is Kind.SCRIPT or (kind is Kind.LAUNCHER and only_waits)):
                if any(other.pid in self._choice.kept for other in ended_along_with(self._tree, parent, self._units)):
                    return
                self._waiters[parent.pid] = Waiter(parent, child)
            child = parent

    def _add_containers_and_clients(self) -> None:
        """Joins a Docker or Podman container and its client into one job, with the scripts above that client."""
        for client_pid, first_pid in self._answers.clients.items():
            client, first = self._tree.find(client_pid), self._tree.find(first_pid)
            if client is None or first is None:
                continue
            if client_pid in self._victims and self._choice.unit_goes_whole(client.unit):
                self._add_one_more(first, f"runs for {client.unit}")
            if first_pid in self._victims:
                self._add_one_more(client, "is attached to the job's container")
            if first_pid in self._victims and client_pid in self._victims:
                self._victims[client_pid] = self._victims[client_pid]._replace(kind=Kind.WRAPPER)
                self._join(client_pid, first_pid)

    def _add_one_more(self, process: Process, reason: str) -> None:
        if process.pid not in self._choice.kept:
            self._reasons.setdefault(process.pid, reason)
            self._add_jobs([process])

    def _add_what_ends_with(self, anchor: Victim) -> None:
        main = anchor.process
        by_systemd = leads_unit(main, self._units)
        for process in ended_along_with(self._tree, main, self._units):
            serves = self._tree.kind(process) in (NEVER_PART_OF_A_JOB if by_systemd else (Kind.LOGIN, Kind.NOTEBOOK))
            if process.pid in self._victims:
                self._join(process.pid, main.pid)
            elif monitors_container(self._tree, process) and all(map(self._is_victim, self._tree.children(process))):
                self._add(process, f"systemd ends it with {main.unit}", self._victims[main.pid].job, True)
            elif serves or process.pid in self._choice.kept or self._choice.is_on_other_gpus(process):
                self._refuse_for(main, process)
            else:
                reason = f"systemd ends it with {main.unit}" if by_systemd else f"ends with PID {main.ct_pid}"
                self._add(process, reason, self._victims[main.pid].job)

    def _join_programs_of_supervisord(self) -> None:
        """Makes one job of all that one supervisord runs, since it cannot be asked to stop one while another saves."""
        first_of: dict[int, int] = {}
        for pid, victim in list(self._victims.items()):
            if daemon := supervisord_of(self._tree, victim.process):
                self._join(pid, first_of.setdefault(daemon.pid, pid))

    def _join_ranks(self) -> list[tuple[Process, int]]:
        """Makes one job of the jobs under one unknown parent, which may kill all of them when one exits, as MPI does.

        Returns each such parent with the PID of one of its children.
        """
        hosts = []
        for parent in self._spared_parents.values():
            ranks = [child.pid for child in self._tree.children(parent) if self._is_victim(child)]
            is_unknown = self._tree.kind(parent) is Kind.OTHER and not self._is_victim(parent)
            if len(ranks) > 1 and is_unknown and parent.pid not in self._choice.kept:
                for pid in ranks[1:]:
                    self._join(pid, ranks[0])
                hosts.append((parent, ranks[0]))
        return hosts

    def _leave_to_units(self, names: Iterable[UnitName]) -> None:
        """Marks the victims in the units that have their own way to stop, unless the operator has chosen one."""
        for name in names:
            inside, unit = self._tree.by_unit.get(name, []), self._units.get(name, Unit())
            runs_the_job = any(process.minors and not process.nested_pid for process in inside)
            if unit.has_own_stop and runs_the_job and not is_ours(name) and not self._policy.signal_is_chosen:
                for process in filter(self._is_victim, inside):
                    self._victims[process.pid] = self._victims[process.pid]._replace(stopped_by_unit=True)

    def _is_victim(self, process: Process) -> bool:
        return process.pid in self._victims

    def _join(self, pid: int, other_pid: int) -> None:
        """Makes one job of the jobs of two victims, so that neither is ended while the other saves."""
        old, new = self._victims[pid].job, self._victims[other_pid].job
        if old != new and not self._victims[pid].left_to_systemd:
            self._victims.update({key: it._replace(job=new) for key, it in self._victims.items() if it.job == old})

    def _units_to_stop(self) -> dict[UnitName, Identity]:
        """Finds the units that hold only victims or run a victim's container, and those that systemd stops too."""
        jobs = {}
        for name, inside in self._tree.by_unit.items():
            if name in self._units and all(map(self._is_victim, inside)):
                jobs[name] = self._victims[min(inside, key=lambda process: process.start).pid].job
        for pid, name in self._answers.wrapping_units.items():
            if pid in self._victims:
                jobs[name] = self._victims[pid].job
        for name, job in list(jobs.items()):
            for bound in stopped_along_with(name, self._units):
                jobs.setdefault(bound, job)
                for process in self._tree.by_unit.get(bound, []):
                    if process.pid in self._choice.kept or self._choice.is_on_other_gpus(process):
                        seen = f"systemd would stop {bound} along with {name}, and so end {describe(process)}"
                        self._refusals.append(failure("shared_unit", seen))
                    else:
                        self._add(process, f"{bound} is bound to {name}", job, left_to_systemd=True)
        return jobs

    def _refuse_for(self, anchor: Process, spared: Process) -> None:
        where = f" in {anchor.unit}" if anchor.unit else ""
        seen = f"stopping the job would end {describe(anchor)}, and with it {describe(spared)}{where}"
        self._refusals.append(failure("shared_unit", seen))

    def _add(self, process: Process, reason: str, job: Identity, left_to_systemd: bool = False) -> None:
        watched = process.nested_pid == 1 or leads_unit(process, self._units) or supervisord_of(self._tree, process)
        kind = self._choice.kind(process)
        kind = Kind.SCRIPT if kind is Kind.PROMPT else kind  # it would sit out the grace, and has nothing to save
        victim = Victim(process, reason, job, kind, bool(watched), left_to_systemd, process.ignores("TERM"))
        if process.unit and process.unit in self._units:
            victim = victim._replace(unit_signal=self._units[process.unit].stop_signal)
            victim = victim._replace(job_signal=self._policy.job_signals.get(process.unit))
        self._victims.setdefault(process.pid, victim)
