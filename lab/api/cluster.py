"""A made-up cluster, and what the read-only calls of the Proxmox API say about it, warts included."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


class Refusal(Exception):
    """An error answer. Proxmox sends its message as the HTTP reason phrase."""

    def __init__(self, status: int, reason: str, errors: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status, self.reason, self.errors = status, reason, errors


@dataclass
class Node:
    """A member of the cluster."""

    name: str
    ip: str | None = None
    online: bool = True
    # Still a member of the cluster, but calls passed on to it get no answer.
    hangs: bool = False


@dataclass
class Guest:
    """A container or a virtual machine."""

    vmid: int
    node: str
    tags: str = ""
    pool: str = ""
    name: str = ""
    type: str = "lxc"
    status: str = "running"
    template: bool = False
    config: dict[str, str] = field(default_factory=lambda: {"dev0": "/dev/nvidia0", "dev1": "/dev/nvidiactl"})
    raw: list[tuple[str, str]] = field(default_factory=list)
    pending: dict[str, str] = field(default_factory=dict)
    # Where it has migrated to since the resource list was made.
    moved_to: str = ""


@dataclass
class Cluster:
    """The nodes and guests, and the one account that may read them."""

    nodes: list[Node]
    guests: list[Guest]
    user: str = "gpuops@pve"
    password: str = "lab password {{ 7"
    token_id: str = "inventory"
    token_secret: str = "00000000-1ab0-4000-8000-00000005ec2e"
    privileges: set[str] = field(default_factory=lambda: {"VM.Audit", "Sys.Audit", "Pool.Audit"})

    def node(self, name: str) -> Node:
        """The node of that name."""
        for node in self.nodes:
            if node.name == name:
                return node
        raise Refusal(500, f"hostname lookup '{name}' failed")

    def get(self, path: str, query: Mapping[str, str]) -> Any:
        """The data that the API returns for a path."""
        if path == "/cluster/resources":
            return self._resources(query.get("type", "vm"))
        if path == "/cluster/status":
            return self._status()
        if match := re.fullmatch(r"/nodes/([^/]+)/lxc/(\d+)/config", path):
            return self._config(self.node(match[1]), int(match[2]), current=query.get("current") == "1")
        raise Refusal(501, f"Method 'GET {path}' not implemented")

    def _require(self, path: str, privilege: str) -> None:
        if privilege not in self.privileges:
            raise Refusal(403, f"Permission check failed ({path}, {privilege})")

    def _resources(self, kind: str) -> list[dict[str, Any]]:
        if kind != "vm":
            raise Refusal(400, "Parameter verification failed.", {"type": f"value '{kind}' is not in the enumeration"})
        # A missing privilege is no error here: the list is only shorter.
        return [self._resource(guest) for guest in self.guests] if "VM.Audit" in self.privileges else []

    def _resource(self, guest: Guest) -> dict[str, Any]:
        entry = {"id": f"{guest.type}/{guest.vmid}", "vmid": guest.vmid, "node": guest.node, "type": guest.type}
        if self.node(guest.node).online:
            entry.update(status=guest.status, name=guest.name or f"CT{guest.vmid}", template=int(guest.template))
        else:
            entry.update(status="unknown")
        if guest.tags:
            entry.update(tags=guest.tags)
        if guest.pool and "Pool.Audit" in self.privileges:
            entry.update(pool=guest.pool)
        return entry

    def _status(self) -> list[dict[str, Any]]:
        self._require("/", "Sys.Audit")
        entries = [{"type": "cluster", "id": "cluster", "name": "lab", "nodes": len(self.nodes), "quorate": 1}]
        for node in self.nodes:
            entry = {"type": "node", "id": f"node/{node.name}", "name": node.name, "online": int(node.online)}
            entries.append({**entry, "ip": node.ip} if node.ip else entry)
        return entries

    def _config(self, node: Node, vmid: int, current: bool) -> dict[str, Any]:
        self._require(f"/vms/{vmid}", "VM.Audit")
        if not node.online:
            raise Refusal(595, "No route to host")
        for guest in self.guests:
            if (guest.vmid, guest.type, guest.moved_to or guest.node) == (vmid, "lxc", node.name):
                config: dict[str, Any] = {"arch": "amd64", "cores": 8, **guest.config}
                config.update({} if current else guest.pending)
                config.update({"template": 1} if guest.template else {})
                config.update({"lxc": guest.raw} if guest.raw else {})
                return {**config, "digest": hashlib.sha1(repr(config).encode()).hexdigest()}
        raise Refusal(500, f"Configuration file 'nodes/{node.name}/lxc/{vmid}.conf' does not exist")
