from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils._core.settings import Target
from ..plugin_utils._calls.action import NodeAction, Result
from ..plugin_utils._settings import parsers


class ActionModule(NodeAction):
    module = "pct_gpu_info"
    playbook = "status"
    option_sets = ("verdict", "stacks", "watch")
    own_options: ClassVar[dict[str, Any]] = {"jobs": (parsers.flag, False)}

    def carry_out(self) -> Result:
        self.by_pct = not self.options["jobs"]
        return self.call_node()

    def takes_verdict(self, target: Target) -> bool:
        return not self.options["jobs"]
