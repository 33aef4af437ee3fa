"""Decisions that span nodes: whether to go on, who restarts, and each container's rank. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from .sequence import Progress


def _named(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:5]) + (f" and {len(nodes) - 5} more" if len(nodes) > 5 else "")


def rolling_halt(earlier: Mapping[str, Progress], max_failures: int) -> str | None:
    failed = [name for name, node in earlier.items() if node.failures]
    return (
        f"{_named(failed)} failed, and gpu_fleet_max_failures is {max_failures}" if len(failed) > max_failures else None
    )


def start_with_switch(batch: Iterable[Progress]) -> bool:
    """Saves a module call. All nodes or none, since a job on one may be waiting for the others to start."""
    return all(node.failures or node.can_start_with_switch for node in batch)


def together(nodes: Mapping[str, Progress]) -> dict[str, Any]:
    failed = [name for name, node in nodes.items() if node.failures or node.pending]
    if failed:
        return {"halt": f"{_named(failed)} failed, and the nodes go together"}
    members = [(name, each) for name, node in nodes.items() for each in node.staged() if "up_to_date" in each]
    if not members:
        return {}
    address = members[0][1]["address"]
    if not address:
        return {"halt": f"container {members[0][1]['vmid']} on {members[0][0]} has no address; set gpu_job_address"}
    ranks: dict[str, dict[str, dict[str, str]]] = {}
    restart = False
    for rank, (name, container) in enumerate(members):
        env = {"NODE_RANK": str(rank), "NNODES": str(len(members)), "MASTER_ADDR": address}
        env.update({f"PET_{key}": value for key, value in env.items()})  # torchrun's own defaults
        ranks.setdefault(name, {})[str(container["vmid"])] = env
        restart |= not container["up_to_date"] or container["rank_env"] != env
    return {"ranks": ranks, "restart": restart}
