"""Asks the kernel how a job's GPU programs ended, since the script that ran them may not pass that on."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
from collections.abc import Collection, Sequence
from contextlib import suppress

from ..._linux.process import Identity, Process, describe

_MOST_FOLLOWED = 64
# From linux/pidfd.h. The exit status is there from Linux 6.15 on.
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 1 << 3
_INFO = struct.Struct("Q52xi")  # the mask, and the status as wait() gives it
_ENDED_ON_PURPOSE = (0, -signal.SIGTERM, -signal.SIGINT)  # a script may end a server that it has started


class GpuPrograms:
    """Follows the programs that were last seen on a GPU. An earlier one may have failed and been tried again."""

    def __init__(self) -> None:
        self._pidfds: dict[Identity, tuple[Process, int]] = {}

    def follow(self, processes: Sequence[Process]) -> None:
        """Follows the GPU holders among these processes, without their workers. New holders replace earlier ones."""
        holders = {process.pid: process for process in processes if process.minors}
        programs = [each for each in holders.values() if each.ppid not in holders and not each.forked_without_exec]
        new = [program for program in programs if program.identity not in self._pidfds]
        if new:
            self.close(keep={program.identity for program in programs})
        for program in new[: _MOST_FOLLOWED - len(self._pidfds)]:
            with suppress(OSError, AttributeError):  # it has gone, or this Python has no pidfd_open
                self._pidfds[program.identity] = program, os.pidfd_open(program.pid)

    def crashes(self) -> list[str] | None:
        """Says which of them ended badly, and how. None if the kernel cannot tell."""
        found = []
        for program, pidfd in self._pidfds.values():
            try:
                mask, status = _INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _INFO.pack(_PIDFD_INFO_EXIT, 0)))
            except OSError:
                return None
            if not mask & _PIDFD_INFO_EXIT:
                return None
            code = os.waitstatus_to_exitcode(status)
            if code not in _ENDED_ON_PURPOSE:
                how = f"exited with {code}" if code > 0 else f"died of signal {-code} ({signal.strsignal(-code)})"
                found.append(f"{describe(program)} {how}")
        return found if self._pidfds else None

    def close(self, keep: Collection[Identity] = ()) -> None:
        """Stops following all but these."""
        for identity in self._pidfds.keys() - keep:
            os.close(self._pidfds.pop(identity)[1])
