"""What one module call has found and done in one container."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from .failure import Failure
from .results.common import NextStep
from .results.node import ContainerResult, Facts


class Outcome:
    """Collects a container's result. The runner masks it as it leaves the node."""

    def __init__(self, vmid: int, name: str, job: str | None) -> None:
        self._vmid = vmid
        self._name = name
        self._job: Facts = {"job_name": job} if job else {}
        self.changed = False
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self.facts: Facts = {}

    def note(self, text: str | None, *steps: NextStep) -> None:
        """Adds a remark for the operator, once, with the playbooks that it says to run."""
        if text and text not in self.notes:
            self.notes.append(text)
            if steps:
                self.facts.setdefault("note_steps", []).append({"text": text, "steps": list(steps)})

    @contextmanager
    def going_back(self) -> Iterator[None]:
        """Keeps the facts of a failed start during the rollback, and then adds only how the rollback ended."""
        failures, notes, facts = self.failures, self.notes, self.facts
        self.failures, self.notes, self.facts = [], [], {}
        try:
            yield
        finally:
            if "job" in self.facts and not self.failures:
                facts["rolled_back_to"] = self.facts["deployment"]["number"]
            elif "reached" in self.facts:
                facts["reached"] = self.facts["reached"]
            failures += [found._replace(seen=f"while going back: {found.seen}") for found in self.failures]
            self.failures, self.notes, self.facts = failures, notes, facts

    def as_result(self) -> ContainerResult:
        """Returns the result, not yet masked."""
        return {
            "vmid": self._vmid,
            "name": self._name,
            "changed": self.changed,
            "notes": self.notes,
            "failures": [found.as_result() for found in dict.fromkeys(self.failures)],
            **self._job,
            **self.facts,
        }
