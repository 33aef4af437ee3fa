"""Decides, once for all nodes of a batch, whether the next step may run."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.helpers import pct_to_int

from ..plugin_utils._run.fleet import rolling_halt, start_with_switch, together
from ..plugin_utils._run.sequence import Progress


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        names, batch = list(task_vars["ansible_play_hosts_all"]), task_vars["ansible_play_batch"]
        variables = {name: task_vars["hostvars"].raw_get(name) for name in names}
        runs = [each["__gpu_run"] for each in variables.values() if "token" in each.get("__gpu_run", {})]
        fleet = task_vars["__gpu_run"]["fleet"]
        result: dict[str, Any] = {"tokens": [variables[name].get("__gpu_run", {}).get("token") for name in batch]}
        if any(run["fleet"] != fleet for run in runs):
            result["halt"] = "the gpu_fleet_* variables differ between nodes; set them for the whole group"
        elif fleet["mode"] == "rolling" and len(batch) > pct_to_int(fleet["batch"], len(names)):
            result["halt"] = "a role cannot make batches; give your play `serial`, or use this collection's playbooks"
        elif fleet["mode"] == "together" and task_vars["__gpu_run"]["playbook"] == "job":
            result["halt"] = "the gpu_job role does not give ranks; use restart.yml or redeploy.yml"
        elif fleet["mode"] == "rolling":
            earlier = names[: names.index(batch[0])]
            result["halt"] = rolling_halt({name: Progress(variables[name]) for name in earlier}, fleet["max_failures"])
        elif fleet["mode"] == "together":
            result.update(together({name: Progress(variables[name], self._task.args["before"]) for name in names}))
        if self._task.args["before"] == "switch" and fleet["mode"] != "together":
            result["start_with_switch"] = start_with_switch(Progress(variables[name], "switch") for name in batch)
        return result
