"""What pct_deploy returns."""

from __future__ import annotations

from typing import TypedDict

from ..request import Staged


class Change(TypedDict):
    """A path that is added, changed or removed."""

    path: str
    change: str


class DeployFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    changes: list[Change]
    needs_switch: bool
    built: bool  # gpu_deploy_build has run in this call
    pruned: list[str]
    staged: Staged
    # Only where a restart is to follow:
    needs_restart: bool
    up_to_date: bool
    devices: list[str]
    rank_env: dict[str, str]
    address: str | None
    address_origin: str | None  # in words, why that address


class DeployNodeFacts(TypedDict, total=False):
    """What the module adds to the node's result."""

    missing: list[str]  # release ids and file hashes that the controller has yet to send
    snapshot: str
    sent_bytes: int
