"""Opens a run, and lists its tasks."""

from __future__ import annotations

import atexit
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.settings import parse_target, watching_settings
from ..plugin_utils._run import compat
from ..plugin_utils._run.finish import publish_abandoned
from ..plugin_utils._run.member import Member, current_run
from ..plugin_utils._run.run_store import RunStore
from ..plugin_utils._run.setup import remove_old_report
from ..plugin_utils._run.state import Fleet, Invocation
from ..plugin_utils._run.steps import HOOKS
from ..plugin_utils._run.variables import DEFAULT_FLEET, Variables, plain
from ..plugin_utils._run.workflows import WORKFLOWS

# These strategies end each task on all hosts before the next, and start each module in a process of its own.
_STRATEGIES = ("linear", "debug")
_FEATURE_VARIABLES = {"rollback_auto": "gpu_rollback_auto", **{hook: f"gpu_hook_{hook}" for hook in HOOKS}}


# Ansible imports an action before it forks the workers, so this runs once, as ansible-playbook ends.
atexit.register(publish_abandoned)


class ActionModule(ActionBase):
    """Opens a run. With run_once, the other hosts join the run at their first step, which saves a task per host."""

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
        folder = compat.temporary_folder(f"run-{compat.play_id(self._task)}-{playbook}")
        key = (compat.task_id(self._task), task_vars["ansible_play_batch"][0])
        run = RunStore(folder).once(key, lambda: self._open(playbook, folder, task_vars))
        failures = [] if self._task.run_once else Member(task_vars, self._templar.template, run).node.failures
        steps = WORKFLOWS[playbook].steps_with(run["features"])
        return {
            "run": run,
            "token": run["token"],
            "failures": failures,
            "serial": run["fleet"]["batch"] if run["fleet"]["mode"] == "rolling" and WORKFLOWS[playbook].halts else 0,
            "tasks": [{"step": step.name, "title": step.title, "file": step.tasks} for step in steps],
        }

    def _open(self, playbook: str, folder: str, task_vars: Mapping[str, Any]) -> Invocation:
        own = Variables(task_vars, self._templar.template)
        hosts = {name: Variables.of_host(task_vars, name) for name in task_vars["ansible_play_hosts_all"]}
        fleet = _fleet_of(own)
        set_by_inventory = self._task.run_once and fleet == _fleet_of(hosts[task_vars["inventory_hostname"]])
        remove_old_report(playbook, (own, *hosts.values()))
        return Invocation(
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
            declared_jobs=_declared_jobs([own, *hosts.values()]),
            features=self._features(playbook, fleet, [own, *hosts.values()]),
            last_host=task_vars["ansible_play_batch"][-1],
        )

    def _features(self, playbook: str, fleet: Fleet, hosts: Sequence[Variables]) -> list[str]:
        """Lists the features that any node may need. A variable counts if it is set, whatever its value.

        A role gets all steps, because no host can see the parameters that the role has on another.
        """
        by_role = not self._task.run_once
        features = [
            name
            for name, variable in _FEATURE_VARIABLES.items()
            if by_role or any(variable in host.raw for host in hosts)
        ]
        features.append("together" if fleet["mode"] == "together" else "apart")
        if "together" in features or "before_stop" in features:
            features.append("look_first")
        return [*features, "restarts"] if playbook == "watch" and any(map(_may_restart, hosts)) else features


def _fleet_of(host: Variables) -> Fleet:
    with suppress(GpuOpsError):  # the node reports the error when it joins
        return host.fleet()
    return DEFAULT_FLEET


def _declared_jobs(hosts: Sequence[Variables]) -> list[str]:
    """Lists the names in the gpu_jobs of all hosts. Only a run that names a job needs them."""
    names: set[str] = set()
    for host in hosts if any("gpu_job_name" in host.raw for host in hosts) else ():
        with suppress(GpuOpsError):
            names |= host.declared_jobs()
    return sorted(names)


def _may_restart(host: Variables) -> bool:
    with suppress(GpuOpsError):
        every = [parse_target(entry).settings for entry in host.entries(("watch",))]
        of_jobs = [watching_settings(settings, name) for settings in every for name in settings.declared.watch]
        return "gpu_watch_restarts" in host.raw or any(settings.watch.restarts for settings in (*every, *of_jobs))
    return True
