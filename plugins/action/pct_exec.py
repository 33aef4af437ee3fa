from __future__ import annotations

from ..plugin_utils._calls.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_exec"
    playbook = "exec"
    option_sets = ("job_name", "exec")
