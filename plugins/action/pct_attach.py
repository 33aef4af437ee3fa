from __future__ import annotations

from ..plugin_utils._calls.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_attach"
    playbook = "attach"
    option_sets = ("locking", "attach", "victims", "verdict", "job")
    by_pct = True
