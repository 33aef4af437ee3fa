from __future__ import annotations

from ..plugin_utils._calls.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_watch"
    playbook = "watch"
    option_sets = ("watch", "job_name", "verdict")
