"""What the controller keeps about a run, and about each node in it."""

from __future__ import annotations

from typing import Any, TypedDict

from ...module_utils._core.failure import failure
from ...module_utils._core.mask import shorten
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.node import NodeResult


class Fleet(TypedDict):
    """The gpu_fleet_* variables."""

    mode: str
    batch: int | str
    max_failures: int


class Invocation(TypedDict):
    """One use of a playbook or a role. All of its nodes share this."""

    playbook: str  # the workflow's name
    by_playbook: bool  # or by a role
    token: str
    folder: str  # where its state is kept
    snapshot: str  # names the sources, as the first node saw them
    last_host: str  # of the batch in which it began
    began: float
    check_mode: bool
    fleet: Fleet
    fleets_differ: bool
    limit: str | None  # what -l said
    declared_jobs: list[str]  # the names in the gpu_jobs of all chosen containers
    features: list[str]  # what some node asks for, which decides the tasks of all


class Setup(TypedDict):
    """What a node's variables say, as far as they could be read. It holds no secret."""

    operator: str
    report_dir: str | None
    fleet: Fleet
    only: list[int | str]
    containers: list[int | str]  # as the user named them
    jobs: dict[str, str]  # by those names: the job that the run is for, unless it is for the whole container
    declared_jobs: list[str]  # the names in their gpu_jobs
    hooks: dict[str, str]
    rollback_auto: bool
    notes: list[str]
    failures: list[FailureResult]


class Commands(TypedDict):
    """How the commands that a report offers to paste begin."""

    on_node: str  # known once a step has started a job
    over_ssh: bool
    around_name: list[str]  # what stands before and after a playbook's name
    options: list[str]  # how the nodes were reached, and which files of variables were read
    variables: dict[str, dict[str, Any]]  # by playbook: those of its variables that the play or -e has set
    can_ship: bool  # false after a role, since only the user's own play knows what to deploy


class PlannedResume(TypedDict):
    """A container whose recorded run is to be started again."""

    vmid: int
    name: str
    job: str | None  # None for the one that the container's settings name
    request: dict[str, Any]  # the fields of a Request that say what is started
    failure: FailureResult | None  # stands unless the start passes


class Decision(TypedDict, total=False):
    """What was decided for a node before a step, with all nodes in view."""

    halt: str  # why the step must not run
    restart: bool  # whether ranks that go together restart
    ranks: dict[str, dict[str, dict[str, str]]]  # their variables, by node and VMID
    lineup: str  # a hash of the code of all ranks
    result: NodeResult  # of a step that only decides
    resumes: list[PlannedResume]
    held_back: list[str | None]  # the groups of ranks that are not started, since one of them could not be stopped


class NodeState(TypedDict):
    """All that is known of one node in one run."""

    run: Invocation
    setup: Setup
    results: dict[str, NodeResult]  # by step, in the order that they ran
    decision: Decision
    commands: Commands | None
    shown: list[str]  # the last lines of progress that were printed, which the report does not print again


def node_failure(code: str, seen: str) -> FailureResult:
    """Makes a failure that the controller found, which is about no one container."""
    return failure(code, shorten(seen, 500)).as_result()


def failed_step(code: str, seen: str) -> NodeResult:
    """Makes the result of a step that got no answer from its module."""
    return {"changed": False, "containers": [], "failures": [node_failure(code, seen)]}
