"""Who is suspended and who is signalled when. The numbers are those of the rules in docs/resetting.md. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._core.variables.reset import ResetSettings
from .._linux.inbox import Mail
from .._linux.kinds import Kind
from .._linux.process import SUSPENDED, Identity, Process
from .job import Job, is_program, jobs_of
from .victims import Victim

_MOMENT_SECONDS = 1.0  # for a helper to clean up after a job that could not
_MARGIN_SECONDS = 2.0


class Links(NamedTuple):
    """Asks the system about a parent and its workers."""

    connected: Callable[[Process, Sequence[Process]], bool]  # whether they share a TCP connection
    mail: Callable[[Process, Sequence[Process]], Mail | None]  # how they have sent it something that it has not read


class Moves(NamedTuple):
    """What to do now, in this order."""

    suspend: list[Process]
    pause: list[Process]
    saving: set[Identity]  # the jobs whose units and owners must still wait
    signals: dict[str, list[Process]]
    resume: list[Process]


class Order:
    """Decides the moves from scan to scan. `sent` must be told each signal that arrived."""

    def __init__(self, settings: ResetSettings, links: Links) -> None:
        self._settings = settings
        self._links = links
        self._late = max(settings.grace / 2, settings.grace - _MARGIN_SECONDS)
        self._moment = min(_MOMENT_SECONDS, settings.timeout / 8)
        self._first_seen: set[Identity] = set()  # the processes from before the first signal
        self._jobs: set[Identity] = set()
        self._shares_memory: set[Identity] = set()  # jobs
        self._had_workers: set[Identity] = set()  # jobs
        self._busy_at: dict[Identity, float] = {}  # by job, when last a process of it was seen that helpers outwait
        self._named: set[Identity] = set()
        self._readers: set[Identity] = set()
        self._collectors: set[Identity] = set()
        self._serving: dict[Identity, set[Identity]] = {}  # parents that were woken, and their workers at that time
        self.sent: dict[Identity, str] = {}
        self.has_begun = False  # set once the job has been asked to stop, by a signal or through its owner

    def inherit(self, sent: Mapping[Identity, str]) -> None:
        """Takes over the signals of a reset that was cut off, so that no process gets one twice."""
        self.sent.update(sent)

    def moves(self, victims: Sequence[Victim], elapsed: float, hosts: Sequence[tuple[Process, Identity]] = ()) -> Moves:
        """Decides what to do that many seconds into the grace. `hosts` are spared parents of ranks, with their job."""
        moves = Moves([], [], set(), defaultdict(list), [])
        jobs = {job.key: job for job in jobs_of(victims, self._settings)}
        for job in jobs.values():
            self._remember(job)
            parents, programs = self._divide(job)
            if elapsed < self._settings.grace:
                self._hold(moves, job, parents)
                self._ask(moves, job, programs, elapsed)
                self._end_parents_when_done(moves, job)
            else:
                moves.suspend.extend(parents)
                self._kill(moves, job, elapsed)
        for host, key in hosts:
            workers = jobs[key].workers if key in moves.saving else []
            (moves.pause if workers and not self._is_needed(host, workers, True) else moves.resume).append(host)
        for victim in victims:
            if victim.left_to_systemd and elapsed >= self._settings.grace + 2 * self._moment:
                self._send(moves, "KILL", victim.process)
        return moves

    def _remember(self, job: Job) -> None:
        """Notes what will no longer show once the workers have gone."""
        if not self.has_begun or job.key not in self._jobs:
            self._jobs.add(job.key)
            self._first_seen.update(process.identity for process in job.tree)
            self._named.update(process.identity for process in job.named())
            self._readers.update(process.identity for process in job.readers())
            if any(process.shared_memory for process in job.tree):
                self._shares_memory.add(job.key)
        if any(process.minors for process in job.tree):
            self._had_workers.add(job.key)

    def _send(self, moves: Moves, signal: str, process: Process) -> None:
        if self.sent.get(process.identity) not in (signal, "KILL"):
            moves.signals[signal].append(process)

    def _divide(self, job: Job) -> tuple[list[Process], list[Process]]:
        """Rule 1: finds the programs, which get the signal, and the parents above them."""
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
        """Whether the signal belongs to what runs below this process, and not to itself."""
        woken = process.identity in self._serving or process.identity in self._collectors
        if job.is_script(process) or process.frozen_as == SUSPENDED or woken:
            return True
        if process.identity in self.sent or job.victims[process.pid].stopped_by_unit:
            return False
        if job.workers_below[process.pid]:
            return not self._leads(job, process)
        if job.workers or job.listens(process):
            return False
        below = [child for child in job.tree.descendants(process) if not child.forked_without_exec]
        return any(job.listens(child) and job.is_program(child) for child in below)

    def _leads(self, job: Job, parent: Process) -> bool:
        """Whether a parent of workers has a handler, and is more than their launcher."""
        workers = job.workers_below[parent.pid]
        # A parent that lacks the workers' signal would pass on TERM in its place.
        if not job.listens(parent) or {job.signal_for(worker) for worker in workers} - {"TERM", job.signal_for(parent)}:
            return False
        if parent.listed_mib or (parent.minors and not any(worker.listed_mib for worker in job.workers)):
            return True
        if any(worker.forked_without_exec and worker.ppid == parent.pid for worker in workers):
            return True
        between = [
            each for each in job.tree.descendants(parent) if job.workers_below[each.pid] and job.is_program(each)
        ]
        if not any(map(job.listens, (*workers, *between))):
            return True
        # A driver, such as Ray's, talks to workers that another program has started for it.
        direct = [worker for worker in workers if not any(worker in job.workers_below[up.pid] for up in between)]
        return not direct and len(job.tree.children(parent)) > 1 and self._links.connected(parent, workers)

    def _hold(self, moves: Moves, job: Job, parents: Sequence[Process]) -> None:
        """Rules 2 and 3: suspends the parents, but for those that the workers need."""
        for parent in parents:
            may_wake = job.is_program(parent) and parent.identity not in self.sent
            has_gone_on = any(child.identity not in self._first_seen for child in job.tree.children(parent))
            workers = [worker for worker in job.workers_below[parent.pid] if worker.identity in self._first_seen]
            needed = parent.identity in self._collectors or (
                may_wake and self._is_needed(parent, workers, job.listens(parent))
            )
            (moves.resume if needed and not has_gone_on else moves.suspend).append(parent)

    def _is_needed(self, parent: Process, workers: Sequence[Process], may_be_launcher: bool) -> bool:
        """Whether workers have sent a parent something. A launcher runs only until one exits, or it would react."""
        living = {worker.identity for worker in workers}
        if parent.identity in self._serving and self._serving[parent.identity] <= living:
            return True
        mail = self._links.mail(parent, workers)
        if not mail or not parent.frozen_as:
            return False
        if may_be_launcher and (mail is Mail.TCP or parent.frozen_as != SUSPENDED):
            if living:
                self._serving[parent.identity] = living
            return bool(living)
        self._collectors.add(parent.identity)
        return True

    def _ask(self, moves: Moves, job: Job, programs: Sequence[Process], elapsed: float) -> None:
        """Rules 1 and 4: signals the programs that can save, and the rest of the job once those have gone."""
        if job.workers:
            self._busy_at[job.key] = elapsed
        busy_at = self._busy_at.get(job.key, -self._moment)
        cleaning_up = job.key in self._shares_memory and elapsed < busy_at + self._moment
        on_gpu = [program for program in programs if program.minors or job.workers_below[program.pid]]
        savers = [program for program in on_gpu if job.listens(program) or program.identity in self.sent]
        collecting = any(process.identity in self._collectors and not process.frozen_as for process in job.tree)
        for program in programs:
            if program.identity in self.sent:
                self._see_to_workers(moves, job, program, elapsed)
            elif job.victims[program.pid].stopped_by_unit and program in on_gpu:
                continue
            elif program.identity in self._named:
                self._send(moves, job.signal_for(program), program)
            elif program.identity in self._readers or (savers and program in on_gpu and program not in savers):
                if elapsed >= self._late:
                    self._send(moves, "TERM", program)
            elif program in on_gpu or job.key not in self._had_workers:
                self._send(moves, job.signal_for(program), program)
            elif not (job.workers or cleaning_up or collecting):
                self._send(moves, "TERM", program)

    def _see_to_workers(self, moves: Moves, job: Job, leader: Process, elapsed: float) -> None:
        """Makes sure that the workers of a program that got the signal have their time too."""
        workers = [] if leader.identity in self._named else job.workers_below[leader.pid]
        if workers and not leader.listed_mib and elapsed >= self._late:
            moves.suspend.append(leader)
        for worker in workers:
            if elapsed >= self._settings.grace / 2 and job.listens(worker) and worker.identity not in self.sent:
                self._send(moves, job.signal_for(worker), worker)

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
            victim = job.victims[process.pid]
            if process in moves.resume:
                continue
            if process.frozen_as == SUSPENDED:
                holds_up_a_program = not job.workers_below[process.pid] and self._under_a_running(job, process)
                holds_up_a_reader = not working and any(reader.reads in process.writes for reader in readers)
                if not saving or holds_up_a_program or holds_up_a_reader:
                    self._end_suspended(moves, process)
            elif victim.kind is Kind.WRAPPER and victim.watched and saving and process.pid not in job.tracers:
                moves.pause.append(process)  # or its owner would restart the job the moment that it has saved
            elif process.frozen_as and not saving:
                moves.resume.append(process)
            elif not (saving or is_program(victim) or job.is_script(process) or job.tree.children(process)):
                self._send(moves, "TERM", process)  # a wrapper ends by itself after its child

    def _may_be_saving(self, job: Job, process: Process) -> bool:
        if process.identity not in self._first_seen or process.frozen_as == SUSPENDED:
            return False
        if not job.is_program(process):
            return process.identity in self._named
        # Python's resource tracker ignores TERM, and ends only after the suspended parent that started it.
        return bool(process.minors) or not job.victims[process.pid].ignored_term or job.key not in self._had_workers

    def _under_a_running(self, job: Job, process: Process) -> bool:
        """Whether a program above it has been asked to stop, and may be waiting for it."""
        return any(
            not parent.frozen_as and (parent.identity in self.sent or parent.identity in self._collectors)
            for parent in job.tree.ancestors(process)
        )

    def _end_suspended(self, moves: Moves, process: Process) -> None:
        """Ends a process without letting it run: a TERM that it has no handler for does that, and so does KILL."""
        dies_of_term = not (process.handles("TERM") or process.ignores("TERM") or process.nested_pid == 1)
        self._send(moves, "TERM" if dies_of_term else "KILL", process)

    def _kill(self, moves: Moves, job: Job, elapsed: float) -> None:
        """Rule 6: kills the job, but leaves its helpers a moment to clean up after it, and another to end on TERM."""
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
        if process.minors or process.forked_without_exec or process.frozen_as or job.workers_below[process.pid]:
            return False
        had_its_turn = process.identity in self.sent and not job.victims[process.pid].ignored_term
        first_seen = process.identity in self._first_seen
        return job.is_program(process) and first_seen and not had_its_turn and job.key in self._had_workers
