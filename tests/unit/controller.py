"""Builds what a node's tasks have registered, for the tests of the controller's pure parts."""

import json

from ansible_collections.gpuops.proxmox.plugins.plugin_utils._play.node import NodePlay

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


def node(playbook, name="a", mode="all", check_mode=False, max_failures=0, setup=(), containers=(200, 201), **results):
    """A node whose steps have given these results. In a step's name, an underscore stands for a space."""
    own = {
        "id": "this",
        "task": "task",
        "playbook": playbook,
        "by_playbook": True,
        "is_last_batch": True,
        "in_step": True,
        "missing": [],
        "began": 0,
        "check_mode": check_mode,
        "limit": "gpu-nodes",
        "operator": "me",
        "fleet": {"mode": mode, "batch": 1, "max_failures": max_failures},
        "together": mode == "together",
        "only": [],
        "rollback_auto": False,
        "targets": json.dumps([[vmid, {}] for vmid in containers]),
        "started_with": {"around_name": ["", ".yml"], "options": [], "variables": {}},
        "notes": [],
        "failures": [],
        **dict(setup),
    }
    steps = {
        f"__gpu_{step}": {"part_of": "this", "step": step.replace("_", " "), "at": at, "is_last": True, **given}
        for at, (step, given) in enumerate(results.items())
    }
    return NodePlay(name, {"__gpu_settings": own, **steps})


def codes(failures):
    return [found["code"] for found in failures]
