"""Finds the pipes and sockets between the processes of a job, and whether data waits in them. It reads no data."""

from __future__ import annotations

import fcntl
import os
import select
import socket
import sys
import termios
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from .pipes import borrow
from .process import Identity, Process
from .procfs import ProcFs
from .sockets import connected_to, sockets_of

_MOST_DESCRIPTORS = 1000


class Links:
    """Asks the system who is connected to whom, for the length of one stop."""

    def __init__(self, procfs: ProcFs) -> None:
        self._procfs = procfs
        self._channels: dict[Identity, set[str]] = {}
        self._inboxes: dict[Identity, _Inbox] = {}

    def channels(self, process: Process) -> set[str]:
        """Names the pipes and socket pairs that a process had when first asked, apart from its standard streams.

        Two processes that hold the two ends of one get the same name for it.
        """
        if process.identity not in self._channels:
            found = set()
            for number, target in _own_files(self._procfs, process):
                if target.startswith("pipe:"):
                    found.add(target)
                elif target.startswith("socket:"):
                    found.add(_name_of_pair(process, number))
            self._channels[process.identity] = found - process.writes - {process.reads, ""}
        return self._channels[process.identity]

    def connected(self, process: Process, workers: Sequence[Process]) -> bool:
        """Whether a process has a TCP connection with one of these workers."""
        return bool(connected_to([process], workers))

    def has_unread(self, parent: Process, workers: Sequence[Process]) -> bool:
        """Whether workers have sent a parent data, other than their output, that the parent has not read.

        The first call for a parent must come before the signal, since it notes what is in the pipes already.
        """
        if parent.identity not in self._inboxes:
            pipes = {pipe for worker in workers for pipe in self.channels(worker)}
            self._inboxes[parent.identity] = _Inbox(
                self._procfs, parent, pipes, {each.peer_port for each in sockets_of(workers)}
            )
        return self._inboxes[parent.identity].has_unread(workers)


class _Inbox:
    """The sockets of one parent, and the pipes that it shares with its workers."""

    def __init__(self, procfs: ProcFs, parent: Process, pipes: set[str], ports: set[int]) -> None:
        self._procfs = procfs
        self._parent = parent
        self._pipes = pipes
        self._ports = ports  # a worker may exit before its data is seen, and its sockets are then gone
        # After a fork both sides may hold both ends of a pipe, so only bytes that are added later count.
        self._bytes_before: dict[str, int] = {}

    def has_unread(self, workers: Sequence[Process]) -> bool:
        found = False
        for number, target in _own_files(self._procfs, self._parent):
            if target in self._pipes:
                with suppress(OSError), _borrowed(self._parent, number) as pipe:
                    unread = _unread_bytes(pipe)
                    self._bytes_before[target] = min(unread, self._bytes_before.get(target, unread))
                    found |= unread > self._bytes_before[target]
            elif target.startswith("socket:"):
                with suppress(OSError), _borrowed_socket(self._parent, number) as opened:
                    found |= self._socket_has_unread(opened, workers)
        return found

    def _socket_has_unread(self, opened: socket.socket, workers: Sequence[Process]) -> bool:
        """Whether data or a new connection waits on a Unix socket, or on a TCP port that a worker has connected to."""
        poller = select.poll()
        poller.register(opened, select.POLLIN)
        if not poller.poll(0):
            return False
        if not (opened.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) or _unread_bytes(opened.fileno())):
            return False  # the other end was closed
        if opened.family not in (socket.AF_INET, socket.AF_INET6):
            return opened.family == socket.AF_UNIX
        port = opened.getsockname()[1]
        return port in self._ports or any(each.peer_port == port for each in sockets_of(workers))


def _own_files(procfs: ProcFs, process: Process) -> list[tuple[int, str]]:
    return [(number, target) for number, target in procfs.open_files(process).items() if number > 2][:_MOST_DESCRIPTORS]


@contextmanager
def _borrowed(process: Process, number: int) -> Iterator[int]:
    """Copies a descriptor of a process. It raises OSError if the process has closed that descriptor."""
    descriptor = borrow(process.pid, number)
    if descriptor < 0:
        raise OSError(f"cannot copy descriptor {number}")
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _borrowed_socket(process: Process, number: int) -> Iterator[socket.socket]:
    with _borrowed(process, number) as descriptor:
        opened = socket.socket(fileno=descriptor)
        try:
            yield opened
        finally:
            opened.detach()


def _name_of_pair(process: Process, number: int) -> str:
    """Names a socket pair after the process that created it, since its two ends have different inodes."""
    with suppress(OSError), _borrowed_socket(process, number) as opened:
        if opened.family == socket.AF_UNIX and not opened.getsockname() and not opened.getpeername():
            return f"pair:{opened.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)}"
    return ""


def _unread_bytes(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
