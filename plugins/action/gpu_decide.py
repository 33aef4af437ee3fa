"""Takes a decision for a node that needs the results of the other nodes too."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.wire import summarise
from ..plugin_utils._play import fleet
from ..plugin_utils._play.node import NodePlay, peers_of


class ActionModule(ActionBase):
    """Ansible ends a task on all hosts before it begins the next, so every node decides on the same results."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars, question = task_vars or {}, self._task.args["question"]
        node = NodePlay.of_task(task_vars)
        nothing = summarise([], [])
        if question == "watched_jobs":
            has_ranks = any(job["rank"] for each in node.containers_of("watch") for job in each.get("jobs", ()))
            decision = fleet.watched_jobs(node, peers_of(node, task_vars).batch if has_ranks else [node])
            return node.as_step("resumes", {**nothing, **decision}, is_last="watch" in node.steps)
        batch = peers_of(node, task_vars).batch
        if question == "way_back":
            decision = fleet.way_back(node, batch)
            return node.as_step("resumes", {**summarise([], decision.get("failures", [])), **decision})
        try:
            decide = fleet.ranks if question == "ranks" else fleet.go_on
            result = {**nothing, **(decide(node, batch) if node.targets and not node.failures else {})}
        except GpuOpsError as error:
            result = dict(summarise([], [error.failure.as_result()]))
        return node.as_step(self._task.args.get("before", question), result)
