"""Where one node stands in a run, worked out from the results of its steps. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from ...module_utils._core.mask import shorten_end
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.node import ContainerResult, NodeResult
from .resuming import standing_failures
from .state import NodeState, failed_step, node_failure
from .steps import VERIFY, Choice
from .workflows import WORKFLOWS


def result_of(step: str, answer: Mapping[str, Any]) -> NodeResult:
    """Makes a step's result from what its module returned. Anything but a whole answer is a failure."""
    if answer.get("unreachable"):
        return failed_step("unreachable", str(answer.get("msg", "no connection")))
    if "failures" not in answer or (answer.get("failed") and not answer["failures"]):
        printed = str(answer.get("module_stderr") or answer.get("module_stdout") or "")
        # The module's last resort is faulthandler, which has no way to tell but this line.
        code = "timeout" if "Timeout (" in printed else "step_failed"
        return failed_step(code, f"{step}: {answer.get('msg', '')} {shorten_end(printed, 300)}")
    return cast(NodeResult, {key: value for key, value in answer.items() if key in NodeResult.__annotations__})


class Progress:
    """A node's state, and what follows from it. It has passed only if every step that was due has passed."""

    def __init__(self, name: str, state: NodeState) -> None:
        self.name = name
        self.state = state
        self.run = state["run"]
        self.setup = state["setup"]
        self.results = state["results"]
        self.decision = state["decision"]
        self.workflow = WORKFLOWS[self.run["playbook"]]

    @property
    def together(self) -> bool:
        """Whether the nodes go together."""
        return self.run["fleet"]["mode"] == "together"

    @property
    def ranks(self) -> dict[str, dict[str, str]]:
        """The variables that give this node's containers their ranks, by VMID."""
        return self.decision.get("ranks", {}).get(self.name, {})

    @property
    def chosen(self) -> list[Choice]:
        """All of the node's containers that this run is for."""
        return [Choice((container,), {}) for container in self.setup["containers"]]

    def containers_of(self, step: str) -> list[ContainerResult]:
        """What a step said of each container. Empty if it has not run."""
        return self.results[step]["containers"] if step in self.results else []

    def done_with_stage(self, step: str) -> NodeResult | None:
        """A step's result, if the call that staged went on to do that step."""
        stage = self.results.get("stage")
        return result_of(step, stage["reset"]) if step == "reset" and stage and "reset" in stage else None

    @property
    def failures(self) -> list[FailureResult]:
        """What has failed so far."""
        found = list(self.setup["failures"])
        for step, result in self.results.items():
            when = "while going back: " if step.startswith("undo_") else ""
            found += [{**each, "seen": when + each["seen"]} for each in result["failures"]]
        for container in self.containers_of(VERIFY.name):
            found += [{**finding, "vmid": container["vmid"]} for finding in container["findings"]]
        return found

    def failures_before(self, before: str | None) -> list[FailureResult]:
        """What has failed, or else a failure for the first earlier step that was due and did not run."""
        if self.failures:
            return self.failures
        for step in self.workflow.steps:
            if step.name == before:
                break
            if step.name not in self.results and not step.after_failure and step.containers(self):
                return [node_failure("step_failed", f"the {step.name} step did not run")]
        return []

    @property
    def final_failures(self) -> list[FailureResult]:
        """Why the node has not passed, once the run is over."""
        return [*standing_failures(self), *self.failures_before(None)]
