"""Builds every ansible-playbook command that a report prints. No I/O.

Any advice or note that names one of our playbooks, as in "run status.yml", gets the whole command for it.
"""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

from ...module_utils._core.results.job import StartAgain
from ...module_utils._core.results.node import ContainerResult
from .._run.node_run import NodeRun
from .._run.workflows import WORKFLOWS

_MENTION = re.compile(r"(?<![\w/.-])([a-z]+)\.yml\b((?: -e \w+=\w+)*)")
_PLAIN_VALUE = re.compile(r"[\w.,/@:+-]+")
_NO_PLAYBOOKS = ("variables", "job")  # only roles run these workflows
_STARTING = ("redeploy", "restart", "rollback")


class NextSteps:
    """Makes the commands for one container, or for the whole node if `facts` is None."""

    def __init__(self, node: NodeRun, facts: ContainerResult | None) -> None:
        self._node = node
        self._facts = facts
        self._starts = facts.get("starts", []) if facts else []
        chosen = node.setup["jobs"]
        own = [chosen.get(str(facts["vmid"])), chosen.get(facts["name"])] if facts else []
        self._job = next(filter(None, [facts.get("job_name") if facts else None, *own]), None)

    def named_in(self, text: str, job: str | None = None, code: str = "") -> list[str]:
        """Gives a command for each playbook that a text names. `job` and `code` say what the text is about."""
        commands: list[str | None] = []
        for playbook, given in dict(_MENTION.findall(text)).items():
            if playbook not in WORKFLOWS or playbook in _NO_PLAYBOOKS:
                continue
            variables = dict(re.findall(r"(\w+)=(\w+)", given))
            # A name that means no job would fail status.yml too, and a stranger on the GPUs is not the named job.
            is_general = (code == "no_job" and playbook == "status") or (code == "memory_held" and playbook == "reset")
            if is_general and playbook == "reset" and self._node.setup["declares_jobs"] and self._job:
                continue  # no command stops only the stranger
            for name in [None] if is_general else self._jobs_meant(playbook, job):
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

    def _jobs_meant(self, playbook: str, job: str | None) -> list[str | None]:
        """Lists the job that the text or the run is about. A restart that is about none is for each that was stopped."""
        if job or self._job or playbook != "restart" or not self._facts:
            return [job or self._job]
        units = self._facts.get("units", [])
        return [each["job"] for each in self._starts if f"gpuops-job-{each['job']}.service" in units] or [None]

    def _start_of(self, job: str | None) -> StartAgain | None:
        return next((start for start in self._starts if start["job"] == job), None)

    def _to_keep(self, playbook: str, job: str | None) -> dict[str, Any]:
        """Returns the variables that keep other jobs running, and a restarted job as it ran."""
        variables: dict[str, Any] = {}
        beside_others = job and any(start["job"] != job for start in self._starts)
        by_hand = not self._node.setup["declares_jobs"]
        if playbook in (*_STARTING, "reset") and beside_others and by_hand:
            variables["gpu_reset_scope"] = "job"
        if playbook == "restart" and (start := self._start_of(job)):
            variables["gpu_job_extra_args"] = start["extra_args"]
            variables["gpu_restart_deployment"] = None if start["is_current"] else "running"
            # The inventory's gpu_devices may be another job's.
            variables["gpu_devices"] = ",".join(start["devices"]) or "[]" if beside_others and by_hand else None
        return variables

    def _command(self, playbook: str, job: str | None, variables: dict[str, Any]) -> str | None:
        node, commands, start = self._node, self._node.state["commands"], self._start_of(job)
        ships = WORKFLOWS[playbook].ships
        if not commands or (ships and commands["to_ship"] is None):
            return None
        only = ",".join(map(str, node.setup["only"]))
        if playbook in _STARTING and (node.together or (start and start["is_rank"])):
            limit, where = node.run["limit"], {"gpu_fleet_mode": "together", "gpu_only": only}
            variables = {**variables, "gpu_devices": None}
        else:
            limit, where = node.name, {"gpu_only": str(self._facts["vmid"]) if self._facts else only}
        given = {name: value for name, value in {**where, **variables, "gpu_job_name": job}.items() if value}
        plain = [f"{name}={value}" for name, value in given.items() if _PLAIN_VALUE.fullmatch(str(value))]
        quoted = {name: value for name, value in given.items() if not _PLAIN_VALUE.fullmatch(str(value))}
        words = ["ansible-playbook", playbook.join(commands["around_name"])]
        words += (commands["to_ship"] or []) if ships else commands["options"]
        words += ["-l", limit] if limit else []
        words += ["-e", " ".join(plain)] if plain else []
        words += ["-e", json.dumps(quoted)] if quoted else []
        return shlex.join(words)
