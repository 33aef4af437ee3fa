"""Tells a workload's owner of the stop: early enough that it restarts nothing, and late enough for the save."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.failure import GpuOpsError
from .._linux.process import Identity
from .._target.container import Container
from .._target.engines import Workload
from .order import Moves
from .owners import Owners
from .suspend import Freezer


class Handover:
    """Tells Docker, Podman and supervisord, round by round. It adds the signals that they send to `sent`."""

    def __init__(self, container: Container, owners: Owners, sent: dict[Identity, str]) -> None:
        self._outcome = container.outcome
        self._owners = owners
        self._sent = sent
        self._told: set[Identity] = set()
        self._done: set[Identity] = set()

    def tell(self, workloads: Sequence[tuple[Workload, Identity]], freezer: Freezer, moves: Moves) -> bool:
        """Does what is due for each workload and its job, and takes the signals that owners send out of `moves`.

        Where the main process is the program, its exit would bring a restart, so the owner sends the signal.
        Where it is a frozen parent, the owner is told once the job has saved.
        Returns whether an owner has just finished its part.
        """
        would_kill, done_before = [], len(self._done)
        # supervisord would KILL after its own stopwaitsecs, whatever the grace, so it is paused after its signal.
        paused = {each.owner.pid for each, _job in workloads if each.main.identity in self._told - self._done}
        savers = [
            each
            for each, job in workloads
            if not each.container_id and job in moves.saving and each.owner.pid not in paused
            if each.main.handles("TERM") and each.main.identity in {due.identity for due in moves.signals["TERM"]}
        ]
        for workload, job in workloads:
            main = workload.main.identity
            try:
                if job in moves.saving:
                    if workload not in savers and (workload.container_id or workload.owner.pid not in paused):
                        self._leave_signal_to_owner(workload, freezer, moves)
                elif main not in self._done:
                    self._finish(workload, freezer, moves)
            except GpuOpsError as error:
                if error.failure.code != "respawned":
                    raise
                self._outcome.failures.append(error.failure)  # and the job is stopped all the same
            if not workload.container_id and main in self._told - self._done:
                would_kill.append(workload.owner)
        freezer.pause(would_kill)
        if savers:
            for workload in self._owners.signal_programs(savers, freezer):
                self._note_signal(workload, "TERM", moves)
        return len(self._done) > done_before

    def _leave_signal_to_owner(self, workload: Workload, freezer: Freezer, moves: Moves) -> None:
        main = workload.main
        for signal, due in moves.signals.items():
            if any(process.identity == main.identity for process in due):
                freezer.resume([workload.owner])
                freezer.wait_for([main])
                if self._owners.pass_signal(workload, signal):
                    self._note_signal(workload, signal, moves)

    def _note_signal(self, workload: Workload, signal: str, moves: Moves) -> None:
        main = workload.main.identity
        self._told.add(main)
        self._sent[main] = signal
        self._outcome.changed = True
        moves.signals[signal][:] = [process for process in moves.signals[signal] if process.identity != main]

    def _finish(self, workload: Workload, freezer: Freezer, moves: Moves) -> None:
        self._done.add(workload.main.identity)
        self._outcome.changed = True
        # The owner may get to these first.
        self._sent.update({process.identity: "KILL" for process in moves.signals["KILL"]})
        freezer.resume([workload.owner])
        if workload.container_id or workload.main.identity not in self._told:
            self._owners.stop(workload)
