"""Gives a node's result, for the variable gpu_result. At the end of a run it fails the node unless it has passed."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._core.wire import summarise
from ..plugin_utils._report.build import node_report
from ..plugin_utils._run.finish import publish
from ..plugin_utils._run.member import Member


class ActionModule(ActionBase):
    """The first node to get here prints the report for all, so it does not matter which hosts `when` left out."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        member = Member(task_vars or {}, self._templar.template)
        run, before = member.run, self._task.args.get("before")
        failures = member.progress.final_failures if before in (None, "on_failure") else []
        node = node_report(member.progress, failures)
        failures = node["failures"]
        if not before:
            failures += member.store.once((run["token"], "report"), lambda: publish(run, member.variables)["failures"])
        result = {
            "playbook": run["playbook"],
            "ok": not failures,
            "changed": any(container["changed"] for container in node["containers"]),
            "failures": failures,
            "containers": node["containers"],
        }
        if failures and not before:
            result.update(failed=True, msg=summarise([], failures)["msg"], reported=True)
        if self._task.args.get("brief"):
            del result["containers"]
        return result
