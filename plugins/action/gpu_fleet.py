"""Returns the decision for a batch of nodes before a step. Only for compatibility: the roles no longer use it."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..plugin_utils._run.member import Member, peers_of


class ActionModule(ActionBase):
    """Runs once, for all nodes."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        member = Member(task_vars, self._templar.template)
        member.decide(member.workflow.step(self._task.args["before"]))
        tokens = [node.run["token"] for node in peers_of(member.run, task_vars).batch]
        return {"tokens": tokens, **member.node.decision}
