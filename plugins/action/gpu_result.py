"""Ends a node's run: gives the variable gpu_result, and fails the node unless it has passed."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._core.wire import summarise
from ..plugin_utils._report.assemble import node_result
from ..plugin_utils._run.finish import publish
from ..plugin_utils._run.member import Member
from ..plugin_utils._run.workflows import final_failures


class ActionModule(ActionBase):
    """Prints the report for all nodes when the first node gets here, since `when` may leave out any host."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        member = Member(task_vars or {}, self._templar.template)
        run = member.run
        of_the_run = member.store.once((run["token"], "report"), lambda: publish(run, member.variables)["failures"])
        result = node_result(member.node, [*final_failures(member.node), *of_the_run])
        if not result["ok"]:
            result.update(failed=True, msg=summarise([], result["failures"])["msg"], reported=True)
        if self._task.args.get("brief"):
            del result["containers"]
        return result
