"""The TCP sockets of a container's processes, from the node's /proc."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from .._core.text import decode
from .files import list_folder, read_file, read_link
from .process import Process, describe

_LISTENING = "0A"
_MOST_NAMED = 4
_FIRST_FREE_PORT = 1024
# The C library's, Node's and Docker's words for EADDRINUSE.
_IN_USE = re.compile(r"already in use|EADDRINUSE|already allocated", re.IGNORECASE)


class Socket(NamedTuple):
    """One end of a TCP connection, or a listener."""

    port: int
    peer_port: int
    listens: bool
    owner: Process


def _inodes(process: Process) -> set[str]:
    folder, links = f"/proc/{process.pid}/fd", []
    with suppress(PermissionError):
        links = [read_link(f"{folder}/{fd}") for fd in list_folder(folder)]
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:[")}


def sockets_of(processes: Iterable[Process]) -> list[Socket]:
    """Lists the sockets that these processes have open."""
    tables: dict[str, dict[str, list[str]]] = {}  # by network namespace, then by inode
    found = []
    for process in processes:
        inodes, network = _inodes(process), read_link(f"/proc/{process.pid}/ns/net")
        if inodes and not tables.get(network):
            texts = (decode(read_file(f"/proc/{process.pid}/net/{name}")) for name in ("tcp", "tcp6"))
            tables[network] = {row[9]: row for text in texts for row in map(str.split, text.splitlines()[1:])}
        for row in filter(None, map(tables.get(network, {}).get, inodes)):
            port, peer_port = (int(address.rpartition(":")[2], 16) for address in row[1:3])
            found.append(Socket(port, peer_port, row[3] == _LISTENING, process))
    return found


def connected_to(own: Iterable[Process], others: Iterable[Process]) -> set[int]:
    """Finds the PIDs of those others that have a connection with one of our own processes."""
    ends = {(socket.peer_port, socket.port) for socket in sockets_of(own) if not socket.listens}
    return {
        socket.owner.pid for socket in sockets_of(others if ends else ()) if (socket.port, socket.peer_port) in ends
    }


def port_holders(others: Sequence[Process], said: str, given: str) -> list[str]:
    """Names the listeners that may be in a failed job's way. `said` is its output, `given` its commands and variables.

    Those on a port that the job names come first. Many programs say that theirs is in use without naming it.
    """
    # The oldest process of each port is the server, and the others are its workers.
    youngest_first = sorted(sockets_of(others), key=lambda socket: -socket.owner.start)
    listeners = {socket.port: socket.owner for socket in youngest_first if socket.listens}
    in_use = bool(_IN_USE.search(said))
    numbers = set(map(int, re.findall(r"(?<![\w.])[0-9]{1,5}(?!\w|\.[0-9])", f"{said} {given}")))
    ports = [port for port in listeners if port in numbers and (in_use or port >= _FIRST_FREE_PORT)]
    if in_use and not ports:
        ports = list(listeners)
    return [f"{describe(listeners[port])} listens on port {port}" for port in sorted(ports, reverse=True)[:_MOST_NAMED]]
