"""What a step and a workflow are. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from ...module_utils._core.request import Request
from ...module_utils._core.results.common import FailureResult
from .jobs import Unnamed
from .node_run import NodeRun
from .state import Decision, node_failure


class StepTarget(NamedTuple):
    """A container that a step is for."""

    names: tuple[int | str, ...]  # whichever of them gpu_containers uses. With a request, the VMID is the first
    request: Request | None = None  # for pct_replace
    job: str | None = None  # in place of gpu_job_name


def all_containers(node: NodeRun) -> list[StepTarget]:
    """Lists all of the node's containers that this run is for."""
    return [StepTarget((container,)) for container in node.setup["containers"]]


def no_containers(_node: NodeRun) -> list[StepTarget]:
    """Lists nothing, for a step that calls no module."""
    return []


class Step(NamedTuple):
    """One task of a run. It is due on a node if `containers` gives any."""

    name: str
    title: str
    module: str = ""
    containers: Callable[[NodeRun], list[StepTarget]] = all_containers
    options: Callable[[NodeRun], dict[str, Any]] = lambda _node: {}
    tasks: str = "step.yml"  # the file of the role `gpu` that runs it
    needs: tuple[str, ...] = ()  # features of the run. Unless it has all of them, the step is left out
    dry_run: bool = False
    after_failure: bool = False  # whether it may run on a node that has failed
    decide: Callable[[Sequence[NodeRun]], dict[str, Decision]] | None = None  # first, once for all nodes

    @property
    def is_hook(self) -> bool:
        """Whether it runs the user's own tasks."""
        return self.tasks == "hook.yml"


ON_FAILURE = Step(
    "on_failure", "Run gpu_hook_on_failure", containers=no_containers, tasks="hook.yml", needs=("on_failure",)
)


class Workflow(NamedTuple):
    """What a playbook or role does."""

    steps: tuple[Step, ...]
    reads: tuple[str, ...]  # the groups of variables, or single options, that it needs; no others are evaluated
    barriers: tuple[str, ...] = ()  # steps that nodes which go together begin only if all have passed so far
    halts: bool = False  # whether failed nodes keep later batches from running
    ships: bool = False  # whether it sends the sources
    gives_ranks: bool = False  # whether it can start a job that spans nodes
    deployment: str | None = None  # the recorded deployment that it uses by default, or the variable that says which
    unnamed: Unnamed = "only_job"  # what it is for if there is gpu_jobs and no gpu_job_name
    verdict: str | None = None  # of a container that has passed, where there is no more to say

    def step(self, name: str) -> Step:
        """Finds one of its steps."""
        return next(step for step in (*self.steps, ON_FAILURE) if step.name == name)

    def steps_with(self, features: Collection[str]) -> list[Step]:
        """Lists the steps that become tasks. Ansible forks a worker for each node and task, even to skip it."""
        return [step for step in (*self.steps, ON_FAILURE) if all(name in features for name in step.needs)]

    def failures_before(self, node: NodeRun, before: str | None) -> list[FailureResult]:
        """Lists what has failed on a node, or else a failure for the first step that was due and has no result."""
        if node.failures:
            return node.failures
        for step in self.steps:
            if step.name == before:
                break
            if step.name not in node.results and not step.after_failure and step.containers(node):
                if step.is_hook:
                    seen = f"gpu_hook_{step.name} did not run to its end, as when one of its tasks cannot reach a host"
                    return [node_failure("hook_failed", seen)]
                return [node_failure("step_failed", f"the {step.name} step did not run to its end")]
        return []
