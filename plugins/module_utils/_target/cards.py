"""The node's cards: which ones a name means, and which containers and virtual machines have each."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping, Sequence
from typing import Optional

from .._core.text import decode
from .._gpu.smi import Card
from .._linux.files import read_file
from .ctconfig import parse_config
from .passthrough import buses_named, passed_gpus
from .pve import all_configs

Slots = Mapping[str, Optional[Card]]  # as NodeView.slots


def named_minors(name: str, slots: Slots) -> list[int]:
    """Finds the cards that `all`, an index, a UUID or a PCI address means. An unknown or ambiguous name gives none."""
    if ":" in name:  # lspci leaves out the domain, and Proxmox's hostpci the function
        name = ("0000:" if name.count(":") == 1 else "") + name + ("" if "." in name else ".0")
    buses = buses_named(name, slots)
    return [card.minor for bus in buses if (card := slots[bus])] if len(buses) == 1 or name.lower() == "all" else []


def card_users(slots: Slots) -> dict[int, list[int]]:
    """Lists the VMIDs of the containers that have each card, by the card's minor."""
    passed = {config.vmid: passed_gpus(config.entries, slots).minors for config in all_configs()}
    return {card.minor: [vmid for vmid in passed if card.minor in passed[vmid]] for card in slots.values() if card}


def offer_cards(named: Mapping[int, Sequence[str]], slots: Slots) -> dict[int, int]:
    """Gives the minor of the least used card to each of these containers that neither has nor names a card."""
    users = card_users(slots)
    for vmid, names in named.items():
        for minor in {minor for name in names for minor in named_minors(name, slots) if vmid not in users[minor]}:
            users[minor].append(vmid)
    available = [card.minor for card in slots.values() if card and not virtual_machines_with(card.bus)]
    offers = {}
    for vmid in named:
        if available and not any(vmid in vmids for vmids in users.values()):
            offers[vmid] = min(available, key=lambda minor: len(users[minor]))
            users[offers[vmid]].append(vmid)
    return offers


def virtual_machines_with(bus: str) -> list[str]:
    """Lists the VMIDs of the virtual machines whose hostpci keys name this card, directly or through a mapping."""
    slot = re.compile(rf"\b{bus.partition(':')[2].partition('.')[0]}(?![:\w])", re.IGNORECASE)
    # A mapping is a line with its name, then an indented line for each card.
    sections = re.findall(r"^(\S+)\n((?:[ \t].*\n?)*)", decode(read_file("/etc/pve/mapping/pci.cfg")), re.MULTILINE)
    mappings = {f"mapping={name}" for name, cards in sections if slot.search(cards)}
    found = []
    for path in sorted(glob.glob("/etc/pve/local/qemu-server/*.conf")):
        values = [value for key, value in parse_config(0, decode(read_file(path))).entries if key.startswith("hostpci")]
        if any(slot.search(value) or mappings.intersection(value.split(",")) for value in values):
            found.append(os.path.basename(path).removesuffix(".conf"))
    return found


def describe_cards(slots: Slots) -> str:
    """Lists the node's cards by index, with the guests that have each."""
    users, described = card_users(slots), []
    for index, card in enumerate(slots.values()):
        if card:
            guests = [f"container {vmid}" for vmid in users[card.minor]]
            guests += [f"virtual machine {vmid}" for vmid in virtual_machines_with(card.bus)]
            state = f"in {' and '.join(guests)}" if guests else "free"
            described.append(f"card {index} ({card.uuid or 'no UUID'} at {card.bus}), {state}")
    return "; ".join(described) or "no card"
