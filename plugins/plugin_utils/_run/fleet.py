"""Decisions that span nodes: whether to go on, who restarts, and each container's rank. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .sequence import Progress
from .state import Decision
from .steps import LAUNCH, START, SWITCH, can_start_with_switch

_MASTER_PORT = "29500"  # PyTorch's usual one
FLEETS_DIFFER = "the gpu_fleet_* variables differ between nodes; set them for the whole group"


class Peers(NamedTuple):
    """The nodes of a run so far, in the inventory's order. A host that `when` or tags leave out is none of them."""

    earlier: Sequence[Progress]  # in earlier batches
    batch: Sequence[Progress]
    lost: Sequence[str] = ()  # hosts that failed in the play without having had a part in the run
    complete: bool = True  # whether no batch is still to come


def _named(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:5]) + (f" and {len(nodes) - 5} more" if len(nodes) > 5 else "")


def may_begin(node: Progress, peers: Peers, hosts: int, most_hosts: int) -> Decision:
    """Decides whether a batch of so many hosts gets its turn. gpu_fleet_batch allows `most_hosts`."""
    if halt := _why_not_begin(node, peers, hosts > most_hosts):
        return {"halt": halt}
    # That saves a module call. Beside other nodes, the job would be down for as long as the slowest of them stages.
    return {"stop_with_stage": hosts == 1 and not node.together and "before_stop" not in node.setup["hooks"]}


def _why_not_begin(node: Progress, peers: Peers, batch_too_large: bool) -> str | None:
    fleet = node.run["fleet"]
    if node.run["fleets_differ"] or any(peer.setup["fleet"] != fleet for peer in peers.batch):
        return FLEETS_DIFFER
    if node.together and START in node.workflow.steps and LAUNCH not in node.workflow.steps:
        return "the gpu_job role does not give ranks; use gpu_redeploy, restart.yml or redeploy.yml"
    if node.together and (peers.earlier or not peers.complete):
        return "nodes that go together must be in one batch; take `serial` off the play"
    if fleet["mode"] != "rolling":
        return None
    if batch_too_large:
        return "a role cannot make batches; give your play `serial`, or use this collection's playbooks"
    failed = [*peers.lost, *(peer.name for peer in peers.earlier if peer.final_failures)]
    if peers.earlier and len(failed) > fleet["max_failures"]:
        return f"{_named(failed)} failed, and gpu_fleet_max_failures is {fleet['max_failures']}"
    return None


def at_barrier(node: Progress, step: str, peers: Peers) -> Decision:
    """Decides for all nodes, which have all done the steps before this one."""
    if node.together:
        failed = [*peers.lost, *(peer.name for peer in peers.batch if peer.failures_before(step))]
        return {"halt": f"{_named(failed)} failed, and the nodes go together"} if failed else _ranks(peers.batch)
    if step != SWITCH.name:
        return {}
    # That saves a module call. All nodes or none, since a job on one may be waiting for the others to start.
    return {"start_with_switch": all(peer.failures or can_start_with_switch(peer) for peer in peers.batch)}


def _ranks(nodes: Sequence[Progress]) -> Decision:
    members = [
        (node.name, container)
        for node in nodes
        if node.workflow.restart != "never"
        for container in node.containers_of("stage")
    ]
    if not members:
        return {}
    first_node, first = members[0]
    if not first["address"]:
        return {"halt": f"container {first['vmid']} on {first_node} has no address; set gpu_job_address"}
    ranks: dict[str, dict[str, dict[str, str]]] = {}
    restart = False
    for rank, (name, container) in enumerate(members):
        env = {"NODE_RANK": str(rank), "NNODES": str(len(members)), "MASTER_ADDR": first["address"]}
        # The port is left out here: ranks that were started without one need no restart to get it.
        restart |= not container["up_to_date"] or any(container["rank_env"].get(key) != env[key] for key in env)
        env["MASTER_PORT"] = _MASTER_PORT
        env.update({f"PET_{key}": value for key, value in env.items()})  # torchrun's own defaults
        ranks.setdefault(name, {})[str(container["vmid"])] = env
    return {"ranks": ranks, "restart": restart}
