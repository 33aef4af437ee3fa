from __future__ import annotations

from ..plugin_utils._calls.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_doctor_info"
    playbook = "doctor"
    option_sets = ("verdict", "sources", "job")
    by_pct = True  # so that it finds what would keep pct from working
