"""Shows a container's jobs: the state of each, its cause, and what is deployed. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...module_utils._core.results.info import JobResult
from ...module_utils._core.results.watch import EvidenceResult, StackResult
from ...module_utils._core.times import duration
from .blocks import Block, Table, Verbatim, counted
from .deployments import describe_code
from .tools import run_blocks

_RECENT_DEPLOYMENTS = 5
_BRIEF_STACKS = 3
_AT_WORK = ("starting", "progressing", "serving")
_PROVED = {True: "yes", False: "failed", None: "-"}


def _stack(stack: StackResult) -> Verbatim:
    whose = f"PID {', '.join(map(str, stack['pids']))}"
    if stack["ranks"]:
        whose = f"rank {', '.join(map(str, stack['ranks']))} ({whose})"
    return Verbatim(f"Stack of {whose}{', which differs from the others' if stack['differs'] else ''}", stack["lines"])


def _evidence(evidence: EvidenceResult, brief: bool) -> Iterator[Block]:
    titled = {
        "Traceback": evidence["traceback"],
        "In the node's kernel log": evidence["kernel"],
        "The probe's output": evidence["probe"],
    }
    yield from (Verbatim(title, lines) for title, lines in titled.items() if lines)
    stacks = evidence["stacks"][:_BRIEF_STACKS] if brief else evidence["stacks"]
    yield from map(_stack, stacks)
    if len(stacks) < len(evidence["stacks"]):
        yield f"And {counted(len(evidence['stacks']) - len(stacks), 'more stack', 'more stacks')} (-v lists all)."
    if evidence["load"]:
        rows = [[str(gpu["index"]), gpu["utilization"], gpu["power"]] for gpu in evidence["load"]]
        yield Table("", ["GPU", "UTILIZATION", "POWER"], rows)
    if evidence["path"]:
        yield f"The evidence is kept in {evidence['path']}."


def _deployments(job: JobResult) -> Table:
    rows = []
    for age, deployment in enumerate(reversed(job["deployments"])):
        marks = ["current"] if deployment["number"] == job["current"] else []
        if job["started"] and deployment["number"] == job["started"]["number"]:
            marks.append("running" if job["running"] else "ran last")
        if marks or age < _RECENT_DEPLOYMENTS:
            proved = _PROVED[deployment.get("proved")]
            rows.append([str(deployment["number"]), ", ".join(marks), proved, describe_code(deployment)])
    return Table("", ["DEPLOYMENT", "STATE", "PROVED", "CODE"], rows)


def _log(job: JobResult) -> Iterator[Block]:
    log = job["log"]
    if log:
        age = log.get("age_seconds")
        written = "missing" if age is None else f"last written {duration(age)} ago"
        yield Verbatim(f"Log {log['path']}, {written}", log["tail"])


def _ago(seconds: int | None) -> str:
    return "-" if seconds is None else f"{duration(seconds)} ago"


def overview(containers: Sequence[Mapping[str, Any]]) -> Iterator[Block]:
    """One row for each job of a node."""
    rows = [
        [
            job["name"],
            str(container["vmid"]),
            job["state"],
            "-" if job["uptime_seconds"] is None else duration(job["uptime_seconds"]),
            ",".join(map(str, job["gpus"])) or "-",
            (job["started"] and job["started"]["release"]) or "-",
            _ago(job["ended_seconds"]),
            _ago(job["progress_seconds"]),
        ]
        for container in containers
        for job in container["jobs"]
    ]
    if rows:
        yield Table("", ["JOB", "CONTAINER", "STATE", "UPTIME", "GPUS", "RELEASE", "ENDED", "LAST PROGRESS"], rows)


def blocks(container: Mapping[str, Any], brief: bool, with_history: bool = True) -> Iterator[Block]:
    """Each job's state and its cause. Without the history, a job that is well takes one line."""
    jobs: list[JobResult] = container["jobs"]
    if with_history and brief and jobs[1:]:
        # The overview already says all about a job that is at work.
        yield from blocks({**container, "jobs": [job for job in jobs if job["state"] not in _AT_WORK]}, brief, False)
        yield f"For the logs, runs and deployments in {container['vmid']}, add -v or name one job in gpu_job_name."
        return
    for job in jobs:
        yield f"Job {job['name']} in {container['vmid']} {job['summary'].rstrip('.')}."
        evidence = job["evidence"]
        if evidence:
            yield from _evidence(evidence, brief)
        # After a traceback, the end of the log is only the launcher's boilerplate.
        if (with_history or evidence) and not (evidence and evidence["traceback"]):
            yield from _log(job)
        elif evidence and job["log"]:
            yield f"The log is {job['log']['path']}."
        if with_history and job["runs"][1:]:  # the first line has told of the last run's cause
            latest, *earlier = job["runs"]
            yield from run_blocks("", [{**latest, "cause": None}, *earlier], brief)
        if with_history:
            yield _deployments(job)
