"""Opens a run, and lists its tasks."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.settings import parse_target
from ..plugin_utils._run import compat
from ..plugin_utils._run.member import Member, current_run
from ..plugin_utils._run.state import Fleet, Run
from ..plugin_utils._run.steps import HOOKS
from ..plugin_utils._run.store import Store
from ..plugin_utils._run.variables import DEFAULT_FLEET, Variables, plain
from ..plugin_utils._run.workflows import WORKFLOWS

# These end each task on all hosts before the next, and start each module in a process of its own.
_STRATEGIES = ("linear", "debug")
_FEATURE_VARIABLES = {"rollback_auto": "gpu_rollback_auto", **{hook: f"gpu_hook_{hook}" for hook in HOOKS}}


class ActionModule(ActionBase):
    """With run_once it opens the run for all hosts, which join it at their first step. That saves a task for each."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        playbook, strategy = str(self._task.args["playbook"]), compat.strategy_of(self._task)
        if strategy.rpartition(".")[2] not in _STRATEGIES:
            raise AnsibleActionFail(
                f"The strategy {strategy} is not supported, so nothing was done. Give this play `strategy: linear`."
            )
        if "__gpu_task" in task_vars:  # this result replaces the one that the outer run still needs
            refusal = "A hook cannot use the roles of gpuops.proxmox. It can use the modules."
            return {"failed": True, "msg": refusal, "run": current_run(task_vars)}
        folder = compat.temporary_folder(f"{compat.play_id(self._task)}-{playbook}")
        key = (compat.task_id(self._task), task_vars["ansible_play_batch"][0])
        run = Store(folder).once(key, lambda: self._open(playbook, folder, task_vars))
        failures = [] if self._task.run_once else Member(task_vars, self._templar.template, run).progress.failures
        steps = WORKFLOWS[playbook].steps_with(run["features"])
        return {
            "run": run,
            "token": run["token"],
            "failures": failures,
            "serial": run["fleet"]["batch"] if run["fleet"]["mode"] == "rolling" and WORKFLOWS[playbook].halts else 0,
            "tasks": [{"step": step.name, "title": step.title, "file": step.tasks} for step in steps],
        }

    def _open(self, playbook: str, folder: str, task_vars: Mapping[str, Any]) -> Run:
        own = Variables(task_vars, self._templar.template)
        hosts = {name: Variables.of_host(task_vars, name) for name in task_vars["ansible_play_hosts_all"]}
        fleet = _fleet_of(own)
        set_by_inventory = self._task.run_once and fleet == _fleet_of(hosts[task_vars["inventory_hostname"]])
        features = [
            feature
            for feature, variable in _FEATURE_VARIABLES.items()
            if not all(host.is_default(variable) for host in (own, *hosts.values()))
        ]
        if playbook == "watch" and any(map(_may_restart, (own, *hosts.values()))):
            features.append("restarts")
        return Run(
            playbook=playbook,
            by_playbook=bool(self._task.run_once),
            limit=plain(task_vars.get("ansible_limit")),
            token=uuid.uuid4().hex,
            folder=folder,
            snapshot=compat.task_id(self._task),
            began=time.time(),
            check_mode=bool(self._task.check_mode),
            fleet=fleet,
            fleets_differ=bool(set_by_inventory) and any(_fleet_of(host) != fleet for host in hosts.values()),
            features=[*features, fleet["mode"]],
        )


def _fleet_of(host: Variables) -> Fleet:
    with suppress(GpuOpsError):  # the node reports that when it joins
        return host.fleet()
    return DEFAULT_FLEET


def _may_restart(host: Variables) -> bool:
    with suppress(GpuOpsError):
        return any(parse_target(entry).settings.watch.restarts for entry in host.entries(("watch",)))
    return True
