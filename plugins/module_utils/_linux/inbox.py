"""Tells whether a frozen parent has been sent something by its workers, other than their output."""

from __future__ import annotations

import enum
import fcntl
import os
import select
import socket
import sys
import termios
from collections.abc import Sequence

from .pipes import borrow
from .process import Process
from .procfs import ProcFs
from .sockets import sockets_of

_MOST_DESCRIPTORS = 1000


class Mail(enum.Enum):
    """The way in which something unread has come."""

    LOCAL = "a pipe or a Unix socket"
    TCP = "TCP"


class Inbox:
    """The pipes and sockets of one parent. It is made while the workers live, and never takes anything out."""

    def __init__(self, procfs: ProcFs, parent: Process, workers: Sequence[Process]) -> None:
        self._procfs = procfs
        self._parent = parent
        files = [pair for worker in workers for pair in procfs.open_files(worker).items()]
        self._shared = {target for _number, target in files} - {target for number, target in files if number <= 2}
        self._has_sockets = any(target.startswith("socket:") for target in self._shared)
        # A pipe has no direction once both ends were forked, so only what is added to it counts.
        self._in_pipe: dict[str, int] = {}
        self.check(workers)

    def check(self, workers: Sequence[Process]) -> Mail | None:
        """Says how something unread has come, if it has."""
        found = set()
        for number, target in list(self._procfs.open_files(self._parent).items())[:_MOST_DESCRIPTORS]:
            is_pipe = target.startswith("pipe:") and target in self._shared
            if number <= 2 or not (is_pipe or (target.startswith("socket:") and self._has_sockets)):
                continue
            copy = borrow(self._parent.pid, number)
            if copy >= 0:
                try:
                    found.add(self._check_pipe(copy, target) if is_pipe else _check_socket(copy, workers))
                except OSError:  # the parent has closed it, and used the number again
                    continue
                finally:
                    os.close(copy)
        return next((mail for mail in Mail if mail in found), None)

    def _check_pipe(self, descriptor: int, name: str) -> Mail | None:
        unread = _unread(descriptor)
        self._in_pipe[name] = min(unread, self._in_pipe.get(name, unread))
        return Mail.LOCAL if unread > self._in_pipe[name] else None


def _unread(descriptor: int) -> int:
    return int.from_bytes(fcntl.ioctl(descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)


def _check_socket(descriptor: int, workers: Sequence[Process]) -> Mail | None:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    if not poller.poll(0):
        return None
    opened = socket.socket(fileno=descriptor)
    try:
        if not (opened.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN) or _unread(descriptor)):
            return None  # its other end was closed
        if opened.family not in (socket.AF_INET, socket.AF_INET6):
            return Mail.LOCAL if opened.family == socket.AF_UNIX else None
        port = opened.getsockname()[1]
        return Mail.TCP if any(each.peer_port == port for each in sockets_of(workers)) else None
    finally:
        opened.detach()
