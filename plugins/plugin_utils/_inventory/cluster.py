# Copyright (c) The gpuops.proxmox developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Decides which of a cluster's guests become targets. No I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from ...module_utils._core.text import some_of


class InventoryError(Exception):
    """A refusal, whose text names the cause and the fix and holds no secret."""


@dataclass(frozen=True)
class Guest:
    """A container or a virtual machine, as the API lists it."""

    vmid: int
    node: str
    type: str
    name: str | None
    status: str
    template: bool
    tags: list[str]
    pool: str | None
    # Device minors. None means unknown, which is not the same as no GPU.
    gpus: list[int] | None = None

    def __str__(self) -> str:
        return f"{self.vmid} on {self.node}"


@dataclass(frozen=True)
class OptIn:
    """The tags and pools that make a guest a target."""

    tags: list[str]
    pools: list[str]

    def by_tag(self, guest: Guest) -> bool:
        """Whether the guest has one of the tags."""
        return any(tag in guest.tags for tag in self.tags)

    def covers(self, guest: Guest) -> bool:
        """Whether the guest opted in, by tag or by pool."""
        return self.by_tag(guest) or guest.pool in self.pools


@dataclass(frozen=True)
class ClusterState:
    """What the API said about the guests that opted in. This is what the cache holds."""

    guests: list[Guest]
    addresses: dict[str, str]
    offline: list[str]
    problems: list[str]

    def to_plain(self) -> dict[str, Any]:
        """The state as values that any cache plugin can store."""
        return asdict(self)

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> ClusterState:
        """The state that `to_plain` stored."""
        return cls(**{**plain, "guests": [Guest(**guest) for guest in plain["guests"]]})


@dataclass(frozen=True)
class Selection:
    """The targets by node, and what the user is told of the rest."""

    nodes: dict[str, list[Guest]]
    left_out: list[str]
    warnings: list[str]


def select(state: ClusterState, opt_in: OptIn, exclude: Sequence[str]) -> Selection:
    """Groups the targets by node.

    A container that opted in but is stopped, has no GPU or cannot be read stays a target unless the user excludes it.
    The playbooks then fail on a live reading, whereas leaving it out would let them pass without it.
    """
    nodes: dict[str, list[Guest]] = defaultdict(list)
    left_out = []
    for guest in sorted(state.guests, key=lambda guest: (guest.node, guest.vmid)):
        reason = _reason_to_leave_out(guest, exclude)
        if reason:
            left_out.append(f"{guest} ({reason})")
        else:
            nodes[guest.node].append(guest)

    unmatched = _unmatched_names(state.guests, opt_in)
    if not nodes:
        raise InventoryError(" ".join(unmatched) if not left_out else _all_left_out(left_out))
    return Selection(dict(nodes), left_out, [*unmatched, *_warnings(state, opt_in, nodes), *state.problems])


def _reason_to_leave_out(guest: Guest, exclude: Sequence[str]) -> str | None:
    if guest.type != "lxc":
        return "a virtual machine"
    if guest.template:
        return "a template"
    if "stopped" in exclude and guest.status == "stopped":
        return "stopped"
    if "no_gpu" in exclude and guest.gpus == []:
        return "no GPU"
    return None


def _all_left_out(left_out: list[str]) -> str:
    return (
        f"Every guest that opted in is left out: {_shortlist(left_out)}. "
        "Opt in a running container that has a GPU, or check the 'exclude' option."
    )


def _unmatched_names(guests: list[Guest], opt_in: OptIn) -> list[str]:
    tags = {tag for guest in guests for tag in guest.tags}
    pools = {guest.pool for guest in guests}
    return [
        f"No container has the tag '{tag}'. Check the spelling, or add the tag to each container that may be reset."
        for tag in opt_in.tags
        if tag not in tags
    ] + [
        f"No container is in the pool '{pool}'. Check the spelling, and grant Pool.Audit on /pool/{pool}: "
        "without it, Proxmox hides who is in a pool."
        for pool in opt_in.pools
        if pool not in pools
    ]


def _warnings(state: ClusterState, opt_in: OptIn, nodes: dict[str, list[Guest]]) -> list[str]:
    targets = [guest for guests in nodes.values() for guest in guests]
    kinds: list[tuple[str, Sequence[object], str]] = [
        (
            "Offline",
            [node for node in nodes if node in state.offline],
            "An offline node stays in the inventory, so that runs fail on it. Bring it back, or leave it out with -l.",
        ),
        (
            "Stopped",
            [guest for guest in targets if guest.status == "stopped"],
            "Runs fail on a stopped container. Start it, narrow the run with gpu_only, or add 'stopped' to 'exclude'.",
        ),
        (
            "No GPU is passed through to",
            [guest for guest in targets if guest.gpus == []],
            "Runs fail on a container without a GPU. Opt it out, or add 'no_gpu' to 'exclude'.",
        ),
        (
            "Tagged, but a virtual machine",
            [guest for guest in state.guests if guest.type != "lxc" and opt_in.by_tag(guest)],
            "Only containers can be targets. Remove the tag.",
        ),
    ]
    return [f"{what}: {_shortlist(subjects)}. {advice}" for what, subjects, advice in kinds if subjects]


def _shortlist(subjects: Iterable[object]) -> str:
    return some_of([str(subject) for subject in subjects], 10)
