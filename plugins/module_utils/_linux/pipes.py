"""Lets a job keep printing while the parent that reads its output is frozen or gone."""

from __future__ import annotations

import fcntl
import os
import select
import stat
import threading
from collections import defaultdict
from contextlib import ExitStack, suppress

from .._core.threads import Task
from .process import Identity, Process
from .procfs import ProcFs

_SET_PIPE_SIZE, _GET_PIPE_SIZE = 1031, 1032  # Python names them from 3.10 on
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438  # system calls, alike on every architecture
_ROOMY_SIZES = (64 << 20, 1 << 20)  # the first needs CAP_SYS_RESOURCE. Memory is taken only as it is filled
_MOST_PIPES = 400
_DRAIN_POLL_SECONDS = 0.05


class OpenPipes:
    """Holds pipes open and makes room in them, so that nothing is lost. Terminals have no room, and are read empty."""

    def __init__(self, procfs: ProcFs) -> None:
        self._procfs = procfs
        self._held: set[str] = set()
        self._undo: dict[Identity, ExitStack] = defaultdict(ExitStack)

    def keep_output_open(self, program: Process) -> None:
        """Keeps the pipes on a program's standard output and error open, and enlarges them."""
        for number, target in self._procfs.open_files(program).items():
            if number in (1, 2) and target.startswith("pipe:"):
                self._hold_pipe(program, number, target)

    def keep_flowing_into(self, frozen: Process) -> None:
        """Keeps a frozen process's pipes and terminals from filling up, which would block its children."""
        for number, target in self._procfs.open_files(frozen).items():
            if target.startswith("pipe:"):
                self._hold_pipe(frozen, number, target)
            elif target in ("/dev/ptmx", "/dev/pts/ptmx"):
                self._drain_terminal(frozen, number)

    def release(self, process: Process) -> None:
        """Stops reading for a process that is resumed."""
        self._undo.pop(process.identity, ExitStack()).close()

    def close(self) -> None:
        """Closes all pipes and terminals that are held."""
        while self._undo:
            self._undo.popitem()[1].close()

    def _hold_pipe(self, process: Process, number: int, target: str) -> None:
        if target in self._held or len(self._held) >= _MOST_PIPES:
            return
        self._held.add(target)
        undo = self._undo[process.identity]
        undo.callback(self._held.discard, target)  # a woken parent may be frozen again
        with suppress(OSError), ExitStack() as briefly:  # the process may have gone
            # The container could have put anything there since the check, and only a pipe is safe to open.
            place = os.open(f"/proc/{process.pid}/fd/{number}", os.O_PATH)
            briefly.callback(os.close, place)
            if stat.S_ISFIFO(os.fstat(place).st_mode):
                pipe = os.open(f"/proc/self/fd/{place}", os.O_RDONLY | os.O_NONBLOCK)
                undo.callback(os.close, pipe)
                undo.callback(_resize, pipe, fcntl.fcntl(pipe, _GET_PIPE_SIZE))
                _resize(pipe, *_ROOMY_SIZES)

    def _drain_terminal(self, process: Process, number: int) -> None:
        terminal = borrow(process.pid, number)
        if terminal < 0:
            return
        done = threading.Event()

        def drain() -> None:
            with suppress(OSError):  # its last writer has gone
                while not done.is_set():
                    if select.select([terminal], [], [], _DRAIN_POLL_SECONDS)[0] and not os.read(terminal, 65536):
                        return

        undo = self._undo[process.identity]
        undo.callback(os.close, terminal)
        undo.callback(Task(drain).join, 1)
        undo.callback(done.set)


def _resize(pipe: int, *sizes: int) -> None:
    """Gives a pipe the first of these sizes that the kernel accepts."""
    for size in sizes:
        with suppress(OSError):
            fcntl.fcntl(pipe, _SET_PIPE_SIZE, size)
            return


def borrow(pid: int, number: int) -> int:
    """Copies another process's file descriptor, or returns -1. Opening /dev/ptmx anew would make a new terminal."""
    import ctypes  # slow to load, and seldom needed

    call = ctypes.CDLL(None).syscall
    pidfd = call(_PIDFD_OPEN, pid, 0)
    if pidfd < 0:
        return -1
    try:
        return int(call(_PIDFD_GETFD, pidfd, number, 0))
    finally:
        os.close(pidfd)
