"""The steps that start a recorded run again: for watch.yml, and for gpu_rollback_auto. No I/O.

They come after a failure, so each says for itself what must have passed before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.job import FAILED_START
from ...module_utils._core.results.node import ContainerResult, NodeResult
from ...module_utils._core.wire import summarise
from .._watch import decide as watching
from .state import Decision, PlannedResume, node_failure
from .steps import ASSERT, Choice, Step, no_containers, restarting

if TYPE_CHECKING:
    from .sequence import Progress


def _passed(node: Progress, step: str) -> set[int]:
    """The containers in which a step did its work. If one fails early, a module leaves the others untouched."""
    whole = step in node.results and not node.results[step]["failures"]
    return {
        container["vmid"]
        for container in node.containers_of(step)
        if not container["failures"] and (whole or container["changed"] or "job" in container)
    }


def _choices(node: Progress, options: str, after: str | None, **more: Any) -> list[Choice]:
    if node.run["check_mode"]:
        return []
    return [
        Choice((resume["vmid"], resume["name"]), {**resume["options"][options], "token": node.run["token"], **more})
        for resume in node.decision.get("resumes", ())
        if after is None or resume["vmid"] in _passed(node, after)
    ]


def _all_ranks_stopped(step: str, nodes: Sequence[Progress]) -> Iterator[tuple[str, Decision]]:
    """Drops the ranks of a job if one of them could not be stopped. They would wait for it in vain."""
    planned = [(node, resume) for node in nodes for resume in node.decision.get("resumes", ())]
    stuck = {resume["group"] for node, resume in planned if resume["vmid"] not in _passed(node, step)} - {None}
    for node in nodes:
        held_back = [resume["vmid"] for resume in node.decision.get("resumes", ()) if resume["group"] in stuck]
        yield node.name, {"held_back": held_back}


def _start_steps(prefix: str, what: str, feature: str) -> tuple[Step, Step]:
    """All jobs are started before any is waited for, since ranks wait for each other."""

    def to_launch(node: Progress) -> list[Choice]:
        stopped = _choices(node, "start", f"{prefix}reset", wait=False)
        return [choice for choice in stopped if choice.names[0] not in node.decision.get("held_back", ())]

    step = Step("", "", "pct_job", only_with=(feature,), after_failure=True)
    return (
        step._replace(
            name=f"{prefix}launch",
            title=f"Start {what}",
            containers=to_launch,
            decide=lambda nodes: dict(_all_ranks_stopped(f"{prefix}reset", nodes)),
        ),
        step._replace(
            name=f"{prefix}start",
            title="Prove that it runs",
            containers=lambda node: _choices(node, "start", f"{prefix}launch"),
            options=lambda _node: {"state": "awaited"},
        ),
    )


def has_resumed(node: Progress, vmid: int) -> bool:
    """Whether the container's recorded run has been started again, and proved."""
    planned = any(resume["vmid"] == vmid for resume in node.decision.get("resumes", ()))
    return planned and vmid in _passed(node, "start" if WATCH.name in node.results else "undo_start")


def standing_failures(node: Progress) -> list[FailureResult]:
    """The failures that a resume would have mended, where it has not."""
    resumes = node.decision.get("resumes", ())
    return [resume["failure"] for resume in resumes if resume["failure"] and not has_resumed(node, resume["vmid"])]


def _judge_jobs(nodes: Sequence[Progress]) -> dict[str, Decision]:
    decisions = {}
    for name, found in watching.decide({node.name: node.containers_of(WATCH.name) for node in nodes}).items():
        names = {container["vmid"]: container["name"] for container in found.containers}
        resumes = [
            PlannedResume(
                vmid=resume.vmid,
                name=names[resume.vmid],
                group=resume.group,
                options={"reset": resume.reset, "start": resume.start},
                failure=cast("FailureResult | None", resume.failure),
            )
            for resume in found.resumes
        ]
        result = NodeResult(
            changed=False,
            containers=cast(list[ContainerResult], found.containers),
            failures=cast(list[FailureResult], found.failures),
        )
        decisions[name] = Decision(result=result, resumes=resumes)
    return decisions


def _failed_to_start(node: Progress) -> bool:
    return node.setup["rollback_auto"] and any(found["code"] in FAILED_START for found in node.failures)


def _way_back(node: Progress, container: ContainerResult) -> Iterator[PlannedResume]:
    if was_running := container.get("was_running"):
        start = {"deployment": was_running["deployment"], "resumes": was_running["run"]}
        yield PlannedResume(
            vmid=container["vmid"],
            name=container["name"],
            group="together" if node.together else None,
            # What else has taken the GPUs since the first stop is in no plan, so only the job itself is stopped.
            options={"reset": {"scope": "job"}, "start": start},
            failure=None,
        )


def _plan_the_way_back(nodes: Sequence[Progress]) -> dict[str, Decision]:
    """Chooses the containers that were stopped and now run no proved job. Ranks all go back if one must."""
    failed = [node.name for node in nodes if _failed_to_start(node)]
    decisions = {}
    for node in nodes:
        if node.name not in failed and not (failed and node.together):
            continue
        proved = {each["vmid"] for step in ("switch", "start") for each in node.containers_of(step) if "job" in each}
        down = (container for container in restarting(node) if node.together or container["vmid"] not in proved)
        decisions[node.name] = Decision(resumes=[resume for each in down for resume in _way_back(node, each)])
        if not node.failures:
            seen = f"{failed[0]} failed to start, and the nodes go back together"
            decisions[node.name]["result"] = summarise([], [node_failure("halted", seen)])
    return decisions


WATCH = Step("watch", "Read the jobs", "pct_watch")
WATCH_STEPS = (
    WATCH,
    Step("judge", "Judge the jobs", containers=no_containers, after_failure=True, decide=_judge_jobs),
    Step(
        "reset",
        "Stop the jobs that are to be resumed",
        "pct_gpu_reset",
        lambda node: _choices(node, "reset", None),
        only_with=("restarts",),
        after_failure=True,
    ),
    ASSERT._replace(only_with=("restarts",)),
    *_start_steps("", "them again", "restarts"),
)

_UNDO = Step("", "", containers=no_containers, only_with=("rollback_auto",), after_failure=True)
UNDO_STEPS = (
    _UNDO._replace(name="undo", title="Choose what goes back", decide=_plan_the_way_back),
    # The switch comes first, since it is refused if someone else has taken the container over in the meantime.
    _UNDO._replace(
        name="undo_switch",
        title="Switch back to what was running",
        module="pct_deploy",
        containers=lambda node: _choices(node, "start", None),
        options=lambda _node: {"state": "switched"},
    ),
    _UNDO._replace(
        name="undo_reset",
        title="Stop the job that failed",
        module="pct_gpu_reset",
        containers=lambda node: _choices(node, "reset", "undo_switch"),
    ),
    *_start_steps("undo_", "what was running", "rollback_auto"),
)
