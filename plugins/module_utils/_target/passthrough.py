"""Which of the node's GPUs a container's config gives it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .._gpu.pci import card_drivers
from .._gpu.smi import Card, is_named
from .ctconfig import Entry, devices, gpu_minors, nvidia_hook


class PassedGpus(NamedTuple):
    """The GPUs that a container should see."""

    minors: list[int]
    unplaced: list[str]  # asked of the hook, but not among the cards that the driver can describe
    absent: list[int]  # minors of optional lines for cards that the node does not have

    @property
    def note(self) -> str | None:
        """Says which lines were not counted."""
        if not self.absent:
            return None
        paths = ", ".join(f"/dev/nvidia{minor}" for minor in self.absent)
        return (
            f"Not counted: the optional line for {paths}, since this node has no such card. "
            "Remove the line, or require the card with gpu_verify_count."
        )


def passed_gpus(entries: Sequence[Entry], slots: Mapping[str, Card | None]) -> PassedGpus:
    """Works out the GPUs from device lines and LXC's NVIDIA hook. `slots` are the driver's cards, in bus order."""
    absent = _optional_and_absent(entries, slots)
    minors = set(gpu_minors(entries)) - set(absent)
    unplaced = []
    hook = nvidia_hook(entries)
    for name in hook.gpus if hook else []:
        buses = buses_named(name, slots)
        # A MIG instance's UUID does not tell its GPU.
        if not buses and not name.startswith("MIG-"):
            unplaced.append(name)
        unplaced += [bus for bus in buses if slots[bus] is None]
        minors |= {card.minor for bus in buses if (card := slots[bus])}
    return PassedGpus(sorted(minors), unplaced, absent)


def buses_named(name: str, slots: Mapping[str, Card | None]) -> list[str]:
    """Lists the PCI addresses that one item of NVIDIA_VISIBLE_DEVICES means. `0:1` is a MIG instance of GPU 0."""
    name = name.lower()
    return [
        bus
        for index, (bus, card) in enumerate(slots.items())
        if name in ("all", str(index))
        or (name.count(":") == 1 and name.startswith(f"{index}:"))
        or name.endswith(bus)
        or (name.startswith("gpu-") and card and is_named(name, card.uuid))
    ]


def _optional_and_absent(entries: Sequence[Entry], slots: Mapping[str, Card | None]) -> list[int]:
    """Lists the minors of optional lines whose card is not in this node. A failed card would leave a trace."""
    known = {card.minor for card in slots.values() if card}
    absent = [
        device.minor
        for device in devices(entries)
        if device.optional
        and device.minor is not None
        and device.minor not in known
        and not os.path.exists(device.path)
    ]
    if not absent or not known or None in slots.values() or "" in card_drivers().values():
        return []
    return absent
