from __future__ import annotations

from ..plugin_utils._calls.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_hold"
    playbook = "hold"
    option_sets = ("locking", "hold")
