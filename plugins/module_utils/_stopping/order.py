"""Who is suspended and who is signalled when, so that a job can save and nothing runs on after it. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .._core.variables.reset import ResetSettings
from .._linux.kinds import PLUMBING, Kind
from .._linux.process import SUSPENDED, Identity, Process
from .._linux.tree import Tree
from .victims import Victim

TORCHRUN_SECONDS = 30  # from the signal to its KILL for the ranks, unless TORCH_ELASTIC_SHUTDOWN_TIMEOUT says more
_MOMENT_SECONDS = 1.0  # for a helper to clean up after a job that could not
_MARGIN_SECONDS = 2.0

Connected = Callable[[Process, Sequence[Process]], bool]  # whether a parent and any of these share a TCP connection


class Moves(NamedTuple):
    """What to do now, in this order."""

    suspend: list[Process]
    pause: list[Process]
    saving: set[Identity]  # the jobs whose units and owners must still wait
    signals: dict[str, list[Process]]
    resume: list[Process]


def is_program(victim: Victim) -> bool:
    """Whether a victim may have work to lose, as a script or a `tee` has not."""
    return bool(victim.process.minors) or victim.kind not in PLUMBING


def _torchrun_seconds(launcher: Process, workers: Sequence[Process]) -> int | None:
    """How long this launcher lets its ranks save, if it is torchrun: that sets a variable for them, and lacks it."""
    mark = "TORCHELASTIC_RESTART_COUNT"
    if mark in launcher.environment or not any(mark in worker.environment for worker in workers):
        return None
    given = launcher.environment.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "")
    return int(given) if given.isascii() and given.isdigit() else TORCHRUN_SECONDS


class _Job:
    """One job's victims in one scan. A worker is a process with GPU memory of its own, not merely its parent's."""

    def __init__(self, victims: Sequence[Victim]) -> None:
        self.victims = {victim.process.pid: victim for victim in victims}
        self.tree = Tree(victim.process for victim in victims)
        self.workers = [process for process in self.tree if self._is_worker(process)]
        self.workers_below: dict[int, list[Process]] = defaultdict(list)
        for worker in self.workers:
            for parent in self.tree.ancestors(worker):
                self.workers_below[parent.pid].append(worker)

    def _is_worker(self, process: Process) -> bool:
        parent = self.tree.parent(process)
        inherited = parent and parent.minors and process.forked_without_exec and not process.listed_mib
        return bool(process.minors) and not inherited and process.frozen_as != SUSPENDED

    def is_script(self, process: Process) -> bool:
        return self.victims[process.pid].kind is Kind.SCRIPT and not process.minors


class Order:
    """Decides the moves from scan to scan. `sent` must be told each signal that arrived."""

    def __init__(self, settings: ResetSettings, connected: Connected) -> None:
        self._first_seen: set[Identity] = set()  # the processes from before the first signal
        self._shares_memory: set[Identity] = set()  # jobs
        self._had_workers: set[Identity] = set()  # jobs
        self._settings = settings
        self._connected = connected
        self._passed_on: set[Identity] = set()  # ranks, which torchrun signals
        self._busy_at: dict[Identity, float] = {}  # by job, when last a process of it was seen that helpers outwait
        self.sent: dict[Identity, str] = {}
        self._sent_earlier = 0  # how many of those an earlier reset sent
        self.cut_short_by_torchrun = False

    def inherit(self, sent: Mapping[Identity, str]) -> None:
        """Takes over the signals of a reset that was cut off, so that no process gets one twice."""
        self.sent.update(sent)
        self._sent_earlier = len(self.sent)

    def moves(self, victims: Sequence[Victim], elapsed: float) -> Moves:
        """Decides what to do with these victims, that many seconds into the grace."""
        moves = Moves([], [], set(), defaultdict(list), [])
        if len(self.sent) == self._sent_earlier:
            self._first_seen.update(victim.process.identity for victim in victims)
            self._shares_memory.update(victim.job for victim in victims if victim.process.shared_memory)
        self._had_workers.update(victim.job for victim in victims if victim.process.minors)
        by_job = defaultdict(list)
        for victim in victims:
            if not victim.left_to_systemd:
                by_job[victim.job].append(victim)
            elif elapsed >= self._settings.grace + 2 * self._moment:
                self._send(moves, "KILL", victim.process)
        for key, members in by_job.items():
            job = _Job(members)
            parents, programs = self._divide(job)
            moves.suspend.extend(parents)
            if elapsed < self._settings.grace:
                self._ask(moves, key, job, programs, elapsed)
                self._end_parents_when_done(moves, key, job)
            else:
                self._kill(moves, key, job, elapsed)
        return moves

    @property
    def _moment(self) -> float:
        return min(_MOMENT_SECONDS, self._settings.timeout / 8)

    def _send(self, moves: Moves, signal: str, process: Process) -> None:
        if self.sent.get(process.identity) not in (signal, "KILL"):
            moves.signals[signal].append(process)

    def _divide(self, job: _Job) -> tuple[list[Process], list[Process]]:
        """Finds the parents, which are suspended, and the programs. What a program started waits for that program."""
        parents, programs = [], []
        tracers = {process.tracer for process in job.tree}
        pending = [process for process in job.tree if not job.tree.parent(process)]
        while pending:
            process = pending.pop()
            if process.pid in tracers or not (is_program(job.victims[process.pid]) or job.is_script(process)):
                pending += job.tree.children(process)
            elif job.is_script(process) or self._only_launches(job, process) or process.frozen_as == SUSPENDED:
                parents.append(process)
                pending += job.tree.children(process)
            else:
                programs.append(process)
                below = job.tree.descendants(process)
                parents += [script for script in below if job.is_script(script) and job.workers_below[script.pid]]
        return parents, programs

    def _only_launches(self, job: _Job, process: Process) -> bool:
        """Whether the signal belongs to what runs below this program, and not to itself."""
        if job.workers_below[process.pid]:
            return not self._leads(job, process)
        if job.workers or process.identity in self.sent or self._listens(process):
            return False
        below = [child for child in job.tree.descendants(process) if not child.forked_without_exec]
        return any(self._listens(child) and is_program(job.victims[child.pid]) for child in below)

    def _leads(self, job: _Job, parent: Process) -> bool:
        """Whether a parent of workers is itself the one to signal, because the job could not save without it."""
        if parent.identity in self.sent:
            return True
        workers = job.workers_below[parent.pid]
        # A parent that lacks the workers' signal would pass on TERM in its place.
        signal = self._settings.signal if any(each.handles(self._settings.signal) for each in workers) else None
        if not (parent.handles(signal) if signal else self._listens(parent)) or job.is_script(parent):
            return False
        if parent.listed_mib or (parent.minors and not any(worker.listed_mib for worker in job.workers)):
            return True
        between = [child for child in job.tree.descendants(parent) if job.workers_below[child.pid]]
        savers = [*workers, *(child for child in between if is_program(job.victims[child.pid]))]
        return not any(map(self._listens, savers)) or self._connected(parent, workers)

    def _listens(self, process: Process) -> bool:
        return process.handles(self._settings.signal) or process.handles("TERM")

    def _first_signal(self, process: Process) -> str:
        return self._settings.signal if process.handles(self._settings.signal) else "TERM"

    def _ask(self, moves: Moves, key: Identity, job: _Job, programs: Sequence[Process], elapsed: float) -> None:
        """Signals the programs on the GPU first, and the others once those are gone."""
        if job.workers:
            self._busy_at[key] = elapsed
        cleaning_up = key in self._shares_memory and elapsed < self._busy_at.get(key, -self._moment) + self._moment
        for program in programs:
            workers = job.workers_below[program.pid]
            if program.identity in self.sent or program.identity in self._passed_on:
                self._see_to_workers(moves, program, workers, elapsed)
            elif program in job.workers or workers or key not in self._had_workers:
                self._send(moves, self._first_signal(program), program)
            elif not job.workers and not cleaning_up:
                self._send(moves, "TERM", program)

    def _see_to_workers(self, moves: Moves, leader: Process, workers: Sequence[Process], elapsed: float) -> None:
        """Makes sure that the workers of a program that got the signal have their time too."""
        grace, limit = self._settings.grace, _torchrun_seconds(leader, workers)
        if limit is not None:
            self._passed_on.update(worker.identity for worker in workers)
            if limit < grace and elapsed >= max(limit / 2, limit - _MARGIN_SECONDS):
                moves.suspend.append(leader)
            # Older versions read no variable. All that shows of their KILL is its time.
            self.cut_short_by_torchrun = limit >= grace > TORCHRUN_SECONDS and abs(elapsed - TORCHRUN_SECONDS) < 1.5
            return
        if workers and not leader.listed_mib and elapsed >= max(grace / 2, grace - _MARGIN_SECONDS):
            moves.suspend.append(leader)
        for worker in workers:
            if elapsed >= grace / 2 and self._listens(worker) and worker.identity not in self.sent:
                self._send(moves, self._first_signal(worker), worker)

    def _end_parents_when_done(self, moves: Moves, key: Identity, job: _Job) -> None:
        """Ends the suspended parents and the plumbing, once no program could still be saving."""
        saving = any(self._may_be_saving(victim) for victim in job.victims.values())
        if saving:
            moves.saving.add(key)
        tracers = {process.tracer for process in job.tree}
        for process in job.tree:
            victim = job.victims[process.pid]
            if process.frozen_as == SUSPENDED:
                holds_up_a_program = not job.workers_below[process.pid] and self._under_a_signalled(job, process)
                if not saving or holds_up_a_program:
                    self._end_suspended(moves, process)
            elif victim.kind is Kind.WRAPPER and victim.watched and saving and process.pid not in tracers:
                moves.pause.append(process)  # or its owner would restart the job the moment that it has saved
            elif process.frozen_as and not saving:
                moves.resume.append(process)
            elif not (saving or is_program(victim) or job.is_script(process) or job.tree.children(process)):
                self._send(moves, "TERM", process)  # a wrapper ends by itself after its child

    def _may_be_saving(self, victim: Victim) -> bool:
        process = victim.process
        if process.identity not in self._first_seen or process.frozen_as == SUSPENDED or not is_program(victim):
            return False
        # Python's resource tracker ignores TERM, and ends only after the suspended parent that started it.
        return bool(process.minors) or not victim.ignored_term or victim.job not in self._had_workers

    def _under_a_signalled(self, job: _Job, process: Process) -> bool:
        return any(parent.identity in self.sent and not parent.frozen_as for parent in job.tree.ancestors(process))

    def _end_suspended(self, moves: Moves, process: Process) -> None:
        """Ends a process without letting it run: a TERM that it has no handler for does that, and so does KILL."""
        dies_of_term = not (process.handles("TERM") or process.ignores("TERM") or process.nested_pid == 1)
        self._send(moves, "TERM" if dies_of_term else "KILL", process)

    def _kill(self, moves: Moves, key: Identity, job: _Job, elapsed: float) -> None:
        """Kills the job, but leaves its helpers a moment to clean up after it, and another to end on TERM."""
        helpers = [process for process in job.tree if self._is_helper(key, job, process)]
        if len(helpers) < len(job.victims) and elapsed < self._settings.grace + self._settings.timeout / 2:
            self._busy_at[key] = elapsed
        alone_for = elapsed - self._busy_at.get(key, 0)
        for process in job.tree:
            if process not in helpers or alone_for >= 2 * self._moment:
                self._send(moves, "KILL", process)
            elif alone_for >= self._moment and process.identity not in self.sent:
                self._send(moves, "TERM", process)

    def _is_helper(self, key: Identity, job: _Job, process: Process) -> bool:
        victim = job.victims[process.pid]
        if process.minors or process.forked_without_exec or process.frozen_as or job.workers_below[process.pid]:
            return False
        had_its_turn = process.identity in self.sent and not victim.ignored_term
        first_seen = process.identity in self._first_seen
        return is_program(victim) and first_seen and not had_its_turn and key in self._had_workers
