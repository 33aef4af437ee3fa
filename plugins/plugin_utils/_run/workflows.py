"""The table of workflows. Each playbook and each role is one row, and the order of steps is written only here."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from . import steps
from .resuming import UNDO_STEPS, WATCH_STEPS
from .steps import Step


class Workflow(NamedTuple):
    """What a playbook or role does."""

    steps: tuple[Step, ...]
    reads: tuple[str, ...]  # the groups of variables, or single options, that it needs; no others are evaluated
    barriers: tuple[str, ...] = ()  # steps that nodes which go together begin only if all have passed so far
    halts: bool = False  # whether failed nodes keep later batches from running
    ships: bool = False  # whether it sends the sources
    deployment: str | None = None  # otherwise, the recorded deployment that it uses by default
    restart: str = "never"  # or changed, or always
    uses_resume_args: bool = False
    verdict: str | None = None  # of a container that has passed, where there is no more to say

    def step(self, name: str) -> Step:
        """Finds one of its steps."""
        return next(step for step in (*self.steps, steps.ON_FAILURE) if step.name == name)

    def steps_with(self, features: Collection[str]) -> list[Step]:
        """The steps that become tasks. Ansible forks a worker for each node and task, even to skip it."""
        every = (*self.steps, steps.ON_FAILURE)
        return [step for step in every if not step.only_with or any(name in features for name in step.only_with)]


_GPUS = ("reset", "verify")
_EVERYTHING = (*_GPUS, "hold", "deploy", "job")
_REPLACE_THE_JOB = Workflow(
    (
        steps.STAGE,
        steps.BEFORE_STOP,
        steps.RESET_STAGED,
        steps.ASSERT,
        steps.SWITCH,
        steps.SMOKE_STAGED,
        steps.LAUNCH,
        steps.START_STAGED,
        steps.AFTER_START,
        *UNDO_STEPS,
    ),
    _EVERYTHING,
    barriers=("before_stop", "reset", "switch", "launch", "after_start"),
    halts=True,
    restart="always",
)

WORKFLOWS = {
    "variables": Workflow((steps.CHECK_VARIABLES,), _EVERYTHING),
    "status": Workflow((steps.STATUS,), (*_GPUS, "watch")),
    "verify": Workflow((steps.VERIFY, steps.ASSERT), _GPUS),
    "reset": Workflow(
        (steps.LOOK, steps.BEFORE_STOP, steps.RESET, steps.ASSERT),
        (*_GPUS, "hold"),
        barriers=("before_stop", "reset"),
        halts=True,
    ),
    "doctor": Workflow((steps.DOCTOR,), _EVERYTHING, verdict="checked"),
    "watch": Workflow(WATCH_STEPS, (*_GPUS, "watch", "start_timeout", "job_settle", "resume_args")),
    "hold": Workflow((steps.HOLD,), ("hold",)),
    "logs": Workflow((steps.LOGS,), ("logs",), verdict="read"),
    "exec": Workflow((steps.EXEC,), ("exec",), halts=True, verdict="ran"),
    "deploy": Workflow((steps.STAGE, steps.SWITCH_TOGETHER), _EVERYTHING, barriers=("switch",), halts=True, ships=True),
    "job": Workflow((steps.SMOKE, steps.START, steps.AFTER_START), _EVERYTHING, halts=True),
    "redeploy": _REPLACE_THE_JOB._replace(ships=True, restart="changed"),
    "restart": _REPLACE_THE_JOB._replace(deployment="current", uses_resume_args=True),
    "rollback": _REPLACE_THE_JOB._replace(deployment="previous"),
}
