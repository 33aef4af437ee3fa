"""What one module call has found and done in one container."""

from __future__ import annotations

from .failure import Failure
from .mask import mask, mask_name
from .results.common import FailureResult
from .results.node import ContainerResult, Facts


class Outcome:
    """Collects a container's result, and keeps its secrets out of it."""

    def __init__(self, vmid: int, name: str) -> None:
        self._vmid = vmid
        self._name = name
        self.changed = False
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        # Text in a fact is masked where it is made: a secret that happens to equal an id must not break the next step.
        self.facts: Facts = {}

    def note(self, text: str | None) -> None:
        """Adds a remark for the operator, once."""
        if text and text not in self.notes:
            self.notes.append(text)

    def as_result(self) -> ContainerResult:
        """The result, with the secrets that are known by now masked in all of its prose."""
        result: ContainerResult = {
            "vmid": self._vmid,
            "name": mask_name(self._name),
            "changed": self.changed,
            "notes": [mask(note) for note in self.notes],
            "failures": [self._masked(found.as_result()) for found in dict.fromkeys(self.failures)],
            **self.facts,
        }
        if "findings" in result:
            result["findings"] = [self._masked(finding) for finding in result["findings"]]
        return result

    def _masked(self, found: FailureResult) -> FailureResult:
        return {**found, "seen": mask(found["seen"]), "advice": mask(found["advice"])}
