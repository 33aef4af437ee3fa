"""A running container's address, from the node's /proc."""

from __future__ import annotations

import re

from .._core.text import decode
from .files import read_file


def live_address(pid: int) -> str | None:
    """Finds the IPv4 address in a process's network, for containers on DHCP."""
    routes = decode(read_file(f"/proc/{pid}/net/route")).splitlines()[1:]
    own = re.findall(r"([0-9.]+)\n\s+/32 host LOCAL", decode(read_file(f"/proc/{pid}/net/fib_trie")))
    return pick_address([address for address in own if not address.startswith("127.")], routes)


def pick_address(addresses: list[str], routes: list[str]) -> str | None:
    """Picks the address on the default gateway's network, so that a Docker bridge is not taken for the container."""
    rows = [[int(row.split()[at], 16) for at in (1, 2, 7)] for row in routes]
    gateways = [gateway for destination, gateway, _mask in rows if destination == 0]
    for address in addresses:
        number = int.from_bytes(bytes(map(int, address.split("."))), "little")
        for destination, _gateway, mask in rows:
            if mask and number & mask == destination and any(gateway & mask == destination for gateway in gateways):
                return address
    return addresses[0] if addresses else None
