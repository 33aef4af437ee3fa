"""The steps that workflows are made of: which module each calls, for which containers, with which options. No I/O."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ...module_utils._core.request import PHASES, Phase, Purpose, Request
from ...module_utils._core.results.common import Caution
from ...module_utils._core.results.node import ContainerResult
from .node_run import NodeRun
from .step import ON_FAILURE, Step, StepTarget, all_containers, no_containers


def restarting(node: NodeRun) -> list[ContainerResult]:
    """Lists the staged containers whose job is stopped and started. Ranks restart all together or not at all."""
    restart = node.decision.get("restart", True)
    return [container for container in node.containers_of("stage") if container.get("needs_restart") and restart]


def due_cautions(node: NodeRun, container: ContainerResult) -> list[Caution]:
    """Lists a container's cautions. Those from the staging count only if it has passed and the job is to restart."""
    staged = node.results.get("stage")
    goes_ahead = not staged or (not staged["failures"] and node.decision.get("restart", True))
    return container.get("cautions", []) if goes_ahead else []


def _stage(restart: str, purpose: Purpose = "redeploy") -> Step:
    """Makes the step that stages. `restart` is the option of pct_deploy."""

    def options(node: NodeRun) -> dict[str, Any]:
        return {
            "state": "present" if restart == "never" and not node.together else "staged",
            # Another node's change restarts this one too, so it has to be ready for that.
            "restart": "always" if restart == "changed" and node.together else restart,
            "snapshot": node.run["snapshot"],
            "purpose": purpose,
        }

    return Step("stage", "Stage and check the code", "pct_deploy", options=options)


def _staged_targets(purpose: Purpose, phases: tuple[Phase, ...], together: bool, node: NodeRun) -> list[StepTarget]:
    """Asks for these phases of each staged container's replacement. Check mode only plans the stop."""
    if node.together != together or (node.run["check_mode"] and "stop" not in phases):
        return []
    targets = []
    for container in node.containers_of("stage"):
        restarts = container in restarting(node)
        if restarts or ("prove" in phases and not node.run["check_mode"]):
            request = Request(
                id=node.run["token"],
                purpose=purpose,
                # A job that runs as it should is only proved, or launched if it has ended since the staging.
                phases=phases if restarts else ("switch", "smoke", "launch", "prove"),
                continues=restarts and "stop" not in phases,
                group=node.run["token"],
                staged=container["staged"],
                lineup=node.decision.get("lineup"),
                rank_env=node.ranks.get(str(container["vmid"])),
                goes_back=node.setup["rollback_auto"] and not together,
            )
            targets.append(StepTarget((container["vmid"], container["name"]), request))
    return targets


def replace_steps(purpose: Purpose) -> tuple[Step, ...]:
    """Lists the steps that stage and replace a job. Nodes that go together end a call wherever they must wait."""

    def part(name: str, title: str, *phases: Phase) -> Step:
        targets = partial(_staged_targets, purpose, phases, True)
        return Step(name, title, "pct_replace", targets, needs=("together",))

    whole = partial(_staged_targets, purpose, PHASES, False)
    return (
        _stage("changed" if purpose == "redeploy" else "always", purpose),
        _hook("before_stop", lambda node: bool(restarting(node))),
        Step("replace", "Replace the job and prove that it runs", "pct_replace", whole, needs=("apart",)),
        part("reset", RESET.title, "stop", "verify"),
        ASSERT,
        part("switch", "Switch the code and run the smoke test", "switch", "smoke"),
        part("launch", "Launch the job", "launch"),  # ranks wait for each other, so none is proved before all run
        part("start", "Prove that the job runs", "prove"),
        _hook("after_start", lambda node: bool(restarting(node)) and not node.run["check_mode"]),
    )


def _hook(name: str, is_due: Callable[[NodeRun], bool]) -> Step:
    def containers(node: NodeRun) -> list[StepTarget]:
        return all_containers(node) if name in node.setup["hooks"] and is_due(node) else []

    return Step(name, f"Run gpu_hook_{name}", containers=containers, tasks="hook.yml", needs=(name,))


def _to_look_at(node: NodeRun) -> list[StepTarget]:
    return all_containers(node) if node.together or "before_stop" in node.setup["hooks"] else []


def _has_started(node: NodeRun) -> bool:
    return "start" in node.results and node.results["start"]["changed"] and not node.run["check_mode"]


HOOKS = ("before_stop", "after_start", ON_FAILURE.name)
CHECK_VARIABLES = Step("variables", "Check the variables", containers=no_containers)
VERIFY = Step("verify", "Read the GPUs", "pct_gpu_info")
STATUS = Step("status", "Read the GPUs and the jobs", "pct_gpu_info", options=lambda _node: {"jobs": True})
DOCTOR = Step("doctor", "Look for what would keep a job from the GPUs", "pct_doctor_info")
ATTACH = Step("attach", "Attach or detach the GPUs", "pct_attach")
HOLD = Step("hold", "Place or lift the hold", "pct_hold")
LOGS = Step("logs", "Read the logs", "pct_logs")
EXEC = Step("exec", "Run the command", "pct_exec")
WAIT = Step("wait", "Wait for the job to end", "pct_wait")
FETCH = Step("fetch", "Fetch the results", "pct_fetch")
REMOVE = Step("remove", "Remove the job", "pct_remove")
ASSERT = Step("assert", "Assert that the GPUs are free", containers=no_containers, tasks="assert.yml")
RESET = Step("reset", "Stop the jobs and wait for their memory", "pct_gpu_reset")

RESET_STEPS = (
    Step("look", "Plan the reset", "pct_gpu_reset", _to_look_at, needs=("look_first",), dry_run=True),
    _hook("before_stop", lambda node: bool(node.setup["containers"])),
    RESET,
    ASSERT,
)
DEPLOY_STEPS = (
    _stage("never"),
    Step(
        "switch",
        "Switch the code",
        "pct_deploy",
        lambda node: all_containers(node) if node.together and not node.run["check_mode"] else [],
        lambda node: {"state": "switched", "snapshot": node.run["snapshot"], "lineup": node.decision.get("lineup")},
        needs=("together",),
    ),
)
JOB_STEPS = (
    Step("smoke", "Run the smoke test", "pct_job", options=lambda _node: {"state": "tested"}),
    Step("start", "Start the job and prove that it runs", "pct_job", options=lambda _node: {"state": "started"}),
    _hook("after_start", _has_started),
)
