"""Shows holds, runs, logs and a command's output. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._core.mask import shorten
from ...module_utils._core.results.exec import ExecResult
from ...module_utils._core.results.hold import HoldResult
from ...module_utils._core.results.logs import LogResult, RunResult
from ...module_utils._core.times import duration
from .blocks import Block, Table, Verbatim, cell, counted, cut

_BRIEF_OUTPUT_LINES = 200


def _held(hold: HoldResult, vmid: int) -> str:
    if hold.get("job"):
        return f"job {hold['job']} in {vmid}"
    return f"GPU {', '.join(map(str, hold['gpus']))} of {vmid}" if hold["gpus"] else str(vmid)


def _hold(hold: HoldResult, vmid: int) -> Iterator[Block]:
    until = f"{hold['until']} ({duration(hold['seconds_left'])} left)"
    yield f"Hold on {_held(hold, vmid)} by {hold['by']} until {until}: {hold['reason']}"
    for override in hold["overrides"][-1:]:
        yield f"It was last overridden by {override['by']} at {override['at']}."


def _outcome(run: RunResult) -> str:
    outcome = f"{run['outcome']}: {run['detail']}" if run["detail"] else run["outcome"]
    return (
        f"{outcome}, after {counted(run['restarts'], 'restart', 'restarts')} by systemd" if run["restarts"] else outcome
    )


def run_blocks(title: str, runs: Sequence[RunResult], brief: bool) -> Iterator[Block]:
    """A row for each run, and below them the cause of each failure."""
    rows = [
        [
            *map(cell, (run["number"], run["deployment"], run["started_at"], run["ended_at"])),
            "watch.yml" if run["by_watch"] else cell(run["by"]),
            shorten(run["arguments"], 40 if brief else 300) or "-",
            _outcome(run),
        ]
        for run in runs
    ]
    shown = cut(rows, brief)
    yield Table(title, ["RUN", "DEPLOYMENT", "STARTED", "ENDED", "STARTED BY", "ARGUMENTS", "OUTCOME"], shown)
    yield from (f"Run {run['number']}: {run['cause']}" for run in runs[: len(shown)] if run["cause"])


def _log(log: LogResult, vmid: int) -> Iterator[Block]:
    whose = f"run {log['run']} in {vmid}"
    if log["lines"] and log["match"]:
        lines = counted(len(log["lines"]), "matching line", "matching lines")
        yield Verbatim(f"{'The last ' if log['more'] else ''}{lines} of {whose}, {log['path']}", log["lines"])
    elif log["lines"]:
        yield Verbatim(f"End of {whose}, {log['path']}", log["lines"])
    elif log["match"] and not log["more"]:
        yield f"No line of {whose} matches {log['match']}"
    elif not log["size"]:
        yield f"The log of {whose} is empty."
    if log["evidence"]:
        yield Verbatim(f"Evidence of {whose}", log["evidence"])
    if log["saved_as"]:
        yield f"Saved {whose} as {log['saved_as']}"


def _command(ran: ExecResult, vmid: int, brief: bool) -> Iterator[Block]:
    verb, output = "Would run" if ran["output"] is None else "Ran", ran["output"]
    where = f"in {vmid} as {ran['user']}, in {ran['folder']} (deployment {ran['deployment']})"
    yield f"{verb} {where}: {shorten(ran['command'], 200)}"
    if output is None:
        return
    if brief and len(output) > _BRIEF_OUTPUT_LINES:
        yield Verbatim("End of its output (-v shows more)", output[-_BRIEF_OUTPUT_LINES:])
    else:
        yield Verbatim("Its output", output or ["(none)"])


def blocks(container: Mapping[str, Any], brief: bool) -> Iterator[Block]:
    """Yields what there is to show of one container."""
    vmid = container["vmid"]
    of_job = f" of {container['job_name']}" if container.get("job_name") else ""
    for hold in container.get("lifted") or ():
        yield f"No longer held: {_held(hold, vmid)}, by {hold['by']}: {hold['reason']}"
    for hold in container.get("holds") or ():
        yield from _hold(hold, vmid)
    if container.get("runs"):
        yield from run_blocks(f"Runs{of_job} in {vmid}", container["runs"], brief)
    for log in container.get("logs") or ():
        yield from _log(log, vmid)
    if container.get("exec"):
        yield from _command(container["exec"], vmid, brief)
