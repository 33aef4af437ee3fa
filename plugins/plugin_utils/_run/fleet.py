"""Decisions that span nodes: whether to go on, who restarts, and each container's rank. No I/O."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.text import some_of
from .node_run import NodeRun
from .state import Decision
from .steps import JOB_STEPS
from .workflows import final_failures, workflow_of

_MASTER_PORT = "29500"  # PyTorch's usual one
FLEETS_DIFFER = "the gpu_fleet_* variables differ between nodes; set them for the whole group"


class Peers(NamedTuple):
    """The nodes of a run so far, in the inventory's order. A host that `when` or tags leave out is none of them."""

    earlier: Sequence[NodeRun]  # in earlier batches
    batch: Sequence[NodeRun]
    lost: Sequence[str] = ()  # hosts that failed in the play without having had a part in the run
    complete: bool = True  # whether no batch is still to come


def may_begin(node: NodeRun, peers: Peers, hosts: int, most_hosts: int) -> Decision:
    """Decides whether a batch of so many hosts gets its turn. gpu_fleet_batch allows `most_hosts`."""
    halt = _why_not_begin(node, peers, hosts > most_hosts)
    return {"halt": halt} if halt else {}


def _why_not_begin(node: NodeRun, peers: Peers, batch_too_large: bool) -> str | None:
    fleet = node.run["fleet"]
    if node.run["fleets_differ"] or any(peer.setup["fleet"] != fleet for peer in peers.batch):
        return FLEETS_DIFFER
    if node.together and workflow_of(node).steps == JOB_STEPS:
        return "the gpu_job role does not give ranks; use gpu_redeploy, restart.yml or redeploy.yml"
    if node.together and (peers.earlier or not peers.complete):
        return "nodes that go together must be in one batch; take `serial` off the play"
    if fleet["mode"] != "rolling":
        return None
    if batch_too_large:
        return "a role cannot make batches; give your play `serial`, or use this collection's playbooks"
    failed = [*peers.lost, *(peer.name for peer in peers.earlier if final_failures(peer))]
    if peers.earlier and len(failed) > fleet["max_failures"]:
        return f"{some_of(failed, 5)} failed, and gpu_fleet_max_failures is {fleet['max_failures']}"
    return None


def at_barrier(node: NodeRun, step: str, peers: Peers) -> Decision:
    """Decides for nodes that go together, which have all done the steps before this one."""
    workflow = workflow_of(node)
    if not node.together:
        return {}
    if failed := [*peers.lost, *(peer.name for peer in peers.batch if workflow.failures_before(peer, step))]:
        return {"halt": f"{some_of(failed, 5)} failed, and the nodes go together"}
    members = [(peer.name, container) for peer in peers.batch for container in peer.containers_of("stage")]
    if not members:
        return {}
    codes = sorted({container["staged"]["code"] for _name, container in members})
    lineup = hashlib.sha256(" ".join(codes).encode()).hexdigest()[:16]
    if workflow.ships:
        return {"lineup": lineup, **(_ranks(members, restart=False) if workflow.gives_ranks else {})}
    # What an earlier release recorded has no lineups, so there it cannot be known.
    recorded = [container["staged"]["lineups"] for _name, container in members]
    if codes[1:] and any(lineups is not None and lineup not in lineups for lineups in recorded):
        named = some_of(
            [f"deployment {each['staged']['number']} in {each['vmid']} on {name}" for name, each in members], 5
        )
        fix = "use redeploy.yml, or give gpu_rollback_to a release id"
        return {"halt": f"the ranks would run different code ({named}); {fix}"}
    return _ranks(members, restart=True)


def _ranks(members: Sequence[tuple[str, ContainerResult]], restart: bool) -> Decision:
    """Gives each container its rank, and says whether they restart. `restart` says that they do in any case."""
    first_node, first = members[0]
    if not first["address"]:
        return {"halt": f"container {first['vmid']} on {first_node} has no address; set gpu_job_address"}
    ranks: dict[str, dict[str, dict[str, str]]] = {}
    for rank, (name, container) in enumerate(members):
        env = {"NODE_RANK": str(rank), "NNODES": str(len(members)), "MASTER_ADDR": first["address"]}
        # The port is left out here: ranks that were started without one need no restart to get it.
        restart |= not container["up_to_date"] or any(container["rank_env"].get(key) != env[key] for key in env)
        env["MASTER_PORT"] = _MASTER_PORT
        env.update({f"PET_{key}": value for key, value in env.items()})  # torchrun's own defaults
        ranks.setdefault(name, {})[str(container["vmid"])] = env
    return {"ranks": ranks, "restart": restart}
