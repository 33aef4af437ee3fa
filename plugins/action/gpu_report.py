"""Prints and writes the report of a run, and says which nodes have passed."""

from __future__ import annotations

from pathlib import PurePath
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.plugins.action import ActionBase

from ..plugin_utils._run import compat
from ..plugin_utils._run.finish import publish
from ..plugin_utils._run.member import Member


class ActionModule(ActionBase):
    """Runs once, for all nodes."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        if "left_out" in self._task.args:
            return _left_out(self._task.args["left_out"])
        member = Member(task_vars, self._templar.template)
        report = publish(member.run, member.variables)
        member.store.once((member.run["token"], "report"), lambda: report["failures"])
        codes = {
            node["name"]: ", ".join(dict.fromkeys(found["code"] for found in (*report["failures"], *node["failures"])))
            for node in report["nodes"]
        }
        return {
            "codes": {name: found for name, found in codes.items() if found},
            "passed": [name for name, found in codes.items() if not found],
        }


def _left_out(playbook: str) -> dict[str, Any]:
    """Fails if tags have left out a playbook that the command line names. An imported playbook may be left out."""
    names = (PurePath(given).name.split(".") for given in compat.command_line().get("args", ()))
    if any(playbook in parts for parts in names):
        raise AnsibleActionFail(f"--tags or --skip-tags left out all of {playbook}, so nothing was done.")
    return {"quiet": True}
