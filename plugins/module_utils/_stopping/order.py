"""The order of a stop. docs/internals.md has the numbered rules and the terms."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from .._core.settings import ResetSettings
from .._linux.kinds import Kind
from .._linux.links import Links
from .._linux.process import SUSPENDED, Identity, Process
from .job import Job, jobs_of
from .victims import Victim
from .waking import Waker

_MOMENT_SECONDS = 1.0  # for a helper to clean up after a job that could not
_MARGIN_SECONDS = 2.0


class Moves(NamedTuple):
    """What to do now, in this order."""

    suspend: list[Process]
    pause: list[Process]
    saving: set[Identity]  # the jobs whose units and owners must still wait
    signals: dict[str, list[Process]]
    resume: list[Process]


class Order:
    """Decides the moves from scan to scan. The caller adds each signal that was delivered to `sent`."""

    def __init__(self, settings: ResetSettings, links: Links) -> None:
        self._settings = settings
        self._links = links
        self._waker = Waker(links)
        self._half = settings.grace / 2
        self._late = max(self._half, settings.grace - _MARGIN_SECONDS)
        self._moment = min(_MOMENT_SECONDS, settings.timeout / 8)
        # These hold jobs.
        self._jobs: set[Identity] = set()
        self._shares_memory: set[Identity] = set()
        self._had_workers: set[Identity] = set()
        self._busy_at: dict[Identity, float] = {}  # the last time that the job had more than helpers
        self._second_turn: dict[Identity, float] = {}  # the end of the time that a leader's workers get after the grace
        self._killed: set[Identity] = set()
        self._kill_at: dict[Identity, float] = {}
        # These hold processes.
        self._first_seen: set[Identity] = set()  # those from before the first signal
        self._named: set[Identity] = set()  # by gpu_reset_signal_to
        self._below_named: set[Identity] = set()
        self._readers: set[Identity] = set()
        self._went_on: set[Identity] = set()  # woken parents that have started another process
        self.sent: dict[Identity, str] = {}
        self.has_begun = False  # set once the job has been asked to stop, by a signal or through its owner

    def inherit(self, sent: Mapping[Identity, str]) -> None:
        """Takes over the signals of a reset that was cut off, so that no process gets one twice."""
        self.sent.update(sent)

    @property
    def last_kill_at(self) -> float:
        """When the last job gets KILL, or got it, as things stand."""
        return max([self._settings.grace, *self._kill_at.values()])

    def moves(
        self,
        victims: Sequence[Victim],
        elapsed: float,
        hosts: Sequence[tuple[Process, Identity]] = (),
        saving_until: Mapping[Identity, float] = MappingProxyType({}),
    ) -> Moves:
        """Decides what to do that many seconds after the first signal.

        `hosts` are spared parents of ranks, with their job. `saving_until` says how long each job counts as saving.
        """
        grace = self._settings.grace
        moves = Moves([], [], set(), defaultdict(list), [])
        jobs = {job.key: job for job in jobs_of(victims, self._settings)}
        for job in jobs.values():
            self._remember(job)
            parents, programs = self._divide(job)
            # A save moves the end of the job's grace, and with it all that is due shortly before that end.
            own_time = elapsed - (self._end_of_grace(job, programs, elapsed, saving_until.get(job.key, 0)) - grace)
            if elapsed < self._kill_at[job.key]:
                self._suspend_or_wake(moves, job, parents, own_time)
                self._signal_programs(moves, job, programs, own_time)
                self._end_parents_when_done(moves, job)
            else:
                moves.suspend.extend(parents)
                # Or a leader would go on to its next stage, if its workers die a moment before it does.
                moves.pause.extend(program for program in programs if job.workers_below[program.pid])
                self._kill(moves, job, own_time)
        for host, key in hosts:
            workers = jobs[key].workers if key in moves.saving else []
            (moves.pause if workers and not self._waker.is_needed(host, workers) else moves.resume).append(host)
        for victim in victims:
            if victim.left_to_systemd and elapsed >= self._kill_at.get(victim.job, grace) + 2 * self._moment:
                self._send(moves, "KILL", victim.process)
        return moves

    def _end_of_grace(self, job: Job, programs: Sequence[Process], elapsed: float, saving_until: float) -> float:
        """Rule 6: says when a job gets KILL. Once that time has come, it moves no more."""
        key = job.key
        if key not in self._killed:
            end = max(self._settings.grace, saving_until, self._second_turn.get(key, 0)) if self._settings.grace else 0
            unasked = (self._unasked_workers(job, leader) for leader in programs if leader.identity in self.sent)
            if 0 < end <= elapsed and key not in self._second_turn and any(unasked):
                end = self._second_turn[key] = elapsed + self._half
            self._kill_at[key] = end
            if elapsed >= end:
                self._killed.add(key)
        return self._kill_at[key]

    def _remember(self, job: Job) -> None:
        """Notes what no longer shows once the workers have exited."""
        if not self.has_begun or job.key not in self._jobs:
            self._jobs.add(job.key)
            self._first_seen.update(process.identity for process in job.tree)
            for named in job.named():
                self._named.add(named.identity)
                self._below_named.update(process.identity for process in job.tree.descendants(named))
            self._readers.update(process.identity for process in job.readers(self._links))
            self._waker.learn(job)
            if any(process.shared_memory for process in job.tree):
                self._shares_memory.add(job.key)
        if any(process.minors for process in job.tree):
            self._had_workers.add(job.key)

    def _send(self, moves: Moves, signal: str, process: Process) -> None:
        if self.sent.get(process.identity) not in (signal, "KILL"):
            moves.signals[signal].append(process)

    def _divide(self, job: Job) -> tuple[list[Process], list[Process]]:
        """Rule 1: walks down from the top, and finds the parents and the programs. Only programs get the signal."""
        parents, programs = [], []
        above_named = {up.pid for each in job.tree if each.identity in self._named for up in job.tree.ancestors(each)}
        pending = [process for process in job.tree if not job.tree.parent(process)]
        while pending:
            process = pending.pop()
            if process.identity in self._named or process.identity in self._readers:
                programs.append(process)
            elif process.pid in job.tracers or not (job.is_program(process) or job.is_script(process)):
                pending += job.tree.children(process)
            elif process.pid in above_named or self._is_parent(job, process):
                parents.append(process)
                pending += job.tree.children(process)
            else:
                programs.append(process)
                below = job.tree.descendants(process)
                parents += [script for script in below if job.is_script(script) and job.workers_below[script.pid]]
        return parents, programs

    def _is_parent(self, job: Job, process: Process) -> bool:
        """Whether the signal belongs to what runs below this process, and not to the process itself."""
        if job.is_script(process) or process.frozen_as == SUSPENDED or process.identity in self._waker.woken:
            return True
        if process.identity in self.sent or job.victims[process.pid].stopped_by_unit:
            return False
        if job.workers_below[process.pid]:
            return not job.leads(process, self._links)
        if job.workers or job.listens(process):
            return False
        below = [child for child in job.tree.descendants(process) if not child.forked_without_exec]
        return any(job.listens(child) and job.is_program(child) for child in below)  # a job that holds no GPU yet

    def _suspend_or_wake(self, moves: Moves, job: Job, parents: Sequence[Process], elapsed: float) -> None:
        """Rules 2 and 3: suspends the parents, except those that the workers need."""
        for parent in parents:
            key = parent.identity
            if any(child.identity not in self._first_seen for child in job.tree.children(parent)):
                self._went_on.add(key)
            was_leader = key in self.sent and key not in self._waker.woken
            if not job.is_program(parent) or was_leader or key in self._went_on:
                moves.suspend.append(parent)
                continue
            workers = [worker for worker in job.workers_below[parent.pid] if worker.identity in self._first_seen]
            is_needed = self._waker.is_needed(parent, workers)
            are_slow = elapsed >= self._half and all(worker.identity in self.sent for worker in workers)
            if job.listens(parent) and key not in self.sent and self._waker.wake_for_signal(parent, workers, are_slow):
                self._send(moves, job.signal_for(parent), parent)
                is_needed = True
            (moves.resume if is_needed else moves.suspend).append(parent)

    def _signal_programs(self, moves: Moves, job: Job, programs: Sequence[Process], elapsed: float) -> None:
        """Rules 1 and 4: signals the programs that can save, and the rest of the job once those have exited."""
        if job.workers:
            self._busy_at[job.key] = elapsed
        busy_at = self._busy_at.get(job.key, -self._moment)
        cleaning_up = job.key in self._shares_memory and elapsed < busy_at + self._moment
        parent_is_awake = any(process in moves.resume for process in job.tree)
        on_gpu = list(filter(job.is_on_gpu, programs))
        savers = [program for program in on_gpu if job.listens(program) or program.identity in self.sent]
        for program in programs:
            key = program.identity
            was_relayed_to = key in self._below_named and bool(program.listed_mib)
            if key in self.sent:
                self._signal_workers_of(moves, job, program, elapsed)
            elif job.victims[program.pid].stopped_by_unit and program in on_gpu:
                continue
            elif key in self._named:
                self._send(moves, job.signal_for(program), program)
            elif key in self._readers or was_relayed_to or (savers and program in on_gpu and program not in savers):
                # Without a handler, TERM would only cut a save short. A script would go on after its child's TERM.
                if elapsed >= self._late and (program.handles("TERM") or job.is_script(program)):
                    self._send(moves, "TERM", program)
            elif program in on_gpu or job.key not in self._had_workers:
                self._send(moves, job.signal_for(program), program)
            elif not (job.workers or cleaning_up or parent_is_awake):
                self._send(moves, "TERM", program)

    def _signal_workers_of(self, moves: Moves, job: Job, leader: Process, elapsed: float) -> None:
        """Rule 4: gives the workers their own signal, if their leader has not ended them in time.

        A pool's workers have the whole grace for their tasks. Ranks that train beside their leader have half of it.
        """
        if job.key in self._second_turn or (leader.listed_mib and elapsed >= self._half):
            for worker in self._unasked_workers(job, leader):
                self._send(moves, job.signal_for(worker), worker)

    def _unasked_workers(self, job: Job, leader: Process) -> list[Process]:
        workers = [] if leader.identity in self._named else job.workers_below[leader.pid]
        return [worker for worker in workers if job.listens(worker) and worker.identity not in self.sent]

    def _end_parents_when_done(self, moves: Moves, job: Job) -> None:
        """Rule 5: ends the suspended parents and the plumbing, once nothing could still be saving."""
        readers = [process for process in job.tree if process.identity in self._readers]
        working = any(
            each in moves.resume or self._may_be_saving(job, each) for each in job.tree if each not in readers
        )
        saving = working or bool(readers)
        if saving:
            moves.saving.add(job.key)
        for process in job.tree:
            if process in moves.resume:
                continue
            victim = job.victims[process.pid]
            if process.frozen_as == SUSPENDED:
                blocks_a_program = not job.workers_below[process.pid] and self._has_waiting_ancestor(job, process)
                # The exit of a watched parent would make its owner end the reader.
                blocks_a_reader = not working and any(self._holds_input_of(process, reader) for reader in readers)
                if not saving or blocks_a_program or (blocks_a_reader and not victim.watched):
                    self._end_suspended(moves, process)
            elif victim.kind is Kind.WRAPPER and victim.watched and saving and process.pid not in job.tracers:
                moves.pause.append(process)  # or its owner would restart the job as soon as the program has saved
            elif process.frozen_as and not saving:
                moves.resume.append(process)
            elif not (saving or job.is_program(process) or job.is_script(process) or job.tree.children(process)):
                self._send(moves, "TERM", process)  # a wrapper exits by itself after its child

    def _may_be_saving(self, job: Job, process: Process) -> bool:
        if process.identity not in self._first_seen or process.frozen_as == SUSPENDED:
            return False
        if not job.is_program(process):
            return process.identity in self._named
        # Python's resource tracker ignores TERM, and exits only after the suspended parent that started it.
        return bool(process.minors) or not job.victims[process.pid].ignored_term or job.key not in self._had_workers

    def _has_waiting_ancestor(self, job: Job, process: Process) -> bool:
        """Whether a program above the process was signalled or woken, and so may be waiting for it to exit."""
        return any(
            not parent.frozen_as and (parent.identity in self.sent or parent.identity in self._waker.woken)
            for parent in job.tree.ancestors(process)
        )

    def _holds_input_of(self, parent: Process, reader: Process) -> bool:
        """Whether a parent has a pipe open that the reader may be reading to its end."""
        return bool({reader.reads, *self._links.channels(reader)} & {*parent.writes, *self._links.channels(parent)})

    def _end_suspended(self, moves: Moves, process: Process) -> None:
        """Ends a process without letting it run: with TERM if it has no handler for that, and otherwise with KILL."""
        dies_of_term = not (process.handles("TERM") or process.ignores("TERM") or process.nested_pid == 1)
        self._send(moves, "TERM" if dies_of_term else "KILL", process)

    def _kill(self, moves: Moves, job: Job, elapsed: float) -> None:
        """Rule 6: kills the job. Its helpers get a moment to clean up after it, and another to exit on TERM."""
        helpers = [process for process in job.tree if self._is_helper(job, process)]
        if len(helpers) < len(job.victims) and elapsed < self._settings.grace + self._settings.timeout / 2:
            self._busy_at[job.key] = elapsed
        alone_for = elapsed - self._busy_at.get(job.key, 0)
        for process in job.tree:
            if process not in helpers or alone_for >= 2 * self._moment:
                self._send(moves, "KILL", process)
            elif alone_for >= self._moment and process.identity not in self.sent:
                self._send(moves, "TERM", process)

    def _is_helper(self, job: Job, process: Process) -> bool:
        if job.is_on_gpu(process) or process.forked_without_exec or process.frozen_as:
            return False
        had_its_turn = process.identity in self.sent and not job.victims[process.pid].ignored_term
        first_seen = process.identity in self._first_seen
        return job.is_program(process) and first_seen and not had_its_turn and job.key in self._had_workers
