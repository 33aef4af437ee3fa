"""Turns what each node saw of its jobs into failures and restarts. Only here are all ranks of a job seen. No I/O."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ...module_utils._core.failure import failure
from ...module_utils._core.results.info import JobResult
from ...module_utils._core.results.watch import CODE_OF_STATE, STATES_BY_URGENCY, RestartResult

Seen = Mapping[str, Sequence[Mapping[str, Any]]]  # each node's container results
Fault = dict[str, Any]

_AT_WORK = ("progressing", "serving")


class Resume(NamedTuple):
    """A job to stop and start again."""

    vmid: int
    job: str
    group: str | None  # the same for ranks that must restart together
    run: str  # the id of the run that has failed
    beside_others: bool  # it shares its GPUs on purpose
    failure: Fault | None  # stands unless the start passes; None for a rank that is itself well


class NodePlan(NamedTuple):
    """What becomes of one node."""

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
    """Ranks that were started together, and every other job on its own."""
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
    """The same results, with no rank stalled while another one progresses: often only rank 0 writes a log."""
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


def _why_not_restarted(group: Sequence[_Member], taken: set[tuple[str, int]]) -> str | None:
    """The reason to leave a failed job alone although restarts are allowed."""
    rank = group[0].job["rank"]
    if rank and sorted(member.job["rank"]["number"] for member in group if member.job["rank"]) != [*range(rank["of"])]:
        return f"its {rank['of']} ranks restart together, and this pass saw {len(group)}"
    if all(member.job["restart"] and member.job["restart"]["doubts_pattern"] for member in group):
        return "the log grows and no line of it has ever matched gpu_watch_progress, so the pattern may be wrong"
    only_silent = all(member.job["state"] == "stalled" for member in group)
    fruitless, allowed = [], []
    for member in group:
        restart = member.job["restart"]
        if member.job["state"] in ("stopped", "finished"):
            return f"{member} {member.job['summary']}"
        if restart is None:
            return f"gpu_watch_restarts is 0 for {member}"
        if restart["obstacle"]:
            return restart["obstacle"]
        if only_silent and restart.get("computing"):
            return f"{member} is still computing: {restart['computing']}"
        if (member.node, member.vmid) in taken:
            return "another job of its container goes first; the next pass takes this one"
        fruitless.append(restart["fruitless"])
        allowed.append(restart["allowed"])
    # A quiet rank never gets further, so the best rank speaks for all.
    if min(fruitless) >= min(allowed):
        restarts = "1 restart" if min(fruitless) == 1 else f"{min(fruitless)} restarts in a row"
        return f"gave up after {restarts} that got no further"
    return None


def _failure_of(member: _Member, not_restarted: str | None) -> Fault | None:
    job = member.job
    if job["state"] not in CODE_OF_STATE:
        return None
    seen = f"job {job['name']} {job['summary']}" + (f". Not restarted: {not_restarted}" if not_restarted else "")
    return {"vmid": member.vmid, "job": job["name"], **failure(CODE_OF_STATE[job["state"]], seen)._asdict()}


def _resume_of(member: _Member, restart: RestartResult) -> Resume:
    job = member.job
    group = job["rank"]["group"] if job["rank"] else None
    return Resume(
        member.vmid, job["name"], group, job["run"] or "", restart["beside_others"], _failure_of(member, None)
    )


def decide(seen: Seen) -> dict[str, NodePlan]:
    """For each node, the jobs that failed and stay so, and those to resume."""
    decisions = {node: NodePlan(containers, [], []) for node, containers in settle_groups(seen).items()}
    taken: set[tuple[str, int]] = set()
    for group in _groups({node: decision.containers for node, decision in decisions.items()}):
        failed = [member for member in group if member.job["state"] in CODE_OF_STATE]
        wanted = any(member.job["restart"] for member in failed)
        reason = _why_not_restarted(group, taken) if wanted else None
        for member in group:
            restart = member.job["restart"]
            if restart and wanted and not reason:
                taken.add((member.node, member.vmid))
                decisions[member.node].resumes.append(_resume_of(member, restart))
            elif found := _failure_of(member, reason):
                if restart:
                    restart["obstacle"] = reason
                decisions[member.node].failures.append(found)
    return decisions


def as_resumed(container: Mapping[str, Any], job_name: str) -> dict[str, Any]:
    """A container's result once that job of it has been started again and proved."""
    resumed = copy.deepcopy(dict(container))
    for job in resumed["jobs"]:
        if job["name"] == job_name:
            why = f"it {job['summary']}" if job["state"] in CODE_OF_STATE else "another rank failed"
            job.update(state="resumed", summary=f"was resumed after {why}")
    _label(resumed)
    return resumed


def no_job(report: Mapping[str, Any]) -> list[Fault]:
    """The failure of a pass that had nothing to watch. A node that failed may well have had a job."""
    nodes = report["nodes"]
    jobs = [job for node in nodes for container in node["containers"] for job in container["jobs"]]
    if any(job["run"] for job in jobs) or any(node["failures"] for node in nodes):
        return []
    return [{"vmid": None, **failure("no_job", "no job has been started in any chosen container")._asdict()}]
