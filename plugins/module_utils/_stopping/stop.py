"""Carries out a plan in one container, scan after scan, until nothing of it is left."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._core.progress import show_progress
from .._core.text import byte_size, some_of
from .._linux.kinds import Kind, kind_of
from .._linux.links import Links
from .._linux.process import PAUSED, Identity, Process, UnitName, describe
from .._linux.procfs import ticks_now
from .._linux.tree import Tree
from .._linux.writes import read_writes
from .._target.container import Container
from .._target.signals import send_signal
from .._target.systemd import show_unit, stop_units
from .anchors import leads_unit
from .asked import remember_asked, still_saving
from .clock import Clock
from .handover import Handover
from .job import is_program
from .ledger import Ledger
from .order import Moves, Order
from .saves import Saves
from .sequels import Sequels
from .survey import Survey
from .suspend import LONGEST_SAVE_SECONDS, Freezer
from .victims import Victim

_RESCAN_SECONDS = 0.25  # exits wake the loop at once; this only bounds how long a new process goes unseen
_FOLLOW_SECONDS = 0.3  # for a spared parent to end after its child, if it is going to
_FOLLOW_BUSY_SECONDS = 2
_ROUNDS_BEFORE_GROUPS = 3
_MOST_SURVIVORS = 8
_PROGRESS_SECONDS = 5.0


class Stopper:
    """Stops what a survey found. Its ledger says what that is, also before anything is done."""

    def __init__(self, container: Container, survey: Survey) -> None:
        self._container = container
        self._planner = survey.planner
        self._procfs = container.view.procfs
        self._order = Order(container.settings.reset, Links(self._procfs))
        self._waiters = list(survey.plan.waiters)
        self._remaining = survey.doomed
        self._kill_rounds = 0
        self._before_first_signal: Callable[[], None] | None = None
        self._next_progress = _PROGRESS_SECONDS
        self._clock = Clock(container.cgroup)
        self._woke = float("inf")
        self._woke_ticks = 0
        self.last_exit: float | None = None
        self.ledger = Ledger(container, survey, self._order.sent)
        self._handover = Handover(container, survey.planner.owners, self._order.sent)
        self._saves = Saves(container.settings.reset, self._order.sent)
        self._sequels = Sequels(container)
        self.left_running = False

    @property
    def deadline(self) -> float:
        """When the wait after the last KILL ends, by the monotonic clock."""
        return self._clock.began + self._order.last_kill_at + self._container.settings.reset.timeout

    def stop(self, before_first_signal: Callable[[], None] | None = None) -> None:
        """Stops the plan's jobs. It may be called again for a holder that slipped between two scans.

        `before_first_signal` is called once nothing can keep the stop from happening any more.
        """
        settings, asked = self._container.settings.reset, {}
        self._before_first_signal = before_first_signal
        if not self._order.has_begun:
            self._clock.restart()
            asked = {key: signal for key, signal in still_saving(self._container).items() if key in self.ledger.victims}
            self._order.inherit(asked)
        with closing(Freezer(self._container, self._clock.began + settings.grace)) as freezer, self._clock.watching():
            processes = self._scan()
            paused = [process for process in processes if process.frozen_as == PAUSED]
            freezer.resume([] if asked else paused)  # they were paused for the sake of a save that still goes on
            freezer.wait_for(process for process in processes if process.identity in asked and not process.frozen_as)
            try:
                while self._one_round(freezer, processes):
                    self._wait_while_frozen()
                    processes = self._scan()
            except GpuOpsError as error:
                if error.failure.code == "container_frozen" and self._order.sent:
                    self._leave_running(freezer)
                raise
            finally:
                with suppress(GpuOpsError):  # systemd also reads the settings again at its next reload
                    self._sequels.release_units()
            freezer.resume(paused if asked and not self.left_running else [])
        still_saving(self._container)  # removes this stop's file

    def _wait_while_frozen(self) -> None:
        """Waits while a backup has the container frozen, for gpu_reset_timeout in all."""
        container = self._container
        while container.cgroup.frozen():
            if self._clock.frozen_seconds > container.settings.reset.timeout:
                raise GpuOpsError("container_frozen", f"container {container.vmid} was frozen during the stop")
            time.sleep(_RESCAN_SECONDS)
            self._show_progress("waiting for the container to thaw")

    def _leave_running(self, freezer: Freezer) -> None:
        """Ends the stop without KILL. The frozen parents stay as they are until the programs have exited."""
        self.left_running = True
        freezer.wait_for(each for each in self._remaining if each.minors and not each.frozen_as)
        freezer.wait_until(time.monotonic() + LONGEST_SAVE_SECONDS)
        remember_asked(self._container, self._order.sent, time.monotonic() + LONGEST_SAVE_SECONDS)

    def _scan(self) -> list[Process]:
        self._woke, self._woke_ticks = time.monotonic(), ticks_now()
        return self._container.reader.scan(process.pid for process in self._remaining)

    def _one_round(self, freezer: Freezer, processes: Sequence[Process]) -> bool:
        """Does what is due for these processes, and waits for a change. Returns whether another round is needed."""
        outcome, settings = self._container.outcome, self._container.settings.reset
        plan = self._planner.plan(processes, self.ledger.progress())
        outcome.failures += plan.refusals
        if plan.refusals:
            return False
        self.ledger.add(plan, processes)
        self._remaining = [victim.process for victim in plan.victims]
        elapsed = self._clock.elapsed() if self._order.has_begun else 0.0
        saving = self._look_at_saves(plan.victims, elapsed)
        if saving and elapsed >= settings.grace + settings.timeout:
            self._give_up(freezer, plan.victims, saving, elapsed)
            return False
        if any(process.minors for process in self._remaining):
            self.ledger.last_seen = self._woke_ticks
        hosts = [(each, self.ledger.hosts[each.identity]) for each in processes if each.identity in self.ledger.hosts]
        moves = self._order.moves(plan.victims, elapsed, hosts, self._saves.busy_until())
        if plan.victims and self._order.has_begun and self._woke >= self.deadline:
            outcome.failures += self._survivors()
            return False
        self._spare_open_saves(moves)
        grace = self._order.last_kill_at
        freezer.wait_until(self._clock.began + settings.grace + settings.timeout)
        freezer.pause([*moves.pause, *(waiter.script for waiter in self._waiters)])
        self.ledger.suspended.difference_update(process.identity for process in moves.resume)
        self.ledger.suspended.update(process.identity for process in moves.suspend)
        if freezer.suspend(moves.suspend) and self._clock.elapsed() < grace:
            outcome.changed = True
            return True  # a script may have gone on to its next command since the scan
        handed_over = self._act(freezer, plan.victims, moves, processes)
        if not plan.victims:
            # An owner may have begun a new run before it was told, and stops only that run's main process.
            if handed_over or self._follow_spared_parents(freezer):
                return True
            self.last_exit = self.last_exit or (self._woke if self.ledger.acted else None)
            return False
        self.last_exit = None
        if elapsed >= grace:
            self._add_waiters_of_ended_parents()
        self._show_progress(self._what_is_awaited(plan.victims, saving, grace - elapsed))
        until = self._clock.began + grace if elapsed < grace else self.deadline
        # Those that were signalled come first, since only so many can be watched.
        awaited = sorted(self._remaining, key=lambda process: process.identity not in self._order.sent)
        self._procfs.await_any_exit(awaited, min(_RESCAN_SECONDS, until - time.monotonic()))
        return True

    def _act(self, freezer: Freezer, victims: Sequence[Victim], moves: Moves, processes: Sequence[Process]) -> bool:
        """Sends what is due to prompts, units, owners and processes. Returns whether an owner has finished its part."""
        by_units = [victim.process for victim in victims if victim.stopped_by_unit and victim.process.minors]
        is_first, sent_before = not self._order.has_begun, len(self._order.sent)
        if is_first:
            staged = [name for name in self.ledger.units if self._planner.show(name).has_stages]
            self._sequels.hold_units(staged, {process.unit for process in by_units if process.unit})
        if self._before_first_signal:
            self._before_first_signal()
            self._before_first_signal = None
        self._order.has_begun = True
        self._sequels.interrupt_prompts(self._remaining, processes)
        freezer.wait_for(process for process in by_units if process.unit not in self.ledger.stopped_units)
        self._stop_units(moves, processes, {process.unit for process in by_units})
        self._note_cut_off(moves)
        handed_over = self._handover.tell(self.ledger.workloads(), freezer, moves)
        self._signal(freezer, victims, moves, processes)
        self._continue_stopped(processes)
        if is_first:
            self._clock.restart()  # the grace begins once the job has its signal
        if len(self._order.sent) > sent_before or self._saves.busy_until():
            remember_asked(self._container, self._order.sent, self._clock.began + self._order.last_kill_at)
        freezer.resume(moves.resume)
        return handed_over

    def _look_at_saves(self, victims: Sequence[Victim], elapsed: float) -> set[Identity]:
        """Looks at what the programs write, and returns the jobs that are saving."""
        sent = self._order.sent
        programs = [each for each in victims if is_program(each) and sent.get(each.process.identity) != "KILL"]
        with_files = [each.process for each in programs if self._saves.being_saved(each.process)]
        in_kernel = [process.identity for process in with_files if self._procfs.waiting_on(process)[0] == "D"]
        seen = [(each, writes) for each in programs if (writes := read_writes(each.process.pid))]
        self._saves.look(seen, elapsed, in_kernel)
        jobs = {each.job for each in programs}
        return {job for job, until in self._saves.busy_until().items() if elapsed < until and job in jobs}

    def _spare_open_saves(self, moves: Moves) -> None:
        """Holds a signal back from a program that would die of it in the middle of a regular checkpoint."""
        for signal, due in moves.signals.items():
            if signal != "KILL":
                due[:] = [
                    each for each in due if each.handles(signal) or each.frozen_as or not self._saves.being_saved(each)
                ]

    def _note_cut_off(self, moves: Moves) -> None:
        for process in moves.signals["KILL"]:
            self.ledger.cut_off += self._saves.unfinished(process)
        for process in moves.signals["TERM"]:
            if process.frozen_as and not process.handles("TERM"):
                self.ledger.cut_off += self._saves.being_saved(process)

    def _what_is_saved(self, victims: Sequence[Victim], saving: Collection[Identity]) -> str:
        files = [path for each in victims if each.job in saving for path in self._saves.being_saved(each.process)]
        return f"{some_of(list(dict.fromkeys(files))) or 'its files'} ({byte_size(self._saves.amount(saving))} so far)"

    def _give_up(
        self, freezer: Freezer, victims: Sequence[Victim], saving: Collection[Identity], elapsed: float
    ) -> None:
        """Fails the stop, and leaves the jobs that still save running."""
        first = next(
            each.process for each in victims if each.job in saving and is_program(each) and not each.process.frozen_as
        )
        what = self._what_is_saved(victims, saving)
        seen = f"after {elapsed:.0f} s, the job of {describe(first)} is still saving {what}"
        advice = (
            "It was left running, and nothing was started. Run again once it has ended, and raise gpu_reset_timeout "
            "for next time. To kill it and lose that save, set gpu_reset_grace=0."
        )
        self._container.outcome.failures.append(
            failure("still_saving", seen, advice, [next_step("reset", gpu_reset_grace="0")])
        )
        self._leave_running(freezer)
        waiting = [name for name in self.ledger.units if name not in self.ledger.stopped_units]
        self._sequels.leave_units(name for name in waiting if self._planner.show(name).restarts)

    def _what_is_awaited(self, victims: Sequence[Victim], saving: Collection[Identity], left: float) -> str:
        if saving:
            return f"waiting while the job saves {self._what_is_saved(victims, saving)}"
        count = sum(is_program(victim) and not victim.process.frozen_as for victim in victims)
        time_left = f"{left:.0f} s of grace left" if left > 0 else "after KILL"
        return f"waiting for {count} of the job's processes to end, {time_left}"

    def _show_progress(self, text: str) -> None:
        waited = self._clock.elapsed() + self._clock.frozen_seconds
        if waited >= self._next_progress:
            self._next_progress = waited + _PROGRESS_SECONDS
            show_progress(self._container.vmid, text)

    def _stop_units(self, moves: Moves, processes: Sequence[Process], first: Collection[UnitName | None]) -> None:
        """Stops the units in `first`, and those whose job has saved: systemd sends TERM to all of a unit at once."""
        due = []
        for name, job in self.ledger.units.items():
            main_pid = self._planner.units[name].main_pid
            has_main = not main_pid or any(process.ct_pid == main_pid for process in processes)
            if name not in self.ledger.stopped_units and (name in first or not (has_main and job in moves.saving)):
                due.append(name)
        self.ledger.stopped_units += due
        self._container.outcome.changed |= bool(due)
        stop_units(self._container.shell, due)

    def _signal(self, freezer: Freezer, victims: Sequence[Victim], moves: Moves, processes: Sequence[Process]) -> None:
        shell = self._container.shell
        for signal, due in moves.signals.items():
            if signal != "KILL":
                freezer.wait_for(process for process in due if process.identity not in self.ledger.suspended)
            groups = self._runaway_groups(victims, processes) if signal == "KILL" and due else set()
            # Oldest first, so that no parent lives to see its child die and start another.
            for process in send_signal(shell, signal, sorted(due, key=lambda each: (each.start, each.pid)), groups):
                self._order.sent[process.identity] = signal
                self._container.outcome.changed = True

    def _continue_stopped(self, processes: Sequence[Process]) -> None:
        """Undoes Ctrl-Z for the victims, and for those above them in their process group, which may end with them."""
        stopped = {process.pid: process for process in self._remaining if process.state == "T"}
        if stopped:
            tree = Tree(processes)
            for victim in list(stopped.values()):
                same_group = (above for above in tree.ancestors(victim) if above.group == victim.group)
                stopped.update({above.pid: above for above in same_group if above.state == "T"})
            send_signal(self._container.shell, "CONT", list(stopped.values()))

    def _runaway_groups(self, victims: Sequence[Victim], processes: Sequence[Process]) -> set[int]:
        """Finds process groups of nothing but victims, to catch a job that forks faster than we scan."""
        self._kill_rounds += 1
        if self._kill_rounds <= _ROUNDS_BEFORE_GROUPS:
            return set()
        doomed = {victim.process.pid for victim in victims}
        groups = {process.ct_group for process in processes if process.pid in doomed}
        groups -= {process.ct_group for process in processes if process.pid not in doomed}
        self._container.outcome.changed |= bool(groups - {0})
        return groups

    def _add_waiters_of_ended_parents(self) -> None:
        """Makes victims of the scripts whose child has ended. Waiting for all victims would fail if one survives."""
        for waiter in [waiter for waiter in self._waiters if not self._procfs.is_running(waiter.child)]:
            self._waiters.remove(waiter)
            self.ledger.add_waiter(waiter)

    def _follow_spared_parents(self, freezer: Freezer) -> bool:
        """Sees whether spared parents end with the job. Returns whether that leaves a script or a unit to stop."""
        while self._waiters:
            waiter = self._waiters.pop(0)
            if self._ends_with_job(waiter.child):
                self.ledger.add_waiter(waiter)
                return True
            freezer.resume([waiter.script])
        for identity, restarter in list(self.ledger.restarters.items()):
            parent, name = restarter.process, restarter.process.unit
            if name and self._restarts_with(name, parent) and self._ends_with_job(parent):
                del self.ledger.restarters[identity]
                if show_unit(self._container.shell, name).active:
                    self.ledger.add_collapsed_unit(name)
                    return True
        return False

    def _restarts_with(self, name: UnitName, parent: Process) -> bool:
        units = self._planner.units
        return leads_unit(parent, units) and units[name].restarts and kind_of(parent) is not Kind.SUPERVISOR

    def _ends_with_job(self, process: Process) -> bool:
        """Waits a moment, and longer while the process is busy, to see whether it ends."""
        until = time.monotonic() + _FOLLOW_BUSY_SECONDS
        while True:
            self._procfs.await_any_exit([process], _FOLLOW_SECONDS)
            stat = self._procfs.stat(process.pid)
            if stat is None or stat.start != process.start:
                return True
            if stat.state not in ("R", "D", "Z") or time.monotonic() >= until:
                return False

    def _survivors(self) -> list[Failure]:
        killed = [process for process in self._remaining if self._order.sent.get(process.identity) == "KILL"]
        if not killed:
            return [
                failure("respawned", f"the job keeps starting new processes, such as {describe(self._remaining[0])}")
            ]
        failures = []
        for process in killed[:_MOST_SURVIVORS]:
            seen = f"{describe(process)} survived KILL in state {self._procfs.waiting_on(process)[0]}"
            failures.append(failure("unkillable", seen))
        return failures
