"""One job in one scan, and the part that each of its processes plays in a stop. No I/O."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._core.settings import ResetSettings
from .._linux.kinds import PLUMBING, Kind
from .._linux.links import Links
from .._linux.policy import first_match
from .._linux.process import SUSPENDED, Identity, Process, describe
from .._linux.tree import Tree
from .victims import Victim


def is_program(victim: Victim) -> bool:
    """Whether a victim may have work to lose, as a script or a `tee` has not."""
    return bool(victim.process.minors) or victim.kind not in PLUMBING


class Job:
    """The victims of one job. A worker is a process with GPU memory of its own, not merely its parent's."""

    def __init__(self, victims: Sequence[Victim], settings: ResetSettings) -> None:
        self._settings = settings
        self.key = victims[0].job
        self.victims = {victim.process.pid: victim for victim in victims}
        self.tree = Tree(victim.process for victim in victims)
        self.tracers = {process.tracer for process in self.tree}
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
        """Whether it would go on to its next command, and has no work of its own."""
        return self.victims[process.pid].kind is Kind.SCRIPT and not process.minors

    def is_program(self, process: Process) -> bool:
        """Whether it may have work to lose."""
        return is_program(self.victims[process.pid])

    def signal_for(self, process: Process) -> str:
        """Chooses gpu_reset_signal, or else its unit's KillSignal, if it has a handler for that. Otherwise TERM."""
        victim = self.victims[process.pid]
        wanted = (victim.job_signal or self._settings.signal, victim.unit_signal)
        return next((signal for signal in wanted if signal != "TERM" and process.handles(signal)), "TERM")

    def listens(self, process: Process) -> bool:
        """Whether it has a handler for the signal that it would get."""
        return process.handles(self.signal_for(process))

    def is_on_gpu(self, process: Process) -> bool:
        """Whether it maps a GPU, or has workers below it."""
        return bool(process.minors or self.workers_below[process.pid])

    def named(self) -> list[Process]:
        """Finds what gpu_reset_signal_to names. A parent's command line often holds its child's, so the child wins."""
        found = list(filter(self._is_named, self.tree))
        above = {parent.pid for process in found for parent in self.tree.ancestors(process)}
        return [process for process in found if process.pid not in above]

    def _is_named(self, process: Process) -> bool:
        patterns = self._settings.signal_to
        if not process.forked_without_exec:
            return bool(first_match(patterns, process))
        # A fork has its parent's command line, so only a pattern that needs the added word means the fork.
        command = process.command
        return process in self.workers and any(
            re.search(pattern, f"{command} fork") and not re.search(pattern, command) for pattern in patterns
        )

    def leads(self, parent: Process, links: Links) -> bool:
        """Whether a parent of workers has a handler and is more than their launcher, so that it gets the signal."""
        workers = self.workers_below[parent.pid]
        # A parent without a handler for the workers' signal would pass on TERM in its place.
        if not self.listens(parent) or set(map(self.signal_for, workers)) - {"TERM", self.signal_for(parent)}:
            return False
        if parent.listed_mib or (parent.minors and not any(worker.listed_mib for worker in self.workers)):
            return True  # it trains too, as Lightning's first rank does
        if any(worker.forked_without_exec and worker.ppid == parent.pid for worker in workers):
            return True  # a fork inherits the handler, which was written for the parent
        below = self.tree.descendants(parent)
        between = [each for each in below if self.workers_below[each.pid] and self.is_program(each)]
        if not any(map(self.listens, (*workers, *between))):
            return True
        # A driver, such as Ray's, talks to workers that another program has started for it.
        direct = [worker for worker in workers if not any(worker in self.workers_below[up.pid] for up in between)]
        return not direct and len(self.tree.children(parent)) > 1 and links.connected(parent, workers)

    def readers(self, links: Links) -> list[Process]:
        """Finds the processes off the GPU that may be storing what a worker has sent, with all that they started."""
        producers = list(filter(self.is_on_gpu, self.tree))
        others = [process for process in self.tree if not self.is_on_gpu(process)]
        inherited = {"", *(process.reads for process in producers)}
        fed = [each for each in others if self.tree.parent(each) in self.workers and each.reads not in inherited]
        if any(self.is_program(process) and self.listens(process) for process in producers):
            fed += [each for each in others if self._is_linked_to_workers(each, links)]
        found: list[Process] = []
        while producers or fed:  # along a pipeline
            pipes = {pipe for process in producers for pipe in process.writes}
            fed += [process for process in others if process.reads in pipes]
            producers = [each for top in fed for each in (top, *self.tree.descendants(top)) if each not in found]
            found += producers
            fed = []
        return found

    def _is_linked_to_workers(self, helper: Process, links: Links) -> bool:
        if not self.is_program(helper) or helper.ignores("TERM"):
            return False
        if any(links.channels(helper) & {*links.channels(worker), *worker.writes} for worker in self.workers):
            return True
        # A server with a handler, such as Redis, stores its data on TERM, and never exits without it.
        return not self.listens(helper) and links.connected(helper, self.workers)

    def unread_output(self) -> str | None:
        """Warns of a parent that reads a worker's output and is suspended. Most such parents only print it."""
        for worker in [] if self.named() else filter(self.listens, self.workers):
            above = list(filter(self.is_program, self.tree.ancestors(worker)))
            is_suspended = not self.victims[worker.pid].stopped_by_unit and not any(map(self.listens, above))
            if above and above[0].pid == worker.ppid and is_suspended and worker.writes - above[0].writes:
                return (
                    f"{describe(above[0])} will not read what {describe(worker)} prints during the stop. If it "
                    "stores the checkpoint from that output, it needs a handler for TERM."
                )
        return None


def jobs_of(victims: Iterable[Victim], settings: ResetSettings) -> list[Job]:
    """Groups victims into jobs, without those that are left to systemd."""
    by_job: dict[Identity, list[Victim]] = defaultdict(list)
    for victim in victims:
        if not victim.left_to_systemd:
            by_job[victim.job].append(victim)
    return [Job(members, settings) for members in by_job.values()]
