"""Builds every ansible-playbook command that a report prints. No I/O.

A failure or a note says which playbooks to run. This adds the node, the container, the job and the operator's options.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from ...module_utils._core.mask import MASK
from ...module_utils._core.results.common import NextStep
from ...module_utils._core.results.job import StartAgain
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.settings import AUTO
from .._play.node import NodePlay
from .._play.pasting import variables_for
from .._settings.playbooks import PLAYBOOKS, STARTING

_PLAIN_VALUE = re.compile(r"[\w.,/@:+*-]+")
_TEMPLATE = re.compile(r"\{[{%#]")


class NextSteps:
    """Makes the commands for one container, or for the whole node if `facts` is None."""

    def __init__(self, node: NodePlay, facts: ContainerResult | None) -> None:
        self._node = node
        self._facts = facts
        self._starts = facts.get("starts", []) if facts else []
        self._declared = {name for each in node.targets for name in (*each.settings.spared, *each.settings.of_jobs)}
        self._job = facts.get("job_name") if facts else None
        if facts and not self._job and node.target_of(facts).settings.reset.scope == "job":
            self._job = node.target_of(facts).settings.job.name

    def commands(self, steps: Iterable[NextStep], job: str | None = None, code: str = "") -> list[str]:
        """Gives the commands for these steps. `job` and `code` say what the advice is about."""
        commands = (
            dict(variables)["command"]
            if playbook == "on the node"
            else self._command(playbook, name, {**self._to_keep(playbook, name), **dict(variables)}, code)
            for playbook, variables in steps
            if not self._would_stop_other_jobs(playbook, dict(variables), code)
            for name in self._jobs_meant(playbook, job, code)
        )
        return list(filter(None, commands))

    def _would_stop_other_jobs(self, playbook: str, variables: Mapping[str, Any], code: str) -> bool:
        """Whether a step is a reset of the whole container, in a play for one of several declared jobs."""
        is_whole = (code, playbook) == ("memory_held", "reset") and "gpu_devices" not in variables
        return is_whole and bool(self._job and self._declared)

    def rollback(self) -> str | None:
        """Gives the command that goes back from a failed start, and takes up the run that it replaced."""
        facts = self._facts
        is_unclear = facts and any(found["code"] == "resume_unclear" for found in facts["failures"])
        if (
            not facts
            or not facts.get("rollback_to")
            or self._node.playbook == "watch"
            or "rolled_back_to" in facts
            or is_unclear
        ):
            return None
        # Each rank has numbers of its own.
        target = {} if self._node.setup["together"] else {"gpu_rollback_to": facts["rollback_to"]}
        return self._command(
            "rollback", self._job, {**target, "gpu_job_resume": facts.get("rollback_goes_on") and "true"}
        )

    def _jobs_meant(self, playbook: str, job: str | None, code: str) -> list[str | None]:
        """Lists the jobs that get a command each. None stands for a command without a job's name."""
        if playbook == "again":
            return [self._job]
        if playbook == "attach" or (code, playbook) == ("no_job", "status"):
            return [None]
        if (code, playbook) == ("memory_held", "reset"):  # a named reset would miss a holder that is no job of ours
            return [None]
        if job or self._job or not self._facts:
            return [job or self._job]
        if playbook == "restart":
            stopped = self._facts.get("units", [])
            return [each["job"] for each in self._starts if f"gpuops-job-{each['job']}.service" in stopped] or [None]
        return [None]

    def _refused_as(self, code: str) -> list[tuple[int, str | None]]:
        """Lists the node's jobs that have failed with this code, by VMID and name."""
        entries = (facts for step in self._node.steps for facts in self._node.containers_of(step))
        failed = (facts for facts in entries if any(found["code"] == code for found in facts["failures"]))
        return list(dict.fromkeys((facts["vmid"], facts.get("job_name")) for facts in failed))

    def _start_of(self, job: str | None) -> StartAgain | None:
        return next((start for start in self._starts if start["job"] == job), None)

    def _to_keep(self, playbook: str, job: str | None) -> dict[str, Any]:
        """Returns the variables that restart a job as it ran, beside the jobs that the inventory does not declare."""
        start = self._start_of(job)
        others = {each["job"] for each in self._starts} - {job, *self._declared}
        beside = {"gpu_reset_scope": "job"} if job and others and playbook in (*STARTING, "reset") else {}
        if not start or playbook != "restart" or not self._facts:
            return beside
        # The gpu_devices of the inventory, or of this play, may be another job's.
        settings = self._node.target_of(self._facts).settings.of_job(start["job"])
        given = [AUTO] if settings.auto_devices else list(settings.devices)
        devices: dict[str, Any] = (
            {} if given in ([], start["devices"]) else {"gpu_devices": ",".join(start["devices"]) or []}
        )
        return {"gpu_restart_deployment": None if start["is_current"] else "running", **devices, **beside}

    def _command(self, playbook: str, job: str | None, variables: dict[str, Any], code: str = "") -> str | None:
        """Returns None unless the command can be given whole. A part that is left out may be a protection."""
        node, invocation, start = self._node, self._node.setup["started_with"], self._start_of(job)
        is_again = playbook == "again"
        playbook = node.playbook if is_again else playbook
        # After a role, only the user's own play knows what to deploy.
        if not invocation or ((PLAYBOOKS[playbook].ships or is_again) and not node.setup["by_playbook"]):
            return None
        only = ",".join(map(str, node.setup["only"]))
        spans_nodes = playbook in STARTING and (node.setup["together"] or (start and start["is_rank"]))
        if spans_nodes:
            limit, where = node.setup["limit"], {"gpu_fleet_mode": "together", "gpu_only": only}
            variables = {**variables, "gpu_devices": None}  # each rank has its own
        else:
            limit, where = node.name, {"gpu_only": str(self._facts["vmid"]) if self._facts else only}
        if is_again:  # only for the refused jobs: gpu_job_resume=false would also repeat one that has finished
            refused = self._refused_as(code)
            if spans_nodes or len(refused) == len(node.targets):
                where, job = {}, None
            elif self._facts:
                job = ",".join(name for vmid, name in refused if name and vmid == self._facts["vmid"])
        own = {
            name: value for name, value in {**where, **variables, "gpu_job_name": job}.items() if value or value == []
        }
        words = ["ansible-playbook", playbook.join(invocation["around_name"]), *invocation["options"]]
        words += ["-l", limit] if limit else []
        command = shlex.join([*words, *_as_options({**variables_for(playbook, invocation, is_again), **own})])
        return None if MASK in command else command


def _as_options(variables: Mapping[str, Any]) -> list[str]:
    """Writes variables for -e: as name=value where that keeps the value as it is, and as a mapping otherwise."""
    plain, quoted = [], []
    for name, value in variables.items():
        is_text = isinstance(value, str) or (name.startswith("gpu_") and isinstance(value, int))
        if is_text and _PLAIN_VALUE.fullmatch(str(value)):
            plain.append(f"{name}={value}")
        else:
            text = json.dumps(value, ensure_ascii=False)
            # Recorded arguments come from the container, and the controller must not evaluate them.
            quoted.append(f'"{name}": {"!unsafe " if _TEMPLATE.search(text) else ""}{text}')
    return [*(["-e", " ".join(plain)] if plain else []), *(["-e", f"{{{', '.join(quoted)}}}"] if quoted else [])]
