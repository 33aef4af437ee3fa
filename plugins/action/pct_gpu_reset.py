from __future__ import annotations

from ..module_utils._core.settings import Target
from ..plugin_utils._calls.action import NodeAction
from ..plugin_utils._play.node import NodePlay


class ActionModule(NodeAction):
    module = "pct_gpu_reset"
    playbook = "reset"
    option_sets = ("locking", "victims", "verdict", "stacks", "job_name")
    by_pct = True

    def step_name(self, node: NodePlay) -> str:
        return "reset" if self.is_last_step(node) else "look"

    def is_last_step(self, node: NodePlay) -> bool:
        return bool(self._task.check_mode) == node.setup["check_mode"]

    def takes_verdict(self, target: Target) -> bool:
        return not self._task.check_mode
