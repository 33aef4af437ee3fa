"""PID 1 of a node: starts sshd for each connection, collects /dev/log, serves /lab/hang and reaps orphans."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys

from .hang import Hang


def main() -> None:
    listening, fuse, ready = map(int, sys.argv[1:])
    for descriptor in (listening, fuse):
        os.set_inheritable(descriptor, False)
    listener = socket.socket(fileno=listening)
    hang = Hang(fuse)
    log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    log.bind("/dev/log")
    os.chmod("/dev/log", 0o666)
    journal = _append("/var/log/journal")
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)
    os.dup2(_append("/var/log/init"), 2)
    os.write(ready, b"ready")
    os.close(ready)

    while True:
        readable = select.select([listening, log.fileno(), fuse, signals], [], [])[0]
        if listening in readable:
            _start_sshd(listener)
        if log.fileno() in readable:
            os.write(journal, log.recv(1 << 16).rstrip(b"\0\n") + b"\n")
        if fuse in readable:
            hang.serve()
        if signals in readable:
            if signal.SIGUSR1 in os.read(signals, 4096):
                hang.release()
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass


def _append(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)


def _start_sshd(listener: socket.socket) -> None:
    with listener.accept()[0] as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        os.posix_spawn(
            "/usr/sbin/sshd",
            ["/usr/sbin/sshd", "-i"],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, connection.fileno(), target) for target in (0, 1)],
            setsid=True,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
