"""Builds the report of a run, as docs/report.schema.json describes it. No I/O."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict, cast

from ...module_utils._core.mask import MASK, remember_identifiers
from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.doctor import ProblemResult
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.results.watch import CODE_OF_STATE
from ...module_utils._core.times import iso_time
from .._play.node import NodePlay, node_failure
from .._settings.playbooks import PLAYBOOKS
from .._watch.decide import as_resumed, settle_groups
from .next_steps import NextSteps

FORMAT = 1
# A container always has these keys, whichever steps ran.
_DEFAULTS: dict[str, Any] = {
    "gpus": [],
    "holders": [],
    "stopped": [],
    "units": [],
    "seconds": None,
    "verdict_seconds": None,
    "deployment": None,
    "changes": [],
    "job": None,
    "jobs": [],
    "log": None,
    "rolled_back_to": None,
}
# These only steer later steps, or are in the report in another form. Every other fact is reported as it came.
_LEFT_OUT = frozenset(
    (
        "clean",
        "failures",
        "findings",
        "needs_switch",
        "needs_restart",
        "up_to_date",
        "staged",
        "reached",
        "rank_env",
        "log_path",
        "rollback_to",
        "rollback_goes_on",
        "starts",
        "has_way_back",
        "note_steps",
    )
)
_LEFT_RUNNING = frozenset(("job_not_on_gpu", "job_not_ready", "job_unhealthy"))


class NodeReport(TypedDict):
    """One node's part of the report."""

    name: str
    verdict: str
    failures: list[FailureResult]
    timings: dict[str, float]
    problems: list[ProblemResult]  # of the node itself, as the doctor found them
    containers: list[dict[str, Any]]  # the facts of all its steps, with a verdict and commands to paste


class Report(TypedDict):
    """The report of a run."""

    format: int
    playbook: str
    check_mode: bool
    operator: str
    fleet_mode: str
    began: str
    seconds: float
    ok: bool
    failures: list[FailureResult]
    nodes: list[NodeReport]


def _follow_command(node: NodePlay, facts: ContainerResult, codes: Sequence[str]) -> str | None:
    on_node = next((step["on_node"] for step in node.steps.values() if "on_node" in step), None)
    if not on_node or "log_path" not in facts or not (facts.get("job") or _LEFT_RUNNING.intersection(codes)):
        return None
    paths, shown = [facts["log_path"]], facts.get("log")
    if shown and not shown["path"].startswith(posixpath.dirname(posixpath.dirname(facts["log_path"]))):
        paths.append(shown["path"])  # the job prints to a file of its own
    tail = ["pct", "exec", str(facts["vmid"]), "--", "tail", "-n", "50", "-F", *paths]
    words = map(shlex.quote, tail) if on_node["is_ssh"] else tail  # the node's shell reads them a second time
    return None if MASK in on_node["command"] else f"{on_node['command']} {shlex.join(words)}".lstrip()


def _container_verdict(node: NodePlay, facts: ContainerResult, node_failed: bool) -> str:
    if facts.get("job_state") in CODE_OF_STATE or ("job_state" in facts and node.playbook in ("watch", "wait")):
        return facts["job_state"]
    if facts.get("clean") and not node.containers_of("stage"):
        return "clean"
    if "only_job" in facts and not (node.containers_of("stage") or node.setup["check_mode"] or node_failed):
        return "job stopped"
    if facts.get("job"):
        return "up to date" if facts["job"] == "running" and not facts["changed"] else facts["job"]
    if node.playbook == "status":
        return "in use"
    if node_failed and node.playbook != "watch":
        return "not done"
    if node.setup["check_mode"] and (facts["changed"] or not PLAYBOOKS[node.playbook].verdict):
        return "would change" if facts["changed"] else "no change"
    if node.playbook == "hold":
        return "held" if facts.get("holds") else "not held"
    return PLAYBOOKS[node.playbook].verdict or ("deployed" if facts["changed"] else "up to date")


def _merged(node: NodePlay) -> list[ContainerResult]:
    """Merges the facts of each container, or of each of its jobs. Those of a later step replace those of an earlier."""
    merged: dict[tuple[int, str | None], ContainerResult] = {}
    for step in node.steps:
        if step == "look" and node.containers_of("reset"):
            continue
        for facts in node.containers_of(step):
            whole = facts["vmid"], None
            key = whole if whole in merged else (facts["vmid"], facts.get("job_name"))
            before = merged.get(key, facts)
            merged[key] = {
                **before,
                **facts,
                "notes": list(dict.fromkeys([*node.setup["notes"], *before["notes"], *facts["notes"]])),
                "note_steps": [*before.get("note_steps", ()), *facts.get("note_steps", ())],
                "changed": before["changed"] or facts["changed"],
            }
            if key == whole:
                merged[key].pop("job_name", None)
            if step == "look" and not (node.setup["check_mode"] or facts["failures"]):  # only planned
                merged[key].update({"changed": False, "stopped": [], "units": []})
    return [_with_what_followed(node, facts) for facts in merged.values()]


def _with_what_followed(node: NodePlay, facts: ContainerResult) -> ContainerResult:
    """Adds what only the controller knows: that a job was resumed, and where the ranks meet."""
    rank = node.said("ranks", "ranks", {}).get(str(facts["vmid"]), {})
    if rank.get("NODE_RANK") == "0" and rank["NNODES"] != "1":
        origin = f" ({facts['address_origin']})" if facts.get("address_origin") else ""
        facts["notes"].append(
            f"The other ranks reach it at {rank['MASTER_ADDR']}{origin}. gpu_job_address chooses another."
        )
    for resume in node.said("resumes", "resumes", ()) if node.playbook == "watch" else ():
        if resume["vmid"] == facts["vmid"] and node.setup["check_mode"]:
            facts["notes"].append(f"Without --check, this pass would try to start job {resume['job']} again.")
        elif resume["vmid"] == facts["vmid"] and node.has_reached(resume, "prove"):
            facts = cast(ContainerResult, as_resumed(facts, resume["job"], node.went_on(resume)))
    return facts


def is_about(found: Mapping[str, Any], container: Mapping[str, Any]) -> bool:
    """Whether a failure is about a container's entry, which may be that of one job."""
    jobs = {found.get("job"), container.get("job_name")} - {None}
    return bool(found.get("vmid") == container["vmid"]) and len(jobs) < 2


def _container(node: NodePlay, facts: ContainerResult, failures: Sequence[FailureResult]) -> dict[str, Any]:
    codes = [found["code"] for found in failures if is_about(found, facts)]
    steps = NextSteps(node, facts)
    remarks = {each["text"]: each["steps"] for each in facts["note_steps"]}
    remarks |= {problem["advice"]: problem["steps"] for problem in facts.get("problems", ())}
    reported = {
        "vmid": facts["vmid"],
        "name": facts["name"],
        "verdict": "failed" if codes else _container_verdict(node, facts, bool(failures)),
        **_DEFAULTS,
        **{key: value for key, value in facts.items() if key not in _LEFT_OUT},
        "follow_command": _follow_command(node, facts, codes),
        "rollback_command": steps.rollback(),
        "next_steps": {text: commands for text in remarks if (commands := steps.commands(remarks[text]))},
    }
    return {**reported, "problems": list(map(_without_steps, facts["problems"]))} if "problems" in facts else reported


def _without_steps(fields: Mapping[str, Any]) -> Any:
    return {key: value for key, value in fields.items() if key != "steps"}


def _with_vmid(failures: Sequence[FailureResult]) -> list[FailureResult]:
    return [{"vmid": None, **found} for found in failures]


def _after_going_back(found: FailureResult, containers: Sequence[dict[str, Any]]) -> FailureResult:
    """Replaces a failure's advice after a rollback, and says first that the earlier deployment runs again."""
    for container in containers:
        if container["rolled_back_to"] and (is_about(found, container) or found["code"] == "halted"):
            back = f"Deployment {container['rolled_back_to']} is running again in {container['vmid']}."
            return {**found, "advice": f"{back} Fix the cause and deploy again.", "steps": []}
    return found


def _unless_unclear(found: FailureResult, failures: Sequence[FailureResult]) -> FailureResult:
    """Drops a failure's commands if a plain restart of its job has just been refused. That refusal has better ones."""
    unclear = {(each.get("vmid"), each.get("job")) for each in failures if each["code"] == "resume_unclear"}
    is_moot = found["code"] != "resume_unclear" and (found.get("vmid"), found.get("job")) in unclear
    return {**found, "steps": []} if is_moot else found


def _with_commands(node: NodePlay, found: FailureResult, merged: Sequence[ContainerResult]) -> FailureResult:
    steps = NextSteps(node, next((facts for facts in merged if is_about(found, facts)), None))
    commands = steps.commands(found.get("steps", ()), found.get("job"), found["code"])
    reported: FailureResult = _without_steps(found)
    return {**reported, "commands": commands} if commands else reported


def node_report(node: NodePlay, failures: Sequence[FailureResult]) -> NodeReport:
    """Reports on one node, which has these failures."""
    merged = _merged(node)
    remember_identifiers(job["name"] for facts in merged for job in facts.get("jobs", ()))
    containers = [_container(node, facts, failures) for facts in merged]
    failures = [_unless_unclear(_after_going_back(found, containers), failures) for found in failures]
    failures = [_with_commands(node, found, merged) for found in failures]
    if failures:
        verdict = failures[0]["code"] if failures[0]["code"] in ("unreachable", "halted") else "failed"
    else:
        verdict = "ok" if containers else "skipped"
    timings: dict[str, float] = {}
    for step, result in node.steps.items():
        for name, seconds in result.get("timings", {step: result.get("seconds", 0)}).items():
            if seconds:
                timings[name] = round(timings.get(name, 0) + seconds, 3)
    problems = [_without_steps(problem) for result in node.steps.values() for problem in result.get("problems", ())]
    return NodeReport(
        name=node.name,
        verdict=verdict,
        failures=_with_vmid(failures),
        timings=timings,
        problems=problems,
        containers=containers,
    )


def node_result(node: NodePlay, failures: Sequence[FailureResult]) -> dict[str, Any]:
    """Builds the variable gpu_result, for a node that has these failures."""
    reported = node_report(node, failures)
    return {
        "playbook": node.playbook,
        "ok": not failures,
        "changed": any(container["changed"] for container in reported["containers"]),
        "failures": reported["failures"],
        "containers": reported["containers"],
    }


def _unmatched(nodes: Sequence[NodePlay], reported: Sequence[NodeReport]) -> list[FailureResult]:
    """Returns no_match for names in gpu_only that no node lists, unless a node that failed may have had them."""
    wanted = dict.fromkeys(name for node in nodes for name in node.setup["only"])
    found = {target.container for node in nodes for target in node.targets}
    found |= {container[key] for node in reported for container in node["containers"] for key in ("vmid", "name")}
    missing = [str(name) for name in wanted if name not in found]
    if not missing or any(node["failures"] and not node["containers"] for node in reported):
        return []
    return _with_vmid([node_failure("no_match", f"gpu_only names {', '.join(missing)}, which no chosen node lists")])


def _settle_ranks(nodes: Sequence[NodePlay]) -> None:
    """Counts a quiet rank as progressing, not as stalled, if another rank of its job progresses."""
    settled = settle_groups({node.name: node.containers_of("status") for node in nodes})
    for node in nodes:
        if "status" in node.steps:
            node.steps["status"]["containers"] = settled[node.name]


def build_report(nodes: Sequence[NodePlay], is_complete: bool, now: float) -> Report:
    """Reports on these nodes, of which there is at least one. Unless `is_complete`, more are still to come."""
    setup = nodes[0].setup
    if setup["playbook"] == "status":
        _settle_ranks(nodes)
    reported = [node_report(node, node.final_failures()) for node in nodes]
    failures = _unmatched(nodes, reported) if is_complete else []
    began = min(node.setup["began"] for node in nodes)
    return Report(
        format=FORMAT,
        playbook=setup["playbook"],
        check_mode=setup["check_mode"],
        operator=setup["operator"],
        fleet_mode=setup["fleet"]["mode"],
        began=iso_time(began),
        seconds=round(now - began, 3),
        ok=not failures and not any(node["failures"] for node in reported),
        failures=failures,
        nodes=reported,
    )
