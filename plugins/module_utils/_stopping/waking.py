"""Rule 3 of a stop: when a suspended parent must run again, because its workers need it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from .._linux.links import Links
from .._linux.process import Identity, Process
from .job import Job


class Waker:
    """Remembers how each parent is connected to its workers, and which parents were woken."""

    def __init__(self, links: Links) -> None:
        self._links = links
        self._talking: dict[Identity, int] = {}  # parents that share a channel with a worker, and how many workers
        self._reading: set[Identity] = set()  # parents that read a worker's output
        self.woken: dict[Identity, set[Identity]] = {}  # each parent's workers at the time when it was woken

    def learn(self, job: Job) -> None:
        """Notes the pipes between parents and workers, which no longer show once the workers have exited."""
        for worker in job.workers:
            for parent in filter(job.is_program, job.tree.ancestors(worker)):
                pipes = self._links.channels(parent)
                if pipes & {worker.reads, *self._links.channels(worker)}:
                    self._talking[parent.identity] = len(job.workers_below[parent.pid])
                if pipes & worker.writes:
                    self._reading.add(parent.identity)

    def is_needed(self, parent: Process, workers: Sequence[Process]) -> bool:
        """Whether a parent must run, because its workers have sent it data.

        A launcher kills the other workers when one exits. So after such an exit the parent is frozen again, until it
        is sent more or the last worker has exited.
        """
        living = {worker.identity for worker in workers}
        if parent.identity in self.woken and (not living or self.woken[parent.identity] <= living):
            return True
        if self._links.has_unread(parent, workers) and parent.frozen_as:
            self.woken[parent.identity] = living
            return True
        return False

    def wake_for_signal(self, parent: Process, workers: Sequence[Process], workers_are_slow: bool) -> bool:
        """Wakes a parent whose handler may be the one that saves, and returns whether it did.

        That is a parent with a channel to its workers, once all have exited, or none has done so on its own signal.
        """
        if workers_are_slow and self._talking.get(parent.identity) == len(workers):
            is_due = True
        else:  # a parent that is awake may be writing already, and its handler could interrupt that
            is_linked = parent.identity in self._talking or parent.identity in self._reading
            is_due = is_linked and not workers and parent.identity not in self.woken
        if is_due:
            self.woken[parent.identity] = {worker.identity for worker in workers}
        return is_due
