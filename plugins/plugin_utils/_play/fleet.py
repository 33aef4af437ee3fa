"""Decisions that span nodes: whether to go on, who restarts, each container's rank, and what goes back. No I/O."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from ansible.utils.helpers import pct_to_int

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.results.job import FAILED_START
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.text import some_of
from .._settings.playbooks import PLAYBOOKS, STARTING
from .._watch.decide import decide
from .node import NodePlay, Setup, node_failure

Decision = dict[str, Any]

_MASTER_PORT = "29500"  # PyTorch's usual one


def halted(reason: str) -> GpuOpsError:
    """Makes the error for a node that is left alone because of the others."""
    return GpuOpsError("halted", reason)


def fleets_differ() -> GpuOpsError:
    """Makes the error for nodes that disagree on how to go through them."""
    return halted("the gpu_fleet_* variables differ between nodes; set them for the whole group")


def require_turn(setup: Setup, earlier: Sequence[NodePlay], batch: int, hosts: int) -> None:
    """Fails unless a batch of so many hosts may begin, in a play of so many hosts."""
    fleet = setup["fleet"]
    if setup["together"] and setup["playbook"] == "job":
        raise halted("the gpu_job role does not give ranks; use gpu_redeploy, restart.yml or redeploy.yml")
    if setup["together"] and (earlier or not setup["is_last_batch"]):
        raise halted("nodes that go together must be in one batch; take `serial` off the play")
    if setup["together"] and not setup["in_step"]:
        raise halted("nodes that go together must wait for each other; give the play `strategy: linear`")
    if fleet["mode"] != "rolling":
        return
    if batch > pct_to_int(fleet["batch"], hosts):
        raise halted("a role cannot make batches; give your play `serial`, or use this collection's playbooks")
    failed = [node.name for node in earlier if node.final_failures()]
    if len(failed) > fleet["max_failures"]:
        raise halted(f"{some_of(failed, 5)} failed, and gpu_fleet_max_failures is {fleet['max_failures']}")


def go_on(node: NodePlay, batch: Sequence[NodePlay]) -> Decision:
    """Fails unless all nodes that go together have passed every step that this one has."""
    if any(other.setup["fleet"] != node.setup["fleet"] for other in batch):
        raise fleets_differ()
    own_steps = node.steps.keys() - {"hook"}
    behind = [other for other in batch if other.failures or other.open_hook or own_steps - other.steps.keys()]
    # A node that this same task has halted a moment ago is not the cause.
    causes = [other for other in behind if any(found["code"] != "halted" for found in other.final_failures())]
    if names := [*node.setup["missing"], *(other.name for other in causes or behind)]:
        stopped = any(each.get("reached") for each in node.containers_of("replaced stop"))
        down = ". Its job has been stopped, and is down" if stopped and "replaced launch" not in node.steps else ""
        raise halted(f"{some_of(names, 5)} failed, and the nodes go together{down}")
    return {}


def ranks(node: NodePlay, batch: Sequence[NodePlay]) -> Decision:
    """Decides, once all nodes have staged their code, whether the ranks restart, and gives each its variables."""
    go_on(node, batch)
    members = [(other.name, container) for other in batch for container in other.containers_of("stage")]
    if not members:
        return {}
    codes = sorted({container["staged"]["code"] for _name, container in members})
    lineup = hashlib.sha256(" ".join(codes).encode()).hexdigest()[:16]
    if PLAYBOOKS[node.playbook].ships:
        return {"lineup": lineup, **(_ranks_of(node, members, restart=False) if node.playbook in STARTING else {})}
    # What an earlier release recorded has no lineups, so there it cannot be known.
    recorded = [container["staged"]["lineups"] for _name, container in members]
    if codes[1:] and any(lineups is not None and lineup not in lineups for lineups in recorded):
        named = [f"deployment {each['staged']['number']} in {each['vmid']} on {name}" for name, each in members]
        fix = "use redeploy.yml, or give gpu_rollback_to a release id"
        raise halted(f"the ranks would run different code ({some_of(named, 5)}); {fix}")
    return _ranks_of(node, members, restart=True)


def _ranks_of(node: NodePlay, members: Sequence[tuple[str, ContainerResult]], restart: bool) -> Decision:
    """Gives this node's containers their ranks, and says whether all restart. With `restart` they do in any case."""
    first_node, first = members[0]
    if not first["address"]:
        raise halted(f"container {first['vmid']} on {first_node} has no address; set gpu_job_address")
    own = {}
    for rank, (name, container) in enumerate(members):
        env = {"NODE_RANK": str(rank), "NNODES": str(len(members)), "MASTER_ADDR": first["address"]}
        # The port is left out here: ranks that were started without one need no restart to get it.
        restart |= not container["up_to_date"] or any(container["rank_env"].get(key) != env[key] for key in env)
        env["MASTER_PORT"] = _MASTER_PORT
        env.update({f"PET_{key}": value for key, value in env.items()})  # torchrun's own defaults
        if name == node.name:
            own[str(container["vmid"])] = env
    return {"ranks": own, "restart": restart}


def way_back(node: NodePlay, batch: Sequence[NodePlay]) -> Decision:
    """Has all ranks go back if the start of one has failed. A node that stands alone goes back by itself."""
    failed = [
        other.name
        for other in batch
        if other.setup["rollback_auto"] and any(found["code"] in FAILED_START for found in other.failures)
    ]
    request = {"purpose": "undo", "group": node.setup["task"]}
    resumes = [
        {"vmid": each["vmid"], "name": each["name"], "job": each["job_name"], "request": request, "failure": None}
        for each in (node.containers_of("replaced stop") if failed else ())
        if each.get("has_way_back")
    ]
    if failed and not node.failures:
        seen = f"{failed[0]} failed to start, and the nodes go back together"
        return {"resumes": resumes, "failures": [node_failure("halted", seen)]}
    return {"resumes": resumes}


def watched_jobs(node: NodePlay, batch: Sequence[NodePlay]) -> Decision:
    """Judges the jobs that the watch has read, and chooses those to resume."""
    found = decide({other.name: other.containers_of("watch") for other in batch})[node.name]
    names = {container["vmid"]: container["name"] for container in found.containers}
    resumes = [
        {
            "vmid": each.vmid,
            "name": names[each.vmid],
            "job": each.job,
            "request": {
                "purpose": "resume",
                "group": each.group,
                "resumes": each.run,
                "beside_others": each.beside_others,
            },
            "failure": each.failure,  # stands unless the start passes
        }
        for each in found.resumes
    ]
    return {"containers": found.containers, "failures": found.failures, "resumes": resumes}
