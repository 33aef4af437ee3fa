"""Decides which parts of a report are shown, and in which order. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import dropwhile, groupby
from typing import Any

from ...module_utils._core.progress import progress_line
from ...module_utils._core.text import some_of
from . import doctor, files, jobs, room, tools
from .assemble import is_about
from .blocks import Block, FailureBlock, Remark, Table, Verbatim, cell, counted, cut
from .deployments import describe_code
from .processes import holder_blocks, stopped_blocks

Facts = Mapping[str, Any]

# These read no GPU, so a table of GPUs would be empty.
_WITHOUT_TABLE = ("hold", "logs", "exec", "wait", "fetch", "remove")


def _codes(failures: Iterable[Facts]) -> str:
    return ", ".join(dict.fromkeys(found["code"] for found in failures))


def _problem(found: Facts) -> FailureBlock:
    job = f"job {found['job']}, " if found.get("job") and f"job {found['job']}" not in found["seen"] else ""
    where = f" ({job}container {found['vmid']})" if found.get("vmid") else ""
    return FailureBlock(f"{found['code']}: {found['seen']}{where}", found["advice"], found.get("commands", ()))


def _problems(failures: Iterable[Facts]) -> Iterator[FailureBlock]:
    """Shows failures. Advice that is the same for several in a row stands once, after the last."""
    for _advice, alike in groupby(map(_problem, failures), lambda block: block[1:]):
        *earlier, last = alike
        yield from (FailureBlock(block.seen, "") for block in earlier)
        yield last


def _what_was_stopped(container: Facts) -> str:
    processes = counted(len(container["stopped"]), "process", "processes") if container["stopped"] else "nothing"
    return f"{processes}, {counted(len(container['units']), 'unit', 'units')}" if container["units"] else processes


def _overview_rows(container: Facts, node: Facts) -> Iterator[dict[str, str]]:
    """Yields one row for each GPU, by column. Only the first row has the cells that are about the whole container."""
    codes = _codes(found for found in node["failures"] if is_about(found, container))
    # The verdict stands beside the first GPU, so it has to say which of several jobs it is about.
    meant = [job["name"] for job in container["jobs"] if job["state"] == container["verdict"]]
    whose = f": {some_of(meant)}" if 0 < len(meant) < len(container["jobs"]) else ""
    whole = {
        "CONTAINER": f"{container['vmid']} {container['name']}",
        "JOB": container.get("job_name", ""),
        "STOPPED": _what_was_stopped(container),
        "SECONDS": "-" if container["seconds"] is None else f"{container['seconds']:.1f}",
        "VERDICT": f"FAILED: {codes}" if codes else container["verdict"] + whose,
    }
    held = {gpu["uuid"]: gpu["mib"] or "unknown" for gpu in container.get("job_gpus", ())}
    for gpu in container["gpus"] or [{}]:
        yield {
            **whole,
            "GPU": cell(gpu.get("index")),
            "BEFORE": cell(gpu.get("before_mib")),
            "USED": cell(gpu.get("used_mib")),
            "HELD": cell(held.get(gpu.get("uuid"))),
        }
        whole = {}


def _overview(report: Facts, node: Facts) -> Table:
    """Builds the table of containers and GPUs, with the columns that this run has values for."""
    gpus = [gpu for container in node["containers"] for gpu in container["gpus"]]
    has_started = any("job_gpus" in container for container in node["containers"])
    headings = {"CONTAINER": "CONTAINER"}
    if any(container.get("job_name") for container in node["containers"]):
        headings["JOB"] = "JOB"
    if report["playbook"] == "reset" or any(gpu["before_mib"] is not None for gpu in gpus):
        headings |= {
            "GPU": "GPU",
            "BEFORE": "MiB BEFORE",
            "USED": "MiB AFTER" if report["playbook"] == "reset" else "MiB AFTER STOP",
            "STOPPED": "WOULD STOP" if report["check_mode"] else "STOPPED",
            "SECONDS": "SECONDS",
        }
    elif gpus:
        headings |= {"GPU": "GPU"} if has_started else {"GPU": "GPU", "USED": "MiB USED", "SECONDS": "SECONDS"}
    headings |= {"HELD": "JOB HOLDS MiB", "VERDICT": "VERDICT"} if has_started else {"VERDICT": "VERDICT"}
    rows = (row for container in node["containers"] for row in _overview_rows(container, node))
    return Table("", list(headings.values()), [[row.get(column, "") for column in headings] for row in rows])


def _stop_blocks(container: Facts, planned: bool, brief: bool) -> Iterator[Block]:
    title = f"{'Would stop' if planned else 'Stopped'} in {container['vmid']}"
    if container["units"]:
        title += f", with {', '.join(container['units'])}"
    if container["stopped"]:
        yield from stopped_blocks(title, container["stopped"], brief)
    elif container["units"]:
        yield f"{title}."
    yield from holder_blocks(f"Holding the GPUs of {container['vmid']}", container["holders"], brief)


def _deployment_blocks(container: Facts, where: str, planned: bool, brief: bool) -> Iterator[Block]:
    deployment = container["deployment"]
    if deployment and (deployment["number"] or planned):
        number = deployment["number"] or "(not recorded)"
        yield f"Deployment {number} {'in' if where.isdigit() else 'of'} {where}: {describe_code(deployment)}."
    if planned and container["changes"]:
        rows = [[change["change"], change["path"]] for change in container["changes"]]
        yield Table("", ["WOULD BE", "PATH"], cut(rows, brief))


def _log_blocks(container: Facts, shown: Collection[str]) -> Iterator[Block]:
    log = container["log"]
    if not log:
        return
    if log["traceback"]:
        yield Verbatim(f"First traceback in {log['path']}", log["traceback"])
    unseen = list(dropwhile(lambda line: not line or progress_line(container["vmid"], line) in shown, log["tail"]))
    if not log["tail"] or (unseen and log["tail"] != log["traceback"]):
        yield Verbatim(f"End of {log['path']}", unseen or ["(empty)"])


def _details(report: Facts, container: Facts, brief: bool, shown: Collection[str], is_alone: bool) -> Iterator[Block]:
    """Yields all else about a container, or about one of its jobs. Of several jobs, only the failed show their logs."""
    where = str(container["vmid"]) if is_alone else f"job {container.get('job_name')} in {container['vmid']}"
    with_log = is_alone or not brief or not container["job"]
    yield from jobs.blocks(container, brief, with_history=report["playbook"] not in ("watch", "wait"))
    yield from _stop_blocks(container, report["check_mode"], brief)
    yield from _deployment_blocks(container, where, report["check_mode"], brief)
    yield from _log_blocks(container, shown) if with_log else ()
    yield from tools.blocks(container, brief)
    yield from files.blocks(container, report["check_mode"])
    yield from room.blocks(container, report["check_mode"])
    yield from doctor.blocks(container, brief)
    steps = container["next_steps"]
    yield from (Verbatim("To do so", steps[text], pasteable=True) for text in steps if text not in container["notes"])
    yield from (Remark(f"Note for {where}: {note}", steps.get(note, ())) for note in container["notes"])
    if container["follow_command"] and with_log:
        yield Verbatim("To follow the log, with its secrets not masked", [container["follow_command"]], pasteable=True)
    if container["rollback_command"]:
        yield Verbatim("To roll back", [container["rollback_command"]], pasteable=True)


def node_blocks(report: Facts, node: Facts, brief: bool, shown: Collection[str] = ()) -> list[Block]:
    """Lists what is shown of one node: failures, then the table, then each container's details."""
    blocks: list[Block] = list(_problems(node["failures"]))
    if report["playbook"] == "status":
        blocks += jobs.overview(node["containers"])
    if node["containers"] and report["playbook"] not in _WITHOUT_TABLE:
        blocks.append(_overview(report, node))
    blocks += doctor.node_blocks(node)
    entries = Counter(container["vmid"] for container in node["containers"])
    for container in node["containers"]:
        blocks += _details(report, container, brief, shown, entries[container["vmid"]] == 1)
    return blocks


def headline(report: Facts) -> str:
    """Sums up the whole run in one line."""
    outcome = "passed"
    if not report["ok"]:
        outcome = "FAILED"
    elif report["check_mode"]:
        outcome = "planned; nothing was changed"
    counts = Counter(node["verdict"] for node in report["nodes"])
    nodes = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return f"{report['playbook']} {outcome}. Nodes: {nodes}."


def summary_blocks(report: Facts) -> list[Block]:
    """Lists the failures of the run as a whole, and a row for each node if there are several."""
    blocks: list[Block] = [_problem(found) for found in report["failures"]]
    rows = [[node["name"], node["verdict"], _codes(node["failures"])] for node in report["nodes"]]
    if len(rows) > 1:
        blocks.append(Table("", ["NODE", "VERDICT", "CODES"], rows))
    return blocks
