from __future__ import annotations

from ..plugin_utils._run.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_attach"
