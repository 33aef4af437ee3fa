"""Ends a run: prints its report, and writes it."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from .._report.build import Report, build_report
from .._report.markdown import as_markdown
from .._report.terminal import node_text, summary_text
from .member import peers_of
from .state import Run
from .store import write_whole


def publish(run: Run, task_vars: Mapping[str, Any]) -> Report:
    """Reports on the nodes that have had their turn. Under a user's own `serial`, others are still to come."""
    peers = peers_of(run, task_vars)
    report = build_report(run, peers, time.time())
    display = Display()
    for node in report["nodes"]:
        if node["verdict"] != "skipped":
            display.display(node_text(report, node, brief=not display.verbosity))
    display.display(summary_text(report), color=constants.COLOR_OK if report["ok"] else constants.COLOR_ERROR)
    for folder in {node.setup["report_dir"] for node in (*peers.earlier, *peers.batch)}:
        if folder:
            stem = os.path.join(folder, report["playbook"])
            write_whole(f"{stem}.json", json.dumps(report, indent=2) + "\n")
            write_whole(f"{stem}.md", as_markdown(report))
            display.display(f"Report: {stem}.md and .json")
    return report
