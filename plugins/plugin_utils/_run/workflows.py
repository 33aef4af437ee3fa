"""The table of workflows. Each playbook and each role is one row, and the order of steps is written only here."""

from __future__ import annotations

from ...module_utils._core.request import Purpose
from ...module_utils._core.results.common import FailureResult
from . import steps
from .node_run import NodeRun
from .resuming import UNDO_STEPS, WATCH_STEPS, standing_failures
from .step import Workflow

_GPUS = ("reset", "verify")
_EVERYTHING = (*_GPUS, "hold", "deploy", "job")


def _replacing(purpose: Purpose, deployment: str | None) -> Workflow:
    return Workflow(
        (*steps.replace_steps(purpose), *UNDO_STEPS),
        _EVERYTHING,
        barriers=("before_stop", "reset", "switch", "launch", "after_start"),
        halts=True,
        ships=deployment is None,
        gives_ranks=True,
        deployment=deployment,
    )


WORKFLOWS = {
    "variables": Workflow((steps.CHECK_VARIABLES,), _EVERYTHING, unnamed="either"),
    "status": Workflow((steps.STATUS,), (*_GPUS, "watch"), unnamed="container"),
    "verify": Workflow((steps.VERIFY, steps.ASSERT), _GPUS, unnamed="container"),
    "reset": Workflow(
        steps.RESET_STEPS, (*_GPUS, "hold"), barriers=("before_stop", "reset"), halts=True, unnamed="container"
    ),
    "doctor": Workflow((steps.DOCTOR,), (*_EVERYTHING, "attach_cards"), unnamed="either", verdict="checked"),
    "watch": Workflow(
        WATCH_STEPS, (*_GPUS, "watch", "start_timeout", "job_settle", "resume_args"), unnamed="container"
    ),
    "hold": Workflow((steps.HOLD,), ("hold",), unnamed="container"),
    "attach": Workflow(
        (steps.ATTACH,), (*_GPUS, "hold", "job", "attach"), halts=True, unnamed="container", verdict="done"
    ),
    "logs": Workflow((steps.LOGS,), ("logs",), verdict="read"),
    "exec": Workflow((steps.EXEC,), ("exec",), halts=True, verdict="ran"),
    "wait": Workflow((steps.WAIT,), ("wait", "watch")),
    "fetch": Workflow((steps.FETCH,), ("fetch",), verdict="fetched"),
    "remove": Workflow((steps.REMOVE,), ("hold_override",), halts=True, verdict="removed"),
    "deploy": Workflow(steps.DEPLOY_STEPS, _EVERYTHING, barriers=("switch",), halts=True, ships=True),
    "job": Workflow(steps.JOB_STEPS, _EVERYTHING, halts=True),
    "redeploy": _replacing("redeploy", None),
    "restart": _replacing("restart", "gpu_restart_deployment"),
    "rollback": _replacing("rollback", "previous"),
}


def workflow_of(node: NodeRun) -> Workflow:
    """Returns the workflow that a node goes through."""
    return WORKFLOWS[node.run["playbook"]]


def final_failures(node: NodeRun) -> list[FailureResult]:
    """Says why a node has not passed, once the run is over. It has passed only if every step that was due has."""
    return [*standing_failures(node), *workflow_of(node).failures_before(node, None)]
