"""Checks what follows a stop: what starts next, which other processes ended, and what is left in /dev/shm."""

from __future__ import annotations

import shlex
import time
from collections.abc import Collection, Mapping, Sequence

from .._core.failure import Failure, failure
from .._core.progress import show_progress
from .._core.text import some_of
from .._gpu.verdict import Evidence
from .._linux.kinds import PLUMBING, Kind, program_of
from .._linux.policy import Policy, is_inline_script, named_by
from .._linux.process import Identity, Process, describe
from .._linux.script import ShellFunction
from .._linux.tree import Tree
from .._target.container import Container
from .restarters import Restarter, started_by_others, started_since
from .victims import Victim

WATCH_SECONDS = 15
_REACTION_SECONDS = 3  # for a parent that is busy when the job has ended
_POLL_SECONDS = 0.1
_MOST_NAMED = 8

_LIST_EXISTING = ShellFunction("""
    list_existing() {
      for existing_path; do [ ! -e "$existing_path" ] || printf '%s\\n' "$existing_path"; done
    }
""")


class Aftermath:
    """Compares a container after a stop with what it was before."""

    def __init__(
        self,
        container: Container,
        policy: Policy,
        victims: Mapping[Identity, Victim],
        restarters: Collection[Restarter],
        since: int,
        ended: int | None,
    ) -> None:
        self._container = container
        self._policy = policy
        self._victims = victims
        self._restarters = restarters
        self._since = since
        self._ended = None if policy.only_units else ended  # under scope job, others may start what they like
        self._stopped_holders = [victim.process for victim in victims.values() if victim.process.minors]

    @property
    def advice_on_return(self) -> str | None:
        """How to stop a job for good that has come back."""
        return next((restarter.advice for restarter in self._restarters), None)

    def returns(self, processes: Sequence[Process], waited: bool = False) -> list[Failure]:
        """Finds the jobs that spared parents have started: what took a GPU, and a stopped command that runs again.

        Once it was `waited` for, the same program with other arguments counts too, although it is still loading.
        """
        commands = {process.argv for process in self._stopped_holders if process.argv}
        programs = {program_of(process) for process in self._stopped_holders if waited}
        found = {}
        for restarter, process in self._started(processes):
            runs_again = not process.minors and (process.argv in commands or program_of(process) in programs)
            if runs_again or self._policy.holds_ours(process):
                seen = f"{describe(restarter.process)} has since started {describe(process)}"
                found[restarter.process.pid] = failure("respawned", seen, restarter.advice)
        return list(found.values())

    def watch_new_children(self, processes: Sequence[Process]) -> tuple[list[Failure], bool]:
        """Watches what starts in the container as the job ends, until it ends or takes a GPU, for 15 s at most.

        Returns the failures, and whether there was anything to watch.
        """
        began, watched, quiet_scans = time.monotonic(), False, 0
        while True:
            started = [pair for pair in self._started(processes) if not self._policy.holds_others(pair[1])]
            waited = time.monotonic() - began
            failures = self.returns(processes, waited >= WATCH_SECONDS)
            reacting = self._a_parent_is_busy(processes) and (watched or waited < _REACTION_SECONDS)
            quiet_scans = 0 if started or reacting else quiet_scans + 1
            if started and not watched and not failures:
                watched = True
                show_progress(self._container.vmid, f"watching whether {describe(started[0][1])} takes a GPU")
            # One scan may fall between two of a parent's commands.
            if failures or waited >= WATCH_SECONDS or quiet_scans > int(watched):
                break
            time.sleep(_POLL_SECONDS if watched else _POLL_SECONDS / 5)
            processes = self._container.reader.scan()
        by_parents = [pair for pair in started if pair[0] in self._restarters]
        for restarter, process in by_parents[:1] if not failures else ():
            self._container.outcome.note(
                f"{describe(restarter.process)} has since started {describe(process)}, "
                f"which took no GPU in {WATCH_SECONDS} s."
            )
        return failures, watched

    def record_losses(self, before: Evidence, after: Evidence, stopped: Collection[Identity]) -> None:
        """Lists the spared processes that are gone all the same. One that was to be kept fails the run.

        `stopped` are the victims of all the jobs that were stopped together.
        """
        outcome, procfs = self._container.outcome, self._container.view.procfs
        tree = Tree(process for process in before.processes if process.vmid == before.vmid and process.ct_pid)
        living = {process.identity for process in after.processes if not process.exiting}
        gone = {
            process.pid: process
            for process in tree
            if process.identity not in stopped and not process.exiting
            if process.identity not in living or not procfs.is_running(process)
        }
        named = named_by(tree, self._policy.protect + self._policy.spare) if gone else []
        kept = {process.pid for process in named if not is_inline_script(tree, process)}
        lost = []
        for process in gone.values():
            parent = tree.parent(process)
            if process.pid in kept and process.ppid not in kept:  # the workers of a kept one come and go
                seen = f"{describe(process)} was to be kept, and ended during the stop"
                outcome.failures.append(failure("protected_ended", seen))
                lost.append(process)
            elif parent and self._could_have_been_taken_along(tree, process, parent, gone):
                lost.append(process)
        if lost:
            reader = self._container.reader
            outcome.facts["also_ended"] = [reader.describe_process(each, before.reading) for each in lost[:200]]
            outcome.note(
                f"Not signalled, but ended during the stop: {some_of([describe(each) for each in lost], _MOST_NAMED)}."
            )

    def note_shared_memory(self, processes: Sequence[Process]) -> None:
        """Names the files that the job had mapped in /dev/shm and left there, unless another process uses them."""
        own = [process for process in processes if process.vmid == self._container.vmid]
        mapped = {path for victim in self._victims.values() for path in victim.process.shared_memory}
        paths = sorted(mapped - {path for process in own for path in process.shared_memory})
        if paths and self._container.shell.usable:
            left = self._container.shell.read(_LIST_EXISTING(*paths), "looking into /dev/shm").splitlines()
            if left:
                self._container.outcome.note(
                    f"The job left shared memory behind, which may keep it from starting again: "
                    f"{some_of(list(map(shlex.quote, left)), _MOST_NAMED)}. Remove it with rm, in the container."
                )

    def _started(self, processes: Sequence[Process]) -> list[tuple[Restarter, Process]]:
        tree = Tree(process for process in processes if process.vmid == self._container.vmid and process.ct_pid)
        found = [(each, process) for each in self._restarters for process in started_since(tree, each, self._since)]
        if self._ended is not None:
            known = {process.pid for _restarter, process in found}
            found += [pair for pair in started_by_others(tree, self._ended) if pair[1].pid not in known]
        return [pair for pair in found if pair[1].identity not in self._victims]

    def _a_parent_is_busy(self, processes: Sequence[Process]) -> bool:
        """Whether a spared parent may be about to start something.

        It has yet to go back to sleep, or another one has ended with the job: supervisord reacts at its next tick.
        """
        parents = {restarter.process.identity for restarter in self._restarters}
        living = [process for process in processes if process.identity in parents and not process.exiting]
        return 0 < len(living) < len(parents) or any(process.state in ("R", "D") for process in living)

    def _could_have_been_taken_along(
        self, tree: Tree, process: Process, parent: Process, gone: Collection[int]
    ) -> bool:
        """Whether a process may have ended because of the stop. Shells and a living parent's children often exit."""
        if tree.kind(process) in (*PLUMBING, Kind.LOGIN, Kind.SUPERVISOR, Kind.INIT):
            return False
        return parent.pid in gone or parent.identity in self._victims or tree.kind(parent) is Kind.INIT
