"""The steps that workflows are made of: which module each calls, for which containers, with which options. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from ...module_utils._core.results.node import ContainerResult
from .state import Decision

if TYPE_CHECKING:
    from .sequence import Progress


class Choice(NamedTuple):
    """A container that a step is for, and the settings that are laid over its own."""

    names: tuple[int | str, ...]  # whichever of them gpu_containers uses
    settings: dict[str, Any]


def _all(node: Progress) -> list[Choice]:
    return node.chosen


def no_containers(_node: Progress) -> list[Choice]:
    """For a step that calls no module."""
    return []


class Step(NamedTuple):
    """One task of a run. It is due on a node if `containers` gives any."""

    name: str  # as in the report's timings
    title: str
    module: str = ""
    containers: Callable[[Progress], list[Choice]] = _all
    options: Callable[[Progress], dict[str, Any]] = lambda _node: {}
    tasks: str = "step.yml"  # the file of the role `gpu` that runs it
    only_with: tuple[str, ...] = ()  # features of the run; without any of them, the step is left out
    dry_run: bool = False
    after_failure: bool = False  # whether it may run on a node that has failed
    decide: Callable[[Sequence[Progress]], dict[str, Decision]] | None = None  # first, once for all nodes


def _restarts(node: Progress, container: ContainerResult) -> bool:
    if node.together and node.workflow.restart == "changed":
        return node.decision.get("restart", True)
    return container.get("needs_restart", False)


def restarting(node: Progress) -> list[ContainerResult]:
    """The staged containers whose job is stopped and started."""
    return [container for container in node.containers_of("stage") if _restarts(node, container)]


def _as_staged(node: Progress, containers: Iterable[ContainerResult], pin: bool = True, **more: Any) -> list[Choice]:
    """Hands on what earlier steps settled, so that a concurrent run cannot change it in between."""
    switched = {container["vmid"]: container for container in node.containers_of("switch")}
    choices = []
    for container in containers:
        settings = {**more, "rank_env": node.ranks.get(str(container["vmid"]))}
        if "devices" in container:
            settings["devices"] = container["devices"]
        if _restarts(node, container):
            settings["token"] = node.run["token"]
        if pin:
            settings["deployment"] = switched.get(container["vmid"], container)["deployment"]["number"]
        else:
            settings["release"] = container["deployment"]["release"]
        choices.append(Choice((container["vmid"], container["name"]), settings))
    return choices


def can_start_with_switch(node: Progress) -> bool:
    """Whether nothing comes between the switch and the start in any of the node's containers."""
    return node.workflow.restart != "never" and all(
        container["needs_switch"] and _restarts(node, container) and not container["has_smoke"]
        for container in node.containers_of("stage")
    )


def _to_look_at(node: Progress) -> list[Choice]:
    return node.chosen if node.together or "before_stop" in node.setup["hooks"] else []


def _to_stage(node: Progress) -> list[Choice]:
    may_stop = node.decision.get("stop_with_stage") and node.workflow.restart != "never"
    return [choice._replace(settings={"stop_token": node.run["token"]} if may_stop else {}) for choice in node.chosen]


def _stage_options(node: Progress) -> dict[str, Any]:
    restart = node.workflow.restart
    return {
        "state": "present" if restart == "never" and not node.together else "staged",
        # Another node's change restarts this one too, so it has to be ready for that.
        "restart": "always" if restart == "changed" and node.together else restart,
        "snapshot": node.run["snapshot"],
    }


def _to_switch(node: Progress) -> list[Choice]:
    if node.run["check_mode"]:
        return []
    staged = node.containers_of("stage")
    if node.workflow.restart == "never":
        return _as_staged(node, staged, pin=False) if node.together else []
    differing = (container for container in staged if container["needs_switch"])
    return _as_staged(node, differing, pin=bool(node.workflow.deployment))


def _switch_options(node: Progress) -> dict[str, Any]:
    state = "started" if node.decision.get("start_with_switch") else "switched"
    return {"state": state, "snapshot": node.run["snapshot"]}


def _to_smoke_test(node: Progress) -> list[Choice]:
    tested = (container for container in restarting(node) if container["has_smoke"])
    return [] if node.run["check_mode"] else _as_staged(node, tested)


def _to_launch(node: Progress) -> list[Choice]:
    return _as_staged(node, restarting(node), wait=False) if node.together and not node.run["check_mode"] else []


def _to_start(node: Progress) -> list[Choice]:
    switch = node.results.get("switch")
    if node.run["check_mode"] or (switch and switch.get("start_included")):
        return []
    return _as_staged(node, node.containers_of("stage"))


def _about_to_stop(node: Progress) -> bool:
    return bool(node.workflow.step("reset").containers(node))


def _has_started(node: Progress) -> bool:
    started = node.results.get("start")
    return not node.run["check_mode"] and bool(restarting(node) or (started and started["changed"]))


def _hook(name: str, title: str, is_due: Callable[[Progress], bool]) -> Step:
    def containers(node: Progress) -> list[Choice]:
        return node.chosen if name in node.setup["hooks"] and is_due(node) else []

    return Step(name, title, containers=containers, tasks="hook.yml", only_with=(name,))


CHECK_VARIABLES = Step("variables", "Check the variables", containers=no_containers)
LOOK = Step("look", "Plan the reset", "pct_gpu_reset", _to_look_at, only_with=("together", "before_stop"), dry_run=True)
RESET = Step("reset", "Stop the jobs and wait for their memory", "pct_gpu_reset")
VERIFY = Step("verify", "Read the GPUs", "pct_gpu_info")
STATUS = Step("status", "Read the GPUs and the jobs", "pct_gpu_info", options=lambda _node: {"jobs": True})
DOCTOR = Step("doctor", "Look for what would keep a job from the GPUs", "pct_doctor_info")
HOLD = Step("hold", "Place or lift the hold", "pct_hold")
LOGS = Step("logs", "Read the logs", "pct_logs")
EXEC = Step("exec", "Run the command", "pct_exec")
ASSERT = Step("assert", "Assert that the GPUs are free", containers=no_containers, tasks="assert.yml")
SMOKE = Step("smoke", "Run the smoke test", "pct_job", options=lambda _node: {"state": "tested"})
START = Step(
    "start",
    "Start the job and prove that it runs",
    "pct_job",
    options=lambda node: {"state": "awaited" if node.together else "started"},
)

# These work on what the stage step found.
STAGE = Step("stage", "Stage and check the code", "pct_deploy", _to_stage, _stage_options)
RESET_STAGED = RESET._replace(containers=lambda node: _as_staged(node, restarting(node)))
SWITCH = Step(
    "switch", "Switch the code, and start the job if that comes next", "pct_deploy", _to_switch, _switch_options
)
SWITCH_TOGETHER = SWITCH._replace(title="Switch the code", only_with=("together",))
SMOKE_STAGED = SMOKE._replace(containers=_to_smoke_test)
# Ranks wait for each other, so all are started before any is waited for.
LAUNCH = Step("launch", "Start the job on all nodes", "pct_job", _to_launch, only_with=("together",))
START_STAGED = START._replace(containers=_to_start)

BEFORE_STOP = _hook("before_stop", "Run gpu_hook_before_stop", _about_to_stop)
AFTER_START = _hook("after_start", "Run gpu_hook_after_start", _has_started)
ON_FAILURE = Step(
    "on_failure", "Run gpu_hook_on_failure", containers=no_containers, tasks="hook.yml", only_with=("on_failure",)
)
HOOKS = (BEFORE_STOP.name, AFTER_START.name, ON_FAILURE.name)
