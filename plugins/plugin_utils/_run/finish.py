"""Ends a run: prints its report, and writes it."""

from __future__ import annotations

import glob
import json
import os
import time
from contextlib import suppress
from typing import cast

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.results.common import FailureResult
from .._files import write_whole
from .._report.assemble import Report, build_report
from .._report.markdown import as_markdown
from .._report.terminal import node_text, summary_text
from .._watch.decide import no_job
from . import compat
from .fleet import Peers
from .member import peers_of
from .node_run import NodeRun
from .run_store import RunStore
from .state import Invocation
from .variables import Variables
from .workflows import final_failures


def publish(run: Invocation, variables: Variables) -> Report:
    """Reports on the nodes that have had their turn. Under a user's own `serial`, others are still to come."""
    peers = peers_of(run, variables.raw)
    report = build_report(run, peers, time.time())
    if run["playbook"] == "watch":
        _close_the_watch(report, variables)
    _print_and_write(report, peers)
    return report


def publish_abandoned() -> None:
    """Reports on the runs that Ansible has ended early, as it does at Ctrl-C or once a hook has lost the last host."""
    for folder in glob.glob(f"{glob.escape(compat.temporary_folder('run'))}-*"):
        store = RunStore(folder)
        nodes = [NodeRun(name, state) for name, state in store.load_all().items()]
        left = [node for node in nodes if not store.path("once", node.run["token"], "report").exists()]
        if any(map(final_failures, left)):
            peers = Peers([], left, complete=False)
            _print_and_write(build_report(left[0].run, peers, time.time()), peers)


def _print_and_write(report: Report, peers: Peers) -> None:
    display = Display()
    shown = {node.name: node.state["shown"] for node in (*peers.earlier, *peers.batch)}
    for node in report["nodes"]:
        if node["verdict"] != "skipped":
            display.display(node_text(report, node, not display.verbosity, shown.get(node["name"], ())))
    display.display(summary_text(report), color=constants.COLOR_OK if report["ok"] else constants.COLOR_ERROR)
    for folder in {node.setup["report_dir"] for node in (*peers.earlier, *peers.batch)}:
        if folder:
            stem = os.path.join(folder, report["playbook"])
            write_whole(f"{stem}.json", json.dumps(report, indent=2) + "\n")
            write_whole(f"{stem}.md", as_markdown(report))
            display.display(f"Report: {stem}.md and .json")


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
