"""Ends a node's part in a play: gives its result, and fails it unless it has passed."""

from __future__ import annotations

from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..module_utils._core.wire import summarise
from ..plugin_utils._play.node import NodePlay
from ..plugin_utils._report.assemble import node_result
from ..plugin_utils._report.publish import publish
from ..plugin_utils._settings.host import Variables


class ActionModule(ActionBase):
    """Runs on every node, since `when` may leave out any host. The last node also reports for all."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        if "__gpu_inside_hook" in task_vars:  # the outer role reports
            return {}
        if "id" not in task_vars.get("__gpu_settings", {}):
            raise AnsibleActionFail("The variables were not resolved on this host, so nothing was done.")
        node = NodePlay.of_task(task_vars)
        of_the_play = publish(node, self._task, Variables(task_vars, self._templar))
        result = node_result(node, [*node.final_failures(), *of_the_play])
        if not result["ok"]:
            result.update(failed=True, msg=summarise([], result["failures"])["msg"])
        return result
