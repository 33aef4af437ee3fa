"""Ends a play: prints its report, writes it, and tells the watch's webhook."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.results.common import FailureResult
from .._files import write_whole
from .._play.node import NodePlay, peer, peers_of
from .._settings.host import Variables
from .._watch.decide import no_job
from .assemble import Report, build_report
from .markdown import as_markdown
from .printing import show
from .terminal import node_text, summary_text


def publish(node: NodePlay, task: Any, variables: Variables) -> list[FailureResult]:
    """Reports on all nodes so far if this one is the last to get here. Returns the failures of the play as a whole."""
    setup, task_vars = node.setup, variables.raw
    if setup["in_step"] and _has_successor(node, variables):
        return []
    earlier, batch = peers_of(node, task_vars)
    # Under the strategy free, other nodes may be at any step. Each prints its own part, and the last one sums up.
    at_work = not setup["in_step"] and any(_is_at_work(other, variables) for other in batch if other is not node)
    is_complete = setup["is_last_batch"] and not at_work
    report = build_report([*earlier, *batch], is_complete, time.time())
    if node.playbook == "watch":
        _close_the_watch(report, variables)
    for other, reported in zip([*earlier, *batch], report["nodes"]):
        if other in (batch if setup["in_step"] else [node]) and reported["verdict"] != "skipped":
            shown = [line for step in other.steps.values() for line in step.get("shown", ())]
            show(task, node_text(report, reported, not Display().verbosity, shown))
    # A user's own play may end with any batch.
    if is_complete or not (setup["by_playbook"] or at_work):
        show(task, summary_text(report), constants.COLOR_OK if report["ok"] else constants.COLOR_ERROR)
        for stem in write_report(report, [*earlier, *batch]):
            show(task, f"Report: {stem}.md and .json")
    return report["failures"]


def _has_successor(node: NodePlay, variables: Variables) -> bool:
    hosts = list(variables.raw["ansible_play_hosts_all"])
    later = (peer(node.setup, name, variables.raw) for name in hosts[hosts.index(node.name) + 1 :])
    return any(other and not other.open_hook for other in later)


def _is_at_work(other: NodePlay, variables: Variables) -> bool:
    return not other.failures and bool(other.final_failures()) and other.name in variables.raw["ansible_play_hosts"]


def write_report(report: Report, nodes: Sequence[NodePlay]) -> list[str]:
    """Writes a report to each gpu_report_dir of these nodes, and returns the files' paths without their endings."""
    folders = dict.fromkeys(node.setup["report_dir"] for node in nodes)
    stems = [os.path.join(folder, report["playbook"]) for folder in folders if folder]
    umask = os.umask(0o077)  # a report quotes the jobs' logs
    try:
        for stem in stems:
            write_whole(f"{stem}.json", json.dumps(report, indent=2) + "\n")
            write_whole(f"{stem}.md", as_markdown(report))
    finally:
        os.umask(umask)
    return stems


def _close_the_watch(report: Report, variables: Variables) -> None:
    """Fails a pass that had no job to watch, and posts what has changed."""
    from .._watch.notify import notify  # Ansible's HTTP client is slow to load, and only this playbook needs it

    report["failures"] += cast(list[FailureResult], no_job(report))
    report["ok"] &= not report["failures"]
    urls = _webhooks([node["name"] for node in report["nodes"]], variables)
    if urls and not report["check_mode"]:
        failures = notify(report, urls, variables.parsed("gpu_watch_state_file"))
        report["failures"] += [{"vmid": None, **found.as_result()} for found in failures]
        report["ok"] &= not failures


def _webhooks(nodes: list[str], own: Variables) -> dict[str, str]:
    """Each node's URL. It is read only here, so that it is in no state or result. A bad one has failed its node."""
    urls, for_all = {}, None
    with suppress(GpuOpsError):
        if own.webhook() != Variables.of_host(own.raw, own.raw["inventory_hostname"]).webhook():
            for_all = own.webhook()  # the play sets it
    for name in nodes:
        with suppress(GpuOpsError):
            if url := for_all or Variables.of_host(own.raw, name).webhook():
                urls[name] = url
    return urls
