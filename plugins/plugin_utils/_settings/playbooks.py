"""Which variables each playbook or role reads, and which job it means. Its steps are in playbooks/ and roles/."""

from __future__ import annotations

from typing import Literal, NamedTuple

STARTING = ("redeploy", "restart", "rollback")
STOPPING = (*STARTING, "reset", "attach", "watch")


class Playbook(NamedTuple):
    """How a playbook, and the role of the same name, takes its variables."""

    reads: tuple[str, ...]  # the groups of variables, or single options, that it needs. No others are evaluated
    # What it is for without gpu_job_name: the container's only job, the whole container, or whichever of them fits.
    unnamed: Literal["only_job", "container", "either"] = "only_job"
    changes_nodes: bool = False  # whether gpu_fleet_mode applies
    ships: bool = False  # whether it sends the sources
    verdict: str | None = None  # of a container that has passed, where there is no more to say


_GPUS = ("reset", "verify")
_EVERYTHING = (*_GPUS, "hold", "deploy", "job")
PLAYBOOKS = {
    "variables": Playbook(_EVERYTHING, "either"),
    "status": Playbook((*_GPUS, "watch"), "container"),
    "verify": Playbook(_GPUS, "container"),
    "reset": Playbook((*_GPUS, "hold"), "container", changes_nodes=True),
    "doctor": Playbook((*_EVERYTHING, "attach_cards"), "either", verdict="checked"),
    "watch": Playbook((*_GPUS, "watch", "start_timeout", "job_settle", "resume_args", "resume"), "container"),
    "hold": Playbook(("hold",), "container"),
    "attach": Playbook((*_GPUS, "hold", "job", "attach"), "container", changes_nodes=True, verdict="done"),
    "logs": Playbook(("logs",), verdict="read"),
    "exec": Playbook(("exec",), changes_nodes=True, verdict="ran"),
    "wait": Playbook(("wait", "watch")),
    "fetch": Playbook(("fetch",), verdict="fetched"),
    "remove": Playbook(("hold_override",), changes_nodes=True, verdict="removed"),
    "deploy": Playbook(_EVERYTHING, changes_nodes=True, ships=True),
    "job": Playbook(_EVERYTHING, changes_nodes=True),
    "redeploy": Playbook(_EVERYTHING, changes_nodes=True, ships=True),
    "restart": Playbook(_EVERYTHING, changes_nodes=True),
    "rollback": Playbook(_EVERYTHING, changes_nodes=True),
}
