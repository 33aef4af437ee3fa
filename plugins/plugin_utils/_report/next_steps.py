"""Builds every ansible-playbook command that a report prints. No I/O.

Advice, notes and cautions only name a playbook. Where one tells the operator to run it, as in "run status.yml" or
"resume it with restart.yml -e name=value", the report adds the whole command for that node, container and job.
"""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from ...module_utils._core.results.job import StartAgain
from ...module_utils._core.results.node import ContainerResult
from .._run.node_run import NodeRun
from .._run.workflows import WORKFLOWS

_STEP = re.compile(r"\b(?:run|use|with|or|against) ([a-z]+)\.yml\b((?: -e \w+=[\w.,:/-]*\w)*)", re.IGNORECASE)
_PLAIN_VALUE = re.compile(r"[\w.,/@:+-]+")
_TEMPLATE = re.compile(r"\{[{%#]")
_NEVER_PRINTED = ("variables", "job", "exec")  # only roles run the first two, and exec needs the user's command
_STARTING = ("redeploy", "restart", "rollback")


class NextSteps:
    """Makes the commands for one container, or for the whole node if `facts` is None."""

    def __init__(self, node: NodeRun, facts: ContainerResult | None) -> None:
        self._node = node
        self._facts = facts
        self._starts = facts.get("starts", []) if facts else []
        self._declared = node.setup["declared_jobs"]
        chosen = node.setup["jobs"]
        own = [facts.get("job_name"), chosen.get(str(facts["vmid"])), chosen.get(facts["name"])] if facts else []
        self._job = next(filter(None, own), None)

    def named_in(self, text: str, job: str | None = None, code: str = "") -> list[str]:
        """Gives a command for each playbook that a text says to run. `job` and `code` say what the text is about."""
        commands: list[str | None] = []
        for playbook, given in dict(_STEP.findall(text)).items():
            if playbook in WORKFLOWS and playbook not in _NEVER_PRINTED:
                variables = dict(re.findall(r"(\w+)=(\S+)", given))
                for name in self._jobs_meant(playbook, job, code):
                    commands.append(self._command(playbook, name, {**self._to_keep(playbook, name), **variables}))
        return list(filter(None, commands))

    def rollback(self) -> str | None:
        """Gives the command that goes back from a failed start, and takes up the run that it replaced."""
        facts = self._facts
        if not facts or not facts.get("rollback_to") or "watch" in self._node.results or "rolled_back_to" in facts:
            return None
        # Each rank has numbers of its own.
        target = {} if self._node.together else {"gpu_rollback_to": facts["rollback_to"]}
        return self._command("rollback", self._job, {**target, "gpu_job_extra_args": facts.get("rollback_args")})

    def _jobs_meant(self, playbook: str, job: str | None, code: str) -> list[str | None]:
        """Lists the jobs that get a command each. None stands for a command without a job's name."""
        if playbook == "attach" or (code, playbook) == ("no_job", "status"):
            return [None]
        if (code, playbook) == ("memory_held", "reset"):  # a named reset would miss a holder that is no job of ours
            return [] if self._declared and self._job else [None]
        if job or self._job or not self._facts:
            return [job or self._job]
        if playbook == "restart":
            stopped = self._facts.get("units", [])
            return [each["job"] for each in self._starts if f"gpuops-job-{each['job']}.service" in stopped] or [None]
        return [None]

    def _start_of(self, job: str | None) -> StartAgain | None:
        return next((start for start in self._starts if start["job"] == job), None)

    def _to_keep(self, playbook: str, job: str | None) -> dict[str, Any]:
        """Returns the variables that keep other jobs running, and that start a job as it ran."""
        variables: dict[str, Any] = {}
        start = self._start_of(job)
        others = {self._job, *(each["job"] for each in self._starts)} - {None, job}
        at_risk = job and others - {*self._declared}
        if at_risk and playbook in (*_STARTING, "reset"):
            variables["gpu_reset_scope"] = "job"
        # A restart adds the resume arguments by itself, but ahead of the extra ones, which would then outrank them.
        if start and (playbook == "redeploy" or (playbook == "restart" and not start["resumes_by_itself"])):
            variables["gpu_job_extra_args"] = start["arguments"]
        if start and playbook == "restart":
            variables["gpu_restart_deployment"] = None if start["is_current"] else "running"
            # The gpu_devices of the inventory, or of this run, may be another job's.
            variables["gpu_devices"] = ",".join(start["devices"]) or ("[]" if at_risk else None)
        return variables

    def _command(self, playbook: str, job: str | None, variables: dict[str, Any]) -> str | None:
        node, commands, start = self._node, self._node.state["commands"], self._start_of(job)
        if not commands or (WORKFLOWS[playbook].ships and not commands["can_ship"]):
            return None
        only = ",".join(map(str, node.setup["only"]))
        if playbook in _STARTING and (node.together or (start and start["is_rank"])):
            limit, where = node.run["limit"], {"gpu_fleet_mode": "together", "gpu_only": only}
            variables = {**variables, "gpu_devices": None}  # each rank has its own
        else:
            limit, where = node.name, {"gpu_only": str(self._facts["vmid"]) if self._facts else only}
        own = {name: value for name, value in {**where, **variables, "gpu_job_name": job}.items() if value}
        words = ["ansible-playbook", playbook.join(commands["around_name"]), *commands["options"]]
        words += ["-l", limit] if limit else []
        return shlex.join([*words, *_as_options({**commands["variables"].get(playbook, {}), **own})])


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
