# Copyright (c) The gpuops.proxmox developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# SPDX-License-Identifier: GPL-3.0-or-later
"""Reads a cluster's state: two list calls, then one config call for each container that opted in."""

from __future__ import annotations

import ipaddress
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ...module_utils._target.ctconfig import gpu_minors, may_pass_more_gpus
from .api import Api, NoAnswer
from .cluster import ClusterState, Guest, InventoryError, OptIn

# What parsing raises when an answer has another shape than the documented one.
MALFORMED = (AttributeError, KeyError, TypeError, ValueError)


def read_cluster(api: Api, opt_in: OptIn, want_addresses: bool) -> ClusterState:
    """Reads the guests that opted in, with their GPUs, and if wanted the nodes' addresses."""
    guests = [guest for guest in _guests(api) if opt_in.covers(guest)]
    addresses, offline = _nodes(api) if want_addresses else ({}, [])
    reader = _ConfigReader(api, offline)
    with ThreadPoolExecutor(api.connection.concurrency) as pool:
        guests = list(pool.map(reader.with_gpus, guests))
    return ClusterState(guests, addresses, offline, sorted(reader.problems.values()))


def _guests(api: Api) -> list[Guest]:
    path = "/cluster/resources"
    entries = api.get(path, type="vm")
    if entries == []:
        raise InventoryError(
            f"{api.connection.url} accepted {api.connection.identity} but shows it no guests at all. "
            "Grant it VM.Audit on /vms. A token has only those privileges that both it and its user were granted."
        )
    try:
        # An answer that is not JSON arrives as a mapping, and fails here too.
        return [_guest(entry) for entry in entries]
    except MALFORMED:
        raise api.unexpected(path) from None


def _guest(entry: dict[str, Any]) -> Guest:
    return Guest(
        vmid=int(entry["vmid"]),
        node=_safe_name(entry["node"]),
        type=_safe_name(entry["type"]),
        name=_safe_name(entry["name"]) if "name" in entry else None,
        status=_safe_name(entry["status"]),
        template=bool(int(entry.get("template") or 0)),
        tags=[_safe_name(tag).lower() for tag in re.findall(r"[^;,\s]+", str(entry.get("tags", "")))],
        pool=_safe_name(entry["pool"]) if "pool" in entry else None,
    )


def _safe_name(value: object) -> str:
    """Replaces the characters that Proxmox forbids in names, so that ansible-core 2.18 finds nothing to template."""
    return re.sub(r"[^\w+./-]", "?", str(value))


def _nodes(api: Api) -> tuple[dict[str, str], list[str]]:
    """Each node's address, and the nodes that are offline."""
    path = "/cluster/status"
    entries = api.get(path)
    try:
        nodes = {_safe_name(entry["name"]): entry for entry in entries if entry["type"] == "node"}
        addresses = {name: str(ipaddress.ip_address(node["ip"])) for name, node in nodes.items() if node.get("ip")}
        return addresses, sorted(name for name, node in nodes.items() if not node.get("online"))
    except MALFORMED:
        raise api.unexpected(path) from None


def _gpus(entries: list[tuple[str, str]]) -> list[int] | None:
    """The minors that a config names. None if it names none, and a hook or an included file may bring some."""
    minors = list(gpu_minors(entries))
    return None if not minors and may_pass_more_gpus(entries) else minors


class _ConfigReader:
    """Adds the GPUs to each guest. A container whose config cannot be read stays in, with its GPUs unknown."""

    def __init__(self, api: Api, offline: list[str]) -> None:
        self._api = api
        self._unanswering = set(offline)
        # One for each node, however many of its containers fail alike.
        self.problems: dict[str, str] = {}

    def with_gpus(self, guest: Guest) -> Guest:
        if guest.type != "lxc" or guest.template or guest.node in self._unanswering:
            return guest
        try:
            return self._read(guest)
        except InventoryError as error:
            if isinstance(error, NoAnswer):
                self._unanswering.add(guest.node)
            self.problems.setdefault(
                guest.node, f"Not every config on {guest.node} could be read; its containers stay in. {error}"
            )
            return guest

    def _read(self, guest: Guest) -> Guest:
        path = f"/nodes/{guest.node}/lxc/{guest.vmid}/config"
        # Without current=1, the answer shows changes that wait for the container's next start.
        config = self._api.get(path, current=1)
        try:
            if "digest" not in config:
                raise self._api.unexpected(path)
            # Raw lxc.* keys repeat, so they come as a list of pairs.
            entries = [(str(key), str(value)) for key, value in [*config.items(), *config.get("lxc", [])]]
            return replace(guest, gpus=_gpus(entries), template=bool(int(config.get("template") or 0)))
        except MALFORMED:
            raise self._api.unexpected(path) from None
