"""Says whether a hook is due on a node, and records how it has ended."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._core.results.common import FailureResult
from ..module_utils._core.wire import summarise
from ..plugin_utils._play.node import NodePlay, node_failure, peers_of
from ..plugin_utils._play.requests import restarting
from ..plugin_utils._report.assemble import build_report, node_result
from ..plugin_utils._report.publish import write_report
from ..plugin_utils._settings.host import Variables, plain


class ActionModule(ActionBase):
    """All hooks register one variable, so each result repeats the failures of the hooks before it."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        node, hook, moment = NodePlay.of_task(task_vars), self._task.args["name"], self._task.args["moment"]
        failures = node.said("hook", "failures", [])
        if moment == "failed":
            found = self._failure(node, hook, task_vars)
            return node.as_step("hook", {**summarise([], [found]), "failures": [*failures, found]})
        result = {"changed": False, "containers": [], "failures": failures, "open": None}
        if moment == "begin" and _is_due(node, hook):
            result["so_far"] = node_result(node, node.final_failures() if hook == "on_failure" else [])
            result["open"] = hook
            if node.setup["report_dir"] and hook != "on_failure":
                # If the hook cannot reach a host, Ansible drops the node. With the last node, no task would report.
                node.steps["hook"] = node.as_step("hook", result)
                nodes = [each for part in peers_of(node, task_vars) for each in part]
                write_report(build_report(nodes, False, time.time()), [node])
        return node.as_step("hook", result)

    def _failure(self, node: NodePlay, hook: str, task_vars: Mapping[str, Any]) -> FailureResult:
        for target in node.targets:  # so that their secrets are masked
            Variables(task_vars, self._templar).with_environment(target, is_needed=False)
        task, result = task_vars.get("ansible_failed_task") or {}, plain(task_vars.get("ansible_failed_result") or {})
        if task_vars["__gpu_settings"].get("is_nested"):
            said = "A hook cannot use the roles of gpuops.proxmox. It can use the modules"
        elif task.get("no_log") or result.get("_ansible_no_log"):
            said = "its output is hidden by no_log"
        else:
            said = f"{result.get('msg', '')} {result.get('stderr', '')}"
        return node_failure(
            "hook_failed", f"gpu_hook_{hook}: {task.get('name') or task.get('action', 'a task')}: {said}"
        )


def _is_due(node: NodePlay, hook: str) -> bool:
    if hook == "on_failure":
        return bool(node.final_failures())
    if node.failures or (hook == "after_start" and node.setup["check_mode"]):
        return False
    if node.playbook == "job":
        return bool(node.said("started launch", "changed"))
    return bool(node.targets if node.playbook == "reset" else restarting(node))
