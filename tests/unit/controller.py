"""Builds the state of nodes in a run, for the tests of the controller's pure parts."""

from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.node_run import NodeRun

FREE = {"clean": True, "findings": []}
STAGED = {
    "deployment": {"number": 2, "release": "abc"},
    "needs_switch": True,
    "needs_restart": True,
    "up_to_date": False,
    "staged": {"number": 2, "code": "c0de", "lineups": []},
    "rank_env": {},
    "address": "192.0.2.1",
}


def failure(code, vmid=200):
    return {"vmid": vmid, "code": code, "seen": "seen", "advice": "advice"}


def result(*containers, fails=None, **of_node):
    """A module's result. Its containers are numbered from 200, and `fails` is the first one's code."""
    listed = [
        {"vmid": 200 + at, "name": f"ct{at}", "changed": False, "notes": [], "failures": [], **facts}
        for at, facts in enumerate(containers)
    ]
    failures = [failure(fails)] if fails else []
    if listed:
        listed[0]["failures"] = failures
    return {"changed": False, "containers": listed, "failures": failures, **of_node}


def node(playbook, name="a", mode="all", check_mode=False, max_failures=0, setup=(), decision=(), **results):
    """A node whose steps have given these results."""
    fleet = {"mode": mode, "batch": 1, "max_failures": max_failures}
    run = {
        "playbook": playbook,
        "token": "token",
        "snapshot": "snapshot",
        "began": 0,
        "check_mode": check_mode,
        "fleet": fleet,
        "fleets_differ": False,
        "limit": "gpu-nodes",
    }
    own = {"operator": "me", "fleet": fleet, "only": [], "containers": [200], "hooks": {}, "notes": [], "failures": []}
    state = {
        "run": run,
        "setup": {**own, "rollback_auto": False, "jobs": {}, "declared_jobs": [], **dict(setup)},
        "results": results,
        "decision": dict(decision),
        "shown": [],
        "commands": {
            "on_node": "ssh pve",
            "over_ssh": True,
            "around_name": ["", ".yml"],
            "options": [],
            "variables": {},
            "can_ship": True,
        },
    }
    return NodeRun(name, state)


def codes(failures):
    return [found["code"] for found in failures]
