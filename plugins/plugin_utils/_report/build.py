"""The report of a run, as docs/report.schema.json describes it. No I/O."""

from __future__ import annotations

import shlex
import time
from collections.abc import Mapping
from typing import Any

from .._run.sequence import Fault, Progress, fault

FORMAT = 1
_CONTAINER: dict[str, Any] = {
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
}


def _follow_command(login: Mapping[str, Any], vmid: int, log: str) -> str:
    user = login.get("user")
    ssh = [
        "ssh",
        "-t",
        *(["-p", str(login["port"])] if login.get("port") else []),
        f"{user}@{login['host']}" if user else str(login["host"]),
    ]
    return shlex.join(
        [
            *ssh,
            *(["sudo"] if user not in (None, "root") else []),
            "pct",
            "exec",
            str(vmid),
            "--",
            "tail",
            "-n",
            "50",
            "-F",
            log,
        ]
    )


def _rollback_command(node: str, facts: Mapping[str, Any]) -> str | None:
    previous = (facts.get("deployment") or {}).get("previous")
    if not previous:
        return None
    variables = f"gpu_only={facts['vmid']} gpu_job_name={facts['job_name']} gpu_rollback_to={previous}"
    return f"ansible-playbook gpuops.proxmox.rollback -l {shlex.quote(node)} -e '{variables}'"


def _verdict(facts: Mapping[str, Any], progress: Progress, codes: list[str], node_failed: bool) -> str:
    playbook = progress.run["playbook"]
    if codes:
        return "failed"
    if playbook in ("reset", "verify", "status") and facts.get("clean"):
        return "clean"
    if facts.get("job"):
        return "up to date" if facts["job"] == "running" and not facts["changed"] else str(facts["job"])
    if playbook == "status":
        return "in use"
    if node_failed:
        return "not done"
    if progress.run["check_mode"]:
        return "would change" if facts["changed"] else "no change"
    return "deployed" if facts["changed"] else "up to date"


def _containers(name: str, progress: Progress, failures: list[Fault]) -> list[dict[str, Any]]:
    merged: dict[int, dict[str, Any]] = {}
    for step, result in progress.results.items():
        if step == "look" and "reset" in progress.results:
            continue
        for facts in result.get("containers", ()):
            before = merged.get(facts["vmid"], {"notes": [], "changed": False})
            notes = list(dict.fromkeys([*before["notes"], *facts["notes"]]))
            merged[facts["vmid"]] = {
                **before,
                **facts,
                "notes": notes,
                "changed": before["changed"] or facts["changed"],
            }
    reported = []
    for vmid, facts in merged.items():
        codes = [each["code"] for each in failures if each.get("vmid") == vmid]
        start_failed = bool(codes) and "log_path" in facts and "superseded" not in codes
        follows = "log_path" in facts and (facts.get("job") or any(code.startswith("job_not") for code in codes))
        reported.append(
            {
                "vmid": vmid,
                "name": facts["name"],
                "verdict": _verdict(facts, progress, codes, bool(failures)),
                "changed": facts["changed"],
                **{key: facts.get(key, default) for key, default in _CONTAINER.items()},
                "notes": facts["notes"],
                "follow_command": _follow_command(progress.run["login"], vmid, facts["log_path"]) if follows else None,
                "rollback_command": _rollback_command(name, facts) if start_failed else None,
            }
        )
    return reported


def _node(name: str, progress: Progress) -> dict[str, Any]:
    failures = [{"vmid": None, **each} for each in progress.final_failures()]
    containers = _containers(name, progress, failures)
    first = failures[0]["code"] if failures else None
    return {
        "name": name,
        "verdict": first
        if first in ("unreachable", "halted")
        else "failed"
        if failures
        else "ok"
        if containers
        else "skipped",
        "failures": failures,
        "timings": {step: result["seconds"] for step, result in progress.results.items() if "seconds" in result},
        "containers": containers,
    }


def _unmatched(nodes: Mapping[str, Progress], reported: list[dict[str, Any]]) -> list[Fault]:
    """A node that failed may well have had the container."""
    wanted = dict.fromkeys(each for node in nodes.values() for each in node.run.get("only", ()))
    found = {each for node in nodes.values() for each in node.run.get("containers", ())}
    found |= {container[key] for node in reported for container in node["containers"] for key in ("vmid", "name")}
    missing = [str(each) for each in wanted if each not in found]
    if missing and not any(node["failures"] and not node["containers"] for node in reported):
        return [{"vmid": None, **fault("no_match", f"gpu_only names {', '.join(missing)}, which no chosen node lists")}]
    return []


def build_report(nodes: Mapping[str, Progress], now: float, complete: bool) -> dict[str, Any]:
    run = next(node.run for node in nodes.values() if "token" in node.run)
    reported = [_node(name, progress) for name, progress in nodes.items()]
    failures = _unmatched(nodes, reported) if complete else []
    return {
        "format": FORMAT,
        "playbook": run["playbook"],
        "check_mode": run["check_mode"],
        "operator": run["operator"],
        "fleet_mode": run["fleet"]["mode"],
        "began": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(run["began"])),
        "seconds": round(now - run["began"], 3),
        "ok": not failures and not any(node["failures"] for node in reported),
        "failures": failures,
        "nodes": reported,
    }
