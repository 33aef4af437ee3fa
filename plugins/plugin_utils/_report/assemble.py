"""Builds the report of a run, as docs/report.schema.json describes it. No I/O."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence
from typing import Any, TypedDict, cast

from ...module_utils._core.results.common import FailureResult
from ...module_utils._core.results.doctor import ProblemResult
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.results.watch import CODE_OF_STATE
from ...module_utils._core.times import iso_time
from .._run.fleet import Peers
from .._run.node_run import NodeRun
from .._run.resuming import has_resumed
from .._run.state import Invocation, node_failure
from .._run.steps import due_cautions
from .._run.workflows import final_failures, workflow_of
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
        "rollback_args",
        "starts",
        "has_way_back",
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


def _follow_command(node: NodeRun, facts: ContainerResult, codes: Sequence[str]) -> str | None:
    commands = node.state["commands"]
    if not commands or "log_path" not in facts or not (facts.get("job") or _LEFT_RUNNING.intersection(codes)):
        return None
    paths, shown = [facts["log_path"]], facts.get("log")
    if shown and posixpath.dirname(shown["path"]) != posixpath.dirname(facts["log_path"]):
        paths.append(shown["path"])  # the job prints to a file of its own
    tail = ["pct", "exec", str(facts["vmid"]), "--", "tail", "-n", "50", "-F", *paths]
    words = map(shlex.quote, tail) if commands["over_ssh"] else tail  # the node's shell reads them a second time
    return f"{commands['on_node']} {shlex.join(words)}".lstrip()


def _container_verdict(node: NodeRun, facts: ContainerResult, node_failed: bool) -> str:
    if facts.get("job_state") in CODE_OF_STATE or ("job_state" in facts and {"watch", "wait"} & {*node.results}):
        return facts["job_state"]
    if facts.get("clean") and not node.containers_of("stage"):
        return "clean"
    if "only_job" in facts and not (node.containers_of("stage") or node.run["check_mode"] or node_failed):
        return "job stopped"
    if facts.get("job"):
        return "up to date" if facts["job"] == "running" and not facts["changed"] else facts["job"]
    if "status" in node.results:
        return "in use"
    if node_failed:
        return "not done"
    if node.run["check_mode"] and (facts["changed"] or not workflow_of(node).verdict):
        return "would change" if facts["changed"] else "no change"
    if "hold" in node.results:
        return "held" if facts.get("holds") else "not held"
    return workflow_of(node).verdict or ("deployed" if facts["changed"] else "up to date")


def _merged(node: NodeRun) -> list[ContainerResult]:
    """Merges each container's facts. Those of a later step replace those of an earlier step."""
    merged: dict[int, ContainerResult] = {}
    for step, result in node.results.items():
        if step == "look" and node.containers_of("reset"):
            continue
        for facts in result["containers"]:
            before = merged.get(facts["vmid"], facts)
            merged[facts["vmid"]] = {
                **before,
                **facts,
                "notes": list(dict.fromkeys([*node.setup["notes"], *before["notes"], *facts["notes"]])),
                "changed": before["changed"] or facts["changed"],
            }
            if step == "look" and not (node.run["check_mode"] or facts["failures"]):  # only planned
                merged[facts["vmid"]].update({"changed": False, "stopped": [], "units": []})
    return [_with_what_followed(node, facts) for facts in merged.values()]


def _with_what_followed(node: NodeRun, facts: ContainerResult) -> ContainerResult:
    """Adds what only the controller knows: that a job was resumed, and where the ranks meet."""
    rank = node.ranks.get(str(facts["vmid"]), {})
    if rank.get("NODE_RANK") == "0" and rank["NNODES"] != "1":
        origin = f" ({facts['address_origin']})" if facts.get("address_origin") else ""
        facts["notes"].append(
            f"The other ranks reach it at {rank['MASTER_ADDR']}{origin}. gpu_job_address chooses another."
        )
    for resume in node.decision.get("resumes", ()):
        if resume["vmid"] == facts["vmid"] and has_resumed(node, facts["vmid"]):
            return cast(ContainerResult, as_resumed(facts, resume["job"] or ""))
    return facts


def _container(node: NodeRun, facts: ContainerResult, failures: Sequence[FailureResult]) -> dict[str, Any]:
    codes = [found["code"] for found in failures if found.get("vmid") == facts["vmid"]]
    steps, cautions = NextSteps(node, facts), due_cautions(node, facts)
    remarks = [note for note in facts["notes"] if note not in node.setup["notes"]]
    remarks += [problem["advice"] for problem in facts.get("problems", ())]
    return {
        "vmid": facts["vmid"],
        "name": facts["name"],
        "verdict": "failed" if codes else _container_verdict(node, facts, bool(failures)),
        **_DEFAULTS,
        **{key: value for key, value in facts.items() if key not in _LEFT_OUT},
        "follow_command": _follow_command(node, facts, codes),
        "rollback_command": steps.rollback(),
        "cautions": [{**each, "commands": steps.named_in(each["text"], each["job"])} for each in cautions],
        "next_steps": {text: commands for text in remarks if (commands := steps.named_in(text))},
    }


def _with_vmid(failures: Sequence[FailureResult]) -> list[FailureResult]:
    return [{"vmid": None, **found} for found in failures]


def _after_going_back(found: FailureResult, containers: Sequence[dict[str, Any]]) -> FailureResult:
    """Replaces a failure's advice after a rollback, and says first that the earlier deployment runs again."""
    for container in containers:
        if container["rolled_back_to"] and (found.get("vmid") == container["vmid"] or found["code"] == "halted"):
            back = f"Deployment {container['rolled_back_to']} is running again in {container['vmid']}."
            return {**found, "advice": f"{back} Fix the cause and deploy again."}
    return found


def _with_commands(found: FailureResult, steps: NextSteps) -> FailureResult:
    commands = steps.named_in(found["advice"], found.get("job"), found["code"])
    return {**found, "commands": commands} if commands else found


def node_report(node: NodeRun, failures: Sequence[FailureResult]) -> NodeReport:
    """Reports on one node, which has these failures."""
    merged = {facts["vmid"]: facts for facts in _merged(node)}
    containers = [_container(node, facts, failures) for facts in merged.values()]
    failures = [_after_going_back(found, containers) for found in failures]
    failures = [_with_commands(found, NextSteps(node, merged.get(found.get("vmid") or 0))) for found in failures]
    if failures:
        verdict = failures[0]["code"] if failures[0]["code"] in ("unreachable", "halted") else "failed"
    else:
        verdict = "ok" if containers else "skipped"
    timings: dict[str, float] = {}
    for step, result in node.results.items():
        for name, seconds in result.get("timings", {step: result.get("seconds", 0)}).items():
            if seconds:
                timings[name] = round(timings.get(name, 0) + seconds, 3)
    problems = [problem for result in node.results.values() for problem in result.get("problems", ())]
    return NodeReport(
        name=node.name,
        verdict=verdict,
        failures=_with_vmid(failures),
        timings=timings,
        problems=problems,
        containers=containers,
    )


def node_result(node: NodeRun, failures: Sequence[FailureResult]) -> dict[str, Any]:
    """Builds the variable gpu_result, for a node that has these failures."""
    reported = node_report(node, failures)
    return {
        "playbook": node.run["playbook"],
        "ok": not failures,
        "changed": any(container["changed"] for container in reported["containers"]),
        "failures": reported["failures"],
        "containers": reported["containers"],
    }


def _lost_node(name: str) -> NodeReport:
    failures = _with_vmid([node_failure("step_failed", "the host failed in the play before its first step")])
    return NodeReport(name=name, verdict="failed", failures=failures, timings={}, problems=[], containers=[])


def _unmatched(nodes: Sequence[NodeRun], reported: Sequence[NodeReport]) -> list[FailureResult]:
    """Returns no_match for names in gpu_only that no node lists, unless a node that failed may have had them."""
    wanted = dict.fromkeys(name for node in nodes for name in node.setup["only"])
    found = {name for node in nodes for name in node.setup["containers"]}
    found |= {container[key] for node in reported for container in node["containers"] for key in ("vmid", "name")}
    missing = [str(name) for name in wanted if name not in found]
    if not missing or any(node["failures"] and not node["containers"] for node in reported):
        return []
    return _with_vmid([node_failure("no_match", f"gpu_only names {', '.join(missing)}, which no chosen node lists")])


def _settle_ranks(nodes: Sequence[NodeRun]) -> None:
    """Counts a quiet rank as progressing, not as stalled, if another rank of its job progresses."""
    settled = settle_groups({node.name: node.containers_of("status") for node in nodes})
    for node in nodes:
        node.containers_of("status")[:] = cast(list[ContainerResult], settled[node.name])


def build_report(run: Invocation, peers: Peers, now: float) -> Report:
    """Reports on all nodes that have had their turn. There is at least one."""
    nodes = [*peers.earlier, *peers.batch]
    if run["playbook"] == "status":
        _settle_ranks(nodes)
    reported = [*(node_report(node, final_failures(node)) for node in nodes), *map(_lost_node, peers.lost)]
    failures = _unmatched(nodes, reported) if peers.complete else []
    began = nodes[0].run["began"]
    return Report(
        format=FORMAT,
        playbook=run["playbook"],
        check_mode=run["check_mode"],
        operator=nodes[0].setup["operator"],
        fleet_mode=run["fleet"]["mode"],
        began=iso_time(began),
        seconds=round(now - began, 3),
        ok=not failures and not any(node["failures"] for node in reported),
        failures=failures,
        nodes=reported,
    )
