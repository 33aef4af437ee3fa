"""Where one node stands in a run, worked out from the results of its steps. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from ...module_utils._core.mask import shorten_end
from ...module_utils._core.request import Phase
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.node import ContainerResult, NodeResult
from .state import NodeState, failed_step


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


class NodeRun:
    """A node's state, and what follows from it."""

    def __init__(self, name: str, state: NodeState) -> None:
        self.name = name
        self.state = state
        self.run = state["run"]
        self.setup = state["setup"]
        self.results = state["results"]
        self.decision = state["decision"]

    @property
    def together(self) -> bool:
        """Whether the nodes go together."""
        return self.run["fleet"]["mode"] == "together"

    @property
    def ranks(self) -> dict[str, dict[str, str]]:
        """The variables that give this node's containers their ranks, by VMID."""
        return self.decision.get("ranks", {}).get(self.name, {})

    def containers_of(self, step: str) -> list[ContainerResult]:
        """What a step said of each container. Empty if it has not run."""
        return self.results[step]["containers"] if step in self.results else []

    @property
    def failures(self) -> list[FailureResult]:
        """What has failed so far."""
        found = [*self.setup["failures"], *(each for result in self.results.values() for each in result["failures"])]
        for container in self.containers_of("verify"):
            found += [{**finding, "vmid": container["vmid"]} for finding in container["findings"]]
        return found

    def has_passed(self, step: str, vmid: int, phase: Phase) -> bool:
        """Whether a step has brought a container's replacement through this phase, and no further."""
        return any(
            container["vmid"] == vmid and container.get("reached") == phase and not container["failures"]
            for container in self.containers_of(step)
        )
