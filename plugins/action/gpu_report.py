"""Prints and writes one result per node, and tells the gate which nodes must fail."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..plugin_utils._report.build import build_report
from ..plugin_utils._report.markdown import as_markdown
from ..plugin_utils._report.terminal import node_text, summary_text
from ..plugin_utils._run.sequence import Progress


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        # Under a user's own `serial`, a role reports on the nodes that have had their turn so far.
        everyone = list(task_vars["ansible_play_hosts_all"])
        to_come = set(task_vars["ansible_play_hosts"]) & set(
            everyone[everyone.index(task_vars["ansible_play_batch"][-1]) + 1 :]
        )
        nodes = {name: Progress(task_vars["hostvars"].raw_get(name)) for name in everyone if name not in to_come}
        report = build_report(nodes, time.time(), complete=not to_come)
        display = Display()
        for node in report["nodes"]:
            if node["verdict"] != "skipped":
                display.display(node_text(report, node, brief=not display.verbosity))
        display.display(summary_text(report), color=constants.COLOR_OK if report["ok"] else constants.COLOR_ERROR)
        for folder in {node.run.get("report_dir") for node in nodes.values()} - {None}:
            stem = os.path.join(str(folder), report["playbook"])
            _write(f"{stem}.json", json.dumps(report, indent=2) + "\n")
            _write(f"{stem}.md", as_markdown(report))
            display.display(f"Report: {stem}.md and .json")
        codes = {
            node["name"]: [each["code"] for each in (*report["failures"], *node["failures"])]
            for node in report["nodes"]
        }
        return {"codes": {name: ", ".join(dict.fromkeys(found)) for name, found in codes.items() if found}}


def _write(path: str, text: str) -> None:
    with open(f"{path}.{os.getpid()}", "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(file.name, path)
