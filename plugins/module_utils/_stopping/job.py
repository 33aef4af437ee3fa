"""One job in one scan, and the part that each of its processes plays in a stop. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from .._core.variables.reset import ResetSettings
from .._linux.kinds import PLUMBING, Kind, is_shell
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
        """The first that it has a handler for of the operator's signal and its unit's, or else TERM."""
        victim = self.victims[process.pid]
        wanted = (victim.job_signal or self._settings.signal, victim.unit_signal)
        return next((signal for signal in wanted if signal != "TERM" and process.handles(signal)), "TERM")

    def listens(self, process: Process) -> bool:
        """Whether it has a handler for the signal that it would get."""
        return process.handles(self.signal_for(process))

    def named(self) -> list[Process]:
        """Finds what gpu_reset_signal_to names. A parent's command line often holds its child's, so the child wins."""
        found = [
            process
            for process in self.tree
            if first_match(self._settings.signal_to, process) and not process.forked_without_exec
        ]
        above = {parent.pid for process in found for parent in self.tree.ancestors(process)}
        return [process for process in found if process.pid not in above]

    def readers(self) -> list[Process]:
        """Finds what the workers' output is piped into, however indirectly, with all that those have started."""
        producers = [process for process in self.tree if process.minors or self.workers_below[process.pid]]
        others = [process for process in self.tree if process.reads and process not in producers]
        inherited = {process.reads for process in producers}
        found: list[Process] = []
        fed = [each for each in others if self.tree.parent(each) in self.workers and each.reads not in inherited]
        while producers or fed:
            pipes = {pipe for process in producers for pipe in process.writes}
            fed += [process for process in others if process.reads in pipes]
            producers = [each for top in fed for each in (top, *self.tree.descendants(top)) if each not in found]
            found += producers
            fed = []
        return found

    def doubt(self) -> str | None:
        """Words what may keep the job from saving, where only the operator can know."""
        for worker in self.workers:
            above = list(self.tree.ancestors(worker))
            if worker.tracer:
                return (
                    f"{describe(worker)} runs under a debugger or tracer, which may keep the signal from it. "
                    "If it must save, detach that first."
                )
            if self.named() or any(self.is_program(each) and self.listens(each) for each in (worker, *above)):
                continue
            if relay := next((parent for parent in above if is_shell(parent) and self.listens(parent)), None):
                return (
                    f"{describe(worker)} has no handler for {self._settings.signal}. {describe(relay)} has a trap, "
                    "which a reset does not let run. If the job saves through that trap, set gpu_reset_signal to the "
                    "signal that it passes on, or name the script in gpu_reset_signal_to."
                )
        return None


def jobs_of(victims: Iterable[Victim], settings: ResetSettings) -> list[Job]:
    """Groups victims into jobs, without those that are left to systemd."""
    by_job: dict[Identity, list[Victim]] = defaultdict(list)
    for victim in victims:
        if not victim.left_to_systemd:
            by_job[victim.job].append(victim)
    return [Job(members, settings) for members in by_job.values()]
