"""What a person is shown of a report, before it is set as terminal text or as Markdown. No I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._core.mask import shorten
from ...module_utils._core.wire import failure_lines
from .blocks import Block, Problem, Table, Verbatim, cell, counted, cut, duration

Facts = Mapping[str, Any]


def _code_of(deployment: Facts) -> str:
    parts = [f"release {deployment['release']}"] if deployment["release"] else []
    if deployment["revision"]:
        parts.append(f"git {deployment['revision'][:10]}{' (dirty)' if deployment['dirty'] else ''}")
    if deployment["files"]:
        parts.append(counted(len(deployment["files"]), "file", "files"))
    if deployment["by"]:
        parts.append(f"by {deployment['by']} at {deployment['at']}")
    return ", ".join(parts) or "no code"


def _overview(report: Facts, node: Facts) -> Table:
    resets = (
        any(gpu["before_mib"] is not None for each in node["containers"] for gpu in each["gpus"])
        or report["playbook"] == "reset"
    )
    rows = []
    for container in node["containers"]:
        codes = dict.fromkeys(each["code"] for each in node["failures"] if each["vmid"] == container["vmid"])
        verdict = f"FAILED: {', '.join(codes)}" if codes else container["verdict"]
        stopped = counted(len(container["stopped"]), "process", "processes") if container["stopped"] else "nothing"
        if container["units"]:
            stopped += f", {counted(len(container['units']), 'unit', 'units')}"
        seconds = "-" if container["seconds"] is None else f"{container['seconds']:.1f}"
        for at, gpu in enumerate(container["gpus"] or [{}]):
            memory = [cell(gpu.get(key)) for key in ("index", *(["before_mib"] if resets else []), "used_mib")]
            first = [f"{container['vmid']} {container['name']}", *([stopped] if resets else []), seconds, verdict]
            label, *outcome = [""] * len(first) if at else first
            rows.append([label, *memory, *outcome])
    middle = (
        ["MiB BEFORE", "MiB AFTER", "WOULD STOP" if report["check_mode"] else "STOPPED"] if resets else ["MiB USED"]
    )
    header = ["CONTAINER", "GPU", *middle, "SECONDS", "VERDICT"]
    if report["playbook"] != "reset" and not any(each["gpus"] for each in node["containers"]):
        return Table("", [header[0], header[-1]], [[row[0], row[-1]] for row in rows])
    return Table("", header, rows)


def _processes(title: str, processes: Sequence[Facts], columns: Mapping[str, Any], brief: bool) -> Iterator[Block]:
    rows = [
        [
            str(each["pid"]),
            each["user"],
            duration(each["age_seconds"]),
            cell(each["memory_mib"]),
            *(column(each) for column in columns.values()),
            shorten(each["command"], 60 if brief else 300),
        ]
        for each in processes
    ]
    if rows:
        yield Table(title, ["PID", "USER", "AGE", "MiB", *columns, "COMMAND"], cut(rows, brief))
    for each in processes:
        if each.get("stack"):
            yield Verbatim(f"Stack of PID {each['pid']}", each["stack"].split("\n"))


def _job(job: Facts, vmid: int) -> Iterator[Block]:
    state = f"running for {duration(job['uptime_seconds'])}" if job["running"] else job["exit"] or "never started"
    yield f"Job {job['name']} in {vmid}: {state}."
    started = job["started"]["number"] if job["started"] else None

    def marks(number: int) -> str:
        return ", ".join(
            ["current"] * (number == job["current"])
            + ["running" if job["running"] else "ran last"] * (number == started)
        )

    recent = [each for at, each in enumerate(reversed(job["deployments"])) if at < 5 or marks(each["number"])]
    yield Table(
        "",
        ["DEPLOYMENT", "STATE", "CODE"],
        [[str(each["number"]), marks(each["number"]), _code_of(each)] for each in recent],
    )
    log = job["log"]
    if log:
        age = "missing" if log["age_seconds"] is None else f"last written {duration(log['age_seconds'])} ago"
        yield Verbatim(f"Log {log['path']}, {age}", log["tail"])


def _details(report: Facts, container: Facts, brief: bool) -> Iterator[Block]:
    vmid, planned = container["vmid"], report["check_mode"]
    why = {"SIGNAL": lambda each: cell(each["signal"]), "WHY": lambda each: each["reason"]}
    yield from _processes(f"{'Would stop' if planned else 'Stopped'} in {vmid}", container["stopped"], why, brief)
    if container["units"]:
        yield f"{'Would stop' if planned else 'Stopped'} in {vmid}: {', '.join(container['units'])}."
    where = {
        "GPU": lambda each: ",".join(map(str, each["gpus"])) or "-",
        "IN": lambda each: str(each["vmid"] or "node"),
        "STATE": lambda each: f"{each['state']} {each['wait_channel']}".strip(),
    }
    yield from _processes(f"Holding the GPUs of {vmid}", container["holders"], where, brief)
    deployment = container["deployment"]
    if deployment:
        yield f"Deployment {deployment['number'] or '(not recorded)'} in {vmid}: {_code_of(deployment)}."
    if planned and container["changes"]:
        yield Table(
            "", ["WOULD BE", "PATH"], cut([[each["change"], each["path"]] for each in container["changes"]], brief)
        )
    for job in container["jobs"]:
        yield from _job(job, vmid)
    log = container["log"]
    if log and log["traceback"]:
        yield Verbatim(f"First traceback in {vmid}", log["traceback"])
    if log:
        yield Verbatim(f"End of {log['path']}", log["tail"] or ["(empty)"])
    yield from (f"Note for {vmid}: {note}" for note in container["notes"])
    if container["follow_command"]:
        yield Verbatim("To follow the log", [container["follow_command"]], pasteable=True)
    if container["rollback_command"]:
        yield Verbatim("To roll back (add your -i if you gave one)", [container["rollback_command"]], pasteable=True)


def node_blocks(report: Facts, node: Facts, brief: bool) -> list[Block]:
    blocks: list[Block] = [_overview(report, node)] if node["containers"] else []
    blocks += [block for container in node["containers"] for block in _details(report, container, brief)]
    return blocks + [Problem(*failure_lines(each)) for each in node["failures"]]


def headline(report: Facts) -> str:
    counts = Counter(node["verdict"] for node in report["nodes"])
    outcome = "FAILED" if not report["ok"] else "planned; nothing was changed" if report["check_mode"] else "passed"
    nodes = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    return f"{report['playbook']} {outcome}. Nodes: {nodes}."


def summary_blocks(report: Facts) -> list[Block]:
    rows = [
        [node["name"], node["verdict"], ", ".join(dict.fromkeys(each["code"] for each in node["failures"]))]
        for node in report["nodes"]
    ]
    blocks: list[Block] = [Table("", ["NODE", "VERDICT", "CODES"], rows)] if len(rows) > 1 else []
    return blocks + [Problem(*failure_lines(each)) for each in report["failures"]]
