"""The steps that start a recorded run again: for watch.yml, and for gpu_rollback_auto among ranks. No I/O.

They come after a failure, so each says for itself what must have passed before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import cast

from ...module_utils._core.request import Phase, Request
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.job import FAILED_START
from ...module_utils._core.results.node import ContainerResult, NodeResult
from ...module_utils._core.wire import summarise
from .._watch.decide import decide
from .node_run import NodeRun
from .state import Decision, PlannedResume, node_failure
from .step import Step, StepTarget, no_containers
from .steps import ASSERT


def _target(node: NodeRun, resume: PlannedResume, phases: tuple[Phase, ...]) -> StepTarget:
    request = Request(node.run["token"], phases=phases, continues="stop" not in phases, **resume["request"])
    return StepTarget((resume["vmid"], resume["name"]), request, resume["job"])


def _to_stop(node: NodeRun) -> list[StepTarget]:
    """Asks for the whole resume of a job that stands alone, and only for the stop of a rank."""
    return [
        _target(
            node, resume, ("stop", "verify") if resume["request"]["group"] else ("stop", "verify", "launch", "prove")
        )
        for resume in ([] if node.run["check_mode"] else node.decision.get("resumes", ()))
    ]


def _going_on(earlier_step: str, earlier_phase: Phase, phase: Phase, node: NodeRun) -> list[StepTarget]:
    return [
        _target(node, resume, (phase,))
        for resume in node.decision.get("resumes", ())
        if node.has_passed(earlier_step, resume["vmid"], earlier_phase)
        if resume["request"]["group"] not in node.decision["held_back"]
    ]


def _hold_back(step: str, nodes: Sequence[NodeRun]) -> dict[str, Decision]:
    """Holds back all ranks of a job if one of them could not be stopped. They would wait for it for ever."""
    groups = [
        resume["request"]["group"]
        for node in nodes
        for resume in node.decision.get("resumes", ())
        if not node.has_passed(step, resume["vmid"], "verify")
    ]
    return {node.name: Decision(held_back=groups) for node in nodes}


def _resume_steps(name: str, title: str, needs: tuple[str, ...]) -> tuple[Step, Step, Step]:
    """Makes the step that stops, and the two that only ranks need: all are launched before any is proved."""
    step, launch = Step(name, title, "pct_replace", _to_stop, needs=needs, after_failure=True), f"{name}_launch"
    return (
        step,
        step._replace(
            name=launch,
            title="Launch the ranks",
            containers=partial(_going_on, name, "verify", "launch"),
            decide=partial(_hold_back, name),
        ),
        step._replace(
            name=f"{name}_prove",
            title="Prove that the ranks run",
            containers=partial(_going_on, launch, "launch", "prove"),
        ),
    )


def has_resumed(node: NodeRun, vmid: int) -> bool:
    """Whether the watch has started the container's job again, and proved it."""
    return any(node.has_passed(step, vmid, "prove") for step in ("resume", "resume_prove"))


def standing_failures(node: NodeRun) -> list[FailureResult]:
    """Lists the failures that a resume would have fixed, where it has not."""
    resumes = node.decision.get("resumes", ())
    return [resume["failure"] for resume in resumes if resume["failure"] and not has_resumed(node, resume["vmid"])]


def _judge_jobs(nodes: Sequence[NodeRun]) -> dict[str, Decision]:
    decisions = {}
    for name, found in decide({node.name: node.containers_of("watch") for node in nodes}).items():
        names = {container["vmid"]: container["name"] for container in found.containers}
        resumes = [
            PlannedResume(
                vmid=resume.vmid,
                name=names[resume.vmid],
                job=resume.job,
                request={
                    "purpose": "resume",
                    "group": resume.group,
                    "resumes": resume.run,
                    "beside_others": resume.beside_others,
                },
                failure=cast("FailureResult | None", resume.failure),
            )
            for resume in found.resumes
        ]
        containers, failures = cast(list[ContainerResult], found.containers), cast(list[FailureResult], found.failures)
        decisions[name] = Decision(
            result=NodeResult(changed=False, containers=containers, failures=failures), resumes=resumes
        )
    return decisions


def _plan_the_way_back(nodes: Sequence[NodeRun]) -> dict[str, Decision]:
    """Has all ranks go back if the start of one has failed. A node that stands alone goes back by itself."""
    failed = [
        node.name
        for node in nodes
        if node.together
        and node.setup["rollback_auto"]
        and any(found["code"] in FAILED_START for found in node.failures)
    ]
    decisions = {}
    for node in nodes if failed else ():
        request = {"purpose": "undo", "group": node.run["token"]}
        resumes = [
            PlannedResume(vmid=container["vmid"], name=container["name"], job=None, request=request, failure=None)
            for container in node.containers_of("reset")
            if container.get("has_way_back")
        ]
        decisions[node.name] = Decision(resumes=resumes)
        if not node.failures:
            seen = f"{failed[0]} failed to start, and the nodes go back together"
            decisions[node.name]["result"] = summarise([], [node_failure("halted", seen)])
    return decisions


_RESUME, *_RESUME_RANKS = _resume_steps("resume", "Resume the jobs that have failed", ("restarts",))
WATCH_STEPS = (
    Step("watch", "Read the jobs", "pct_watch"),
    Step("judge", "Judge the jobs", containers=no_containers, after_failure=True, decide=_judge_jobs),
    _RESUME,
    ASSERT._replace(needs=("restarts",)),
    *_RESUME_RANKS,
)
_UNDOING = ("together", "rollback_auto")
UNDO_STEPS = (
    Step(
        "way_back",
        "Choose what goes back",
        "",
        no_containers,
        needs=_UNDOING,
        after_failure=True,
        decide=_plan_the_way_back,
    ),
    *_resume_steps("undo", "Stop the ranks that go back", _UNDOING),
)
