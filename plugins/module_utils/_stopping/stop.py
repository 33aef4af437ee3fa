"""Carries out a plan in one container: TERM from the top, KILL after the grace period, until nothing is left."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._core.failure import Failure, failure
from .._core.results.common import ProcessResult
from .._linux.kinds import Kind
from .._linux.process import Identity, Process, UnitName, describe
from .._linux.tree import Tree
from .._target.container import Container
from .._target.signals import send_signal
from .._target.systemd import show_unit, stop_units
from .order import due_for_term, is_program, jobs_at_work
from .plan import Earlier, Plan, Victim
from .restarters import Restarter, as_restarter, find_returns, warning_about
from .survey import Survey

_RESCAN_SECONDS = 0.25  # exits wake the loop at once; this only bounds how long a new process goes unseen
_SCRIPT_EXIT_SECONDS = 0.3
_ROUNDS_BEFORE_GROUPS = 3
_MOST_RECORDS = 500


class Stopper:
    def __init__(self, container: Container, survey: Survey) -> None:
        self._container = container
        self._survey = survey
        self._procfs = container.view.procfs
        self._first_seen = {victim.process.identity for victim in survey.plan.victims}
        self._known: dict[Identity, Victim] = {}
        self._signals: dict[Identity, str] = {}
        self._records: dict[Identity, ProcessResult] = {}
        self._units: set[UnitName] = set()
        self._restarters: dict[Identity, Restarter] = {}
        self._since = survey.since
        self._remaining: list[int] = []
        self._kill_rounds = 0
        self._kill_at = self.deadline = float("inf")
        self.stopped_units: list[UnitName] = []
        self.last_exit: float | None = None
        self._adopt(survey.plan, [each for each in survey.evidence.processes if each.vmid == container.vmid])

    @property
    def acted(self) -> bool:
        return bool(self._known or self.stopped_units)

    def records(self) -> list[ProcessResult]:
        return [
            {**record, "signal": self._signals.get(identity)}
            for identity, record in self._records.items()
            if identity in self._first_seen or identity in self._signals
        ]

    def planned_units(self) -> list[UnitName]:
        return sorted(self._units, key=str)

    def add_stacks(self, stacks: dict[int, str]) -> None:
        for (pid, _start), record in self._records.items():
            if pid in stacks:
                record["stack"] = stacks[pid]

    def stop(self) -> None:
        if self.deadline == float("inf"):
            self._kill_at = time.monotonic() + self._container.settings.reset.grace
            self.deadline = self._kill_at + self._container.settings.reset.timeout
        while True:
            woke = time.monotonic()
            processes = self._container.reader.scan(self._remaining)
            plan = self._survey.planner.plan(processes, self._earlier())
            self._container.outcome.failures += plan.refusals
            if plan.refusals:
                return
            self._adopt(plan, processes)
            self._stop_units(plan.victims, processes)
            if not plan.victims and not self._stop_collapsed_unit():
                self.last_exit = self.last_exit or (woke if self.acted else None)
                return
            if woke >= self.deadline:
                self._container.outcome.failures += [self._survivor(victim.process) for victim in plan.victims[:8]]
                return
            self.last_exit = None
            self._signal(plan.victims, processes)
            until = self._kill_at if woke < self._kill_at else self.deadline
            self._procfs.await_any_exit(self._awaited(plan.victims), min(_RESCAN_SECONDS, until - time.monotonic()))

    def returns(self, processes: Sequence[Process]) -> list[Failure]:
        if not self._restarters:
            return []
        tree = Tree(each for each in processes if each.vmid == self._container.vmid)
        return find_returns(tree, self._restarters.values(), self._known.values(), self._since)

    def advice_on_return(self) -> str | None:
        return next((each.advice for each in self._restarters.values()), None)

    def _earlier(self) -> Earlier:
        return Earlier(self._since, self._known, frozenset(self._units), frozenset(self._restarters))

    def _awaited(self, victims: Sequence[Victim]) -> list[Process]:
        """Those that were signalled first, since only so many can be watched."""
        return sorted((each.process for each in victims), key=lambda each: each.identity not in self._signals)

    def _adopt(self, plan: Plan, processes: Sequence[Process]) -> None:
        for victim in plan.victims:
            identity = victim.process.identity
            if identity not in self._known and len(self._records) < _MOST_RECORDS:
                portrait = self._container.reader.describe_process(victim.process, self._survey.reading)
                self._records[identity] = {**portrait, "reason": victim.reason}
            elif identity not in self._known:
                self._container.outcome.note(f"Only the first {_MOST_RECORDS} processes are listed.")
            self._known.setdefault(identity, victim)
        self._remaining = [victim.process.pid for victim in plan.victims]
        self._units.update(plan.units)
        tree = Tree(processes if plan.spared_parents else ())
        for parent in plan.spared_parents:
            restarter = as_restarter(tree, parent)
            if restarter:
                self._restarters.setdefault(restarter.process.identity, restarter)
                self._container.outcome.note(warning_about(restarter))
        for name, unit in self._survey.planner.units.items():
            if name in plan.units and unit.trigger:
                self._container.outcome.note(
                    f"{unit.trigger} may start {name} again. To prevent that: systemctl stop {unit.trigger}."
                )

    def _signal(self, victims: Sequence[Victim], processes: Sequence[Process]) -> None:
        if time.monotonic() < self._kill_at:
            signal, groups = "TERM", set()
            due = [each for each in due_for_term(victims, self._first_seen) if self._ours_to_term(each.process)]
        else:
            signal, groups = "KILL", self._runaway_groups(victims, processes)
            due = [each for each in victims if self._signals.get(each.process.identity) != "KILL"]
        # Oldest first, so that no parent lives to see its child die and start another.
        chosen = sorted((each.process for each in due), key=lambda each: (each.start, each.pid))
        for process in send_signal(self._container.shell, signal, chosen, groups):
            self._signals[process.identity] = signal
            self._container.outcome.changed = True

    def _ours_to_term(self, process: Process) -> bool:
        """What systemd starts in a unit that is stopping is the unit's own clean-up."""
        cleans_up = (
            process.unit in self.stopped_units and process.identity not in self._first_seen and not process.minors
        )
        return process.identity not in self._signals and not cleans_up

    def _runaway_groups(self, victims: Sequence[Victim], processes: Sequence[Process]) -> set[int]:
        """A job that forks faster than we scan is caught by its process group, if that holds nothing but victims."""
        if all(victim.process.identity in self._signals for victim in victims) and self._kill_rounds:
            return set()
        self._kill_rounds += 1
        if self._kill_rounds <= _ROUNDS_BEFORE_GROUPS:
            return set()
        doomed = {victim.process.pid for victim in victims}
        groups = {each.ct_group for each in processes if each.pid in doomed}
        groups -= {each.ct_group for each in processes if each.pid not in doomed}
        self._container.outcome.changed |= bool(groups - {0})
        return groups

    def _stop_units(self, victims: Sequence[Victim], processes: Sequence[Process]) -> None:
        """systemd sends TERM to all of a unit at once, so it waits until the job has had its own turn."""
        at_work = jobs_at_work(victims, self._first_seen) if time.monotonic() < self._kill_at else set()
        due = []
        for name in self._units - set(self.stopped_units):
            main_pid = self._survey.planner.units[name].main_pid
            main_lives = not main_pid or any(each.ct_pid == main_pid for each in processes)
            if not (main_lives and any(each.job in at_work and each.process.unit == name for each in victims)):
                due.append(name)
        self.stopped_units += due
        self._container.outcome.changed |= bool(due)
        stop_units(self._container.shell, due)

    def _stop_collapsed_unit(self) -> bool:
        """A unit's script that was spared for its other children may end with the job. systemd would restart it all."""
        for identity, restarter in list(self._restarters.items()):
            script, name = restarter.process, restarter.process.unit
            unit = self._survey.planner.units.get(name) if name else None
            if not (
                name
                and unit
                and unit.restarts
                and unit.main_pid == script.ct_pid
                and restarter.kind is not Kind.SUPERVISOR
            ):
                continue
            self._procfs.await_any_exit([script], _SCRIPT_EXIT_SECONDS)
            if self._procfs.stat(script.pid) is None and show_unit(self._container.shell, name).active:
                del self._restarters[identity]
                self._units.add(name)
                self._container.outcome.note(f"{name} ended with the job, so it was stopped to prevent a restart.")
                return True
        return False

    def _survivor(self, process: Process) -> Failure:
        if self._signals.get(process.identity) != "KILL":
            return failure("respawned", f"the job keeps starting new processes, such as {describe(process)}")
        state, channel = self._procfs.waiting_on(process)
        seen = f"{describe(process)} survived KILL in state {state}, waiting in {channel or 'an unknown place'}"
        return failure("unkillable", seen)

    def note_kills(self) -> None:
        killed = [key for key, signal in self._signals.items() if signal == "KILL" and is_program(self._known[key])]
        if killed:
            why = f"still ran after {self._container.settings.reset.grace:g} s of grace"
            self._container.outcome.note(
                f"KILL was needed for {len(killed)} that {why}: a checkpoint may be incomplete."
            )
