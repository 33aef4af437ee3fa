"""Decides which jobs fail and which are restarted. Only the controller sees all ranks of a job. No I/O."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...module_utils._core.failure import ADVICE, failure
from ...module_utils._core.results.info import JobResult
from ...module_utils._core.results.watch import CODE_OF_STATE, STATES_BY_URGENCY, RestartResult

Seen = Mapping[str, Sequence[Mapping[str, Any]]]  # each node's container results
Fault = dict[str, Any]

_AT_WORK = ("progressing", "serving")
_ONLY_SILENT = (
    "silence alone does not prove a hang. A resume needs gpu_watch_progress or gpu_watch_files to have shown progress "
    "in this run"
)
_IF_SILENT = (
    "Read the log and any stacks. If the job works, set or correct gpu_watch_progress or gpu_watch_files, or raise "
    "gpu_watch_stall. If it hangs, resume it with restart.yml."
)


class Resume(NamedTuple):
    """A job to stop and start again."""

    vmid: int
    job: str
    group: str | None  # the same for ranks that must restart together
    run: str  # the id of the run that has failed
    beside_others: bool  # it shares its GPUs on purpose
    failure: Fault | None  # is reported unless the start passes. None for a healthy rank


class NodePlan(NamedTuple):
    """The results, failures and restarts of one node."""

    containers: list[dict[str, Any]]
    failures: list[Fault]
    resumes: list[Resume]


class _Member(NamedTuple):
    node: str
    vmid: int
    job: JobResult

    def __str__(self) -> str:
        rank = self.job["rank"]
        return f"rank {rank['number']} (container {self.vmid} on {self.node})" if rank else "it"


def _groups(seen: Seen) -> Iterator[list[_Member]]:
    """Groups the ranks that were started together. Any other job is a group of one."""
    groups: dict[object, list[_Member]] = {}
    for node, containers in seen.items():
        for container in containers:
            for job in container.get("jobs", ()):
                key = job["rank"]["group"] if job["rank"] else (node, container["vmid"], job["name"])
                groups.setdefault(key, []).append(_Member(node, container["vmid"], job))
    yield from groups.values()


def _label(container: dict[str, Any]) -> None:
    """Gives a container the state of its most urgent job."""
    states = [job["state"] for job in container.get("jobs", ())]
    if states:
        container["job_state"] = min(states, key=STATES_BY_URGENCY.index)


def settle_groups(seen: Seen) -> dict[str, list[dict[str, Any]]]:
    """Copies the results, and clears a rank's stall if another rank progresses. Often only rank 0 prints."""
    settled = {node: [copy.deepcopy(dict(container)) for container in seen[node]] for node in seen}
    for group in _groups(settled):
        working = next((member for member in group if member.job["state"] in _AT_WORK), None)
        for member in group:
            if working and member.job["state"] == "stalled":
                member.job.update(
                    {"state": "progressing", "summary": f"quiet, while {working} progresses", "evidence": None}
                )
    for containers in settled.values():
        for container in containers:
            _label(container)
    return settled


def _is_only_silent(group: Sequence[_Member]) -> bool:
    """Whether silence is the only sign against each rank that has failed."""
    failed = [member.job["restart"] for member in group if member.job["state"] in CODE_OF_STATE]
    return all(restart and restart["only_silent"] for restart in failed)


def _why_not_restarted(group: Sequence[_Member]) -> str | None:
    """Returns the reason to leave a failed job alone although restarts are allowed, if there is one."""
    rank = group[0].job["rank"]
    if rank and sorted(member.job["rank"]["number"] for member in group if member.job["rank"]) != [*range(rank["of"])]:
        return f"its {rank['of']} ranks restart together, and this pass saw {len(group)}"
    fruitless, allowed = [], []
    for member in group:
        restart = member.job["restart"]
        if member.job["state"] in ("stopped", "finished"):
            return f"{member} {member.job['summary']}"
        if restart is None:
            return f"gpu_watch_restarts is 0 for {member}"
        if restart["obstacle"]:
            return restart["obstacle"]
        fruitless.append(restart["fruitless"])
        allowed.append(restart["allowed"])
    if _is_only_silent(group):
        return _ONLY_SILENT
    # A quiet rank never seems to get further, so the best rank counts.
    if min(fruitless) >= min(allowed):
        restarts = "1 restart" if min(fruitless) == 1 else f"{min(fruitless)} restarts in a row"
        return f"gave up after {restarts} that got no further"
    return None


def _failure_of(member: _Member, not_restarted: str | None = None, advice: str | None = None) -> Fault | None:
    job = member.job
    if job["state"] not in CODE_OF_STATE:
        return None
    seen = f"job {job['name']} {job['summary']}" + (f". Not restarted: {not_restarted}" if not_restarted else "")
    return {"vmid": member.vmid, "job": job["name"], **failure(CODE_OF_STATE[job["state"]], seen, advice).as_result()}


def _resume_of(member: _Member, restart: RestartResult) -> Resume:
    job = member.job
    group = job["rank"]["group"] if job["rank"] else None
    return Resume(member.vmid, job["name"], group, job["run"] or "", restart["beside_others"], _failure_of(member))


def decide(seen: Seen) -> dict[str, NodePlan]:
    """Returns, for each node, the jobs that are only reported and the jobs to resume."""
    decisions = {node: NodePlan(containers, [], []) for node, containers in settle_groups(seen).items()}
    for group in _groups({node: decision.containers for node, decision in decisions.items()}):
        failed = [member for member in group if member.job["state"] in CODE_OF_STATE]
        wanted = any(member.job["restart"] for member in failed)
        reason = _why_not_restarted(group) if wanted else None
        advice = _IF_SILENT if reason == _ONLY_SILENT else None
        for member in group:
            restart = member.job["restart"]
            if restart and wanted and not reason:
                decisions[member.node].resumes.append(_resume_of(member, restart))
            elif found := _failure_of(member, reason, advice):
                if restart:
                    restart["obstacle"] = reason
                decisions[member.node].failures.append(found)
    return decisions


def as_resumed(container: Mapping[str, Any], job_name: str, went_on: bool = True) -> dict[str, Any]:
    """Returns a container's result after this job has been started again. It `went_on` unless it began afresh."""
    state, verb = ("resumed", "resumed") if went_on else ("restarted", "restarted from the beginning")
    resumed = copy.deepcopy(dict(container))
    for job in resumed["jobs"]:
        if job["name"] == job_name:
            why = f"Its last run {job['summary']}" if job["state"] in CODE_OF_STATE else "Another rank had failed"
            job.update(state=state, summary=f"was {verb}. {why}")
    _label(resumed)
    return resumed


def no_job(report: Mapping[str, Any]) -> list[Fault]:
    """Fails a pass that had nothing to watch, unless a node failed, since that node may have a job."""
    nodes = report["nodes"]
    jobs = [job for node in nodes for container in node["containers"] for job in container["jobs"]]
    if any(job["run"] for job in jobs) or any(node["failures"] for node in nodes):
        return []
    return [
        {
            "vmid": None,
            **failure("no_job", "no job has been started in any chosen container", ADVICE["no_job"]).as_result(),
        }
    ]
