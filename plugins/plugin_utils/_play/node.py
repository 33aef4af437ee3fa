"""Where a node stands in a play, worked out from the results that its tasks have registered. No I/O."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, TypedDict

from ...module_utils._core.failure import failure
from ...module_utils._core.mask import shorten
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.settings import Target, settings_from
from .._settings.host import Fleet, plain
from .pasting import Invocation

HOOKS = ("before_stop", "after_start", "on_failure")
_SETTINGS = "__gpu_settings"
_ASSERTION = "__gpu_verify_assertion"

Step = dict[str, Any]  # a task's result, with the keys that `as_step` adds


class Setup(TypedDict):
    """What gpu_settings returns: the node's variables as far as they could be read, and its place in the play."""

    id: str  # of this use of a role on this node. A registered result outlives it, so each result names it
    playbook: str
    by_playbook: bool  # or by a role in the user's own play
    play: str
    task: str  # the same for all nodes of a batch
    batch: str  # its first host
    is_last_batch: bool
    missing: list[str]  # hosts that had failed or ended their play before
    in_step: bool  # whether the strategy ends each task on all nodes before the next
    began: float
    check_mode: bool
    limit: str | None  # what -l said
    operator: str
    report_dir: str | None
    fleet: Fleet
    together: bool
    only: list[int | str]
    hooks: dict[str, str]
    rollback_auto: bool
    targets: str  # as JSON, which Ansible does not have to walk at each task. Without gpu_job_env
    started_with: Invocation | None
    notes: list[str]
    failures: list[FailureResult]


def node_failure(code: str, seen: str) -> FailureResult:
    """Makes a failure that the controller found, which is about no one container."""
    return failure(code, shorten(seen, 500)).as_result()


def registered_steps(variables: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Yields the results that a host has registered since gpu_settings last ran on it."""
    current = (variables.get(_SETTINGS) or {}).get("id")
    for name in variables:
        result = variables[name] if name.startswith("__gpu_") else None
        if current and isinstance(result, Mapping) and result.get("part_of") == current:
            yield result


def with_job_name(target: Target, name: str) -> Target:
    """Gives the target for one of the recorded jobs that a glob has matched."""
    settings = target.settings
    if name == settings.job.name:
        return target
    return target._replace(settings=settings._replace(job=settings.job._replace(name=name), declared=(name,)))


class NodePlay:
    """One node's part in one use of a role or playbook."""

    def __init__(self, name: str, variables: Mapping[str, Any]) -> None:
        self.name = name
        self.setup: Setup = plain(variables[_SETTINGS])
        self.playbook: str = self.setup["playbook"]
        steps = sorted(map(plain, registered_steps(variables)), key=lambda step: step["at"])
        self.steps: dict[str, Step] = {step["step"]: step for step in steps}
        self._assertion = plain(variables.get(_ASSERTION) or {})

    @classmethod
    def of_task(cls, task_vars: Mapping[str, Any]) -> NodePlay:
        """The node that a task runs for."""
        return cls(task_vars["inventory_hostname"], task_vars)

    def as_step(self, name: str, result: Mapping[str, Any], is_last: bool = False) -> Step:
        """Marks a task's result as a step of this play. A node passes only if it has got to a last step."""
        return {**result, "part_of": self.setup["id"], "step": name, "at": time.monotonic(), "is_last": is_last}

    @cached_property
    def targets(self) -> list[Target]:
        """The containers and jobs that the play is for."""
        return [Target(container, settings_from(fields)) for container, fields in json.loads(self.setup["targets"])]

    def target_of(self, facts: Mapping[str, Any]) -> Target:
        """Finds the target that a container's result is about."""
        name = facts.get("job_name")
        for target in self.targets:
            settings = target.settings
            if target.container in (facts["vmid"], facts["name"]):
                if not settings.named or not name:
                    return target
                if fnmatchcase(name, settings.job.name):
                    return with_job_name(target, name)
        raise LookupError(f"no target for container {facts['vmid']}")

    def said(self, step: str, key: str, otherwise: Any = None) -> Any:
        """A value of a step's result, if the step has run."""
        return self.steps.get(step, {}).get(key, otherwise)

    def containers_of(self, step: str) -> list[ContainerResult]:
        """What a step said of each container. Empty if it has not run."""
        return list(self.said(step, "containers", ()))

    @property
    def failures(self) -> list[FailureResult]:
        """What has failed so far."""
        found = [*self.setup["failures"], *(each for step in self.steps.values() for each in step["failures"])]
        for container in self.containers_of("verify"):
            found += [{**finding, "vmid": container["vmid"]} for finding in container.get("findings", ())]
        return found

    def has_reached(self, resume: Mapping[str, Any], phase: str) -> bool:
        """Whether a job that is being started again has passed this phase."""
        return any(
            (each["vmid"], each.get("job_name"), each.get("reached")) == (resume["vmid"], resume["job"], phase)
            and not each["failures"]
            for step in self.steps
            if step.startswith("resumed")
            for each in self.containers_of(step)
        )

    def went_on(self, resume: Mapping[str, Any]) -> bool:
        """Whether a job that was started again went on from its last run."""
        entries = (each for step in self.steps if step.startswith("resumed") for each in self.containers_of(step))
        return any(
            each.get("resumed")
            for each in entries
            if (each["vmid"], each.get("job_name")) == (resume["vmid"], resume["job"])
        )

    @property
    def open_hook(self) -> str | None:
        """The hook that has begun and not ended. Ansible drops a node whose hook cannot reach a host."""
        hook: str | None = self.said("hook", "open")
        return hook

    def final_failures(self) -> list[FailureResult]:
        """Says why the node has not passed, once its steps are over."""
        resumes = self.said("resumes", "resumes", ())
        standing = [each["failure"] for each in resumes if each["failure"] and not self.has_reached(each, "prove")]
        return [*standing, *self.failures] or self._unfinished()

    def _unfinished(self) -> list[FailureResult]:
        if self.open_hook:
            seen = f"gpu_hook_{self.open_hook} did not run to its end, as when one of its tasks cannot reach a host"
            return [node_failure("hook_failed", seen)]
        if self.playbook != "variables" and not any(step["is_last"] for step in self.steps.values()):
            return [node_failure("step_failed", f"the tasks of {self.playbook} did not run to their end")]
        if any(step.get("readings") for step in self.steps.values()) and self._assertion.get("failed", True):
            return [
                node_failure("step_failed", f"the assertion failed: {self._assertion.get('msg', 'it did not run')}")
            ]
        return []


class Peers(NamedTuple):
    """The nodes of a play so far, in the inventory's order. A host that `when` or tags leave out is none of them."""

    earlier: list[NodePlay]  # in earlier batches
    batch: list[NodePlay]


def peer(setup: Setup, name: str, task_vars: Mapping[str, Any]) -> NodePlay | None:
    """Returns another host's part in the same use of a role, if it has one."""
    variables = task_vars["hostvars"][name]
    other = variables.get(_SETTINGS) or {}
    if (other.get("play"), other.get("playbook")) != (setup["play"], setup["playbook"]):
        return None
    # Under `serial` or the strategy free, include_role loads its tasks anew for each batch or host.
    is_same = other["task"] == setup["task"] or other["batch"] != setup["batch"] or not setup["in_step"]
    return NodePlay(name, variables) if is_same else None


def peers_of(node: NodePlay, task_vars: Mapping[str, Any]) -> Peers:
    """Returns all nodes that have a part in the same use of a role, this one included."""
    hosts = task_vars["ansible_play_hosts_all"]
    nodes = [each for name in hosts if (each := node if name == node.name else peer(node.setup, name, task_vars))]
    batch = [each for each in nodes if each.setup["batch"] == node.setup["batch"]]
    return Peers([each for each in nodes if each not in batch], batch)
