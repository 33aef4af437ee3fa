"""A one-way stream from a module to its action plugin, for what is too large or too early for the module's result.

The module writes to a named pipe on the node, and a second SSH command reads it. So nothing is stored on the node,
and the pipe breaks when the controller exits. A message is one line of JSON, followed by as many bytes as it says.
"""

from __future__ import annotations

import fcntl
import json
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO, Any

from .failure import GpuOpsError
from .threads import within

# Of the login user's folder on the node that has the pipe. It is in memory, so a full disk does not matter.
SPOOL_PREFIX = "/dev/shm/gpuops-stream"
PIPE_NAME = "pipe"
STALL_SECONDS = 120  # after so long without a byte, the connection counts as lost
_PIPE_BYTES = 1 << 20
_F_SETPIPE_SZ = 1031  # fcntl has the name only from Python 3.10 on


def widen(pipe: int) -> None:
    """Enlarges a pipe's buffer where the system allows that, so that its two ends wait less for each other."""
    if sys.platform == "linux":
        with suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, _PIPE_BYTES)


def _lost() -> GpuOpsError:
    return GpuOpsError("unreachable", "the controller's second connection to the node is closed, or was never made")


class Stream:
    """The module's end. The threads of several containers may share it."""

    def __init__(self, spool: str) -> None:
        path = f"{spool}/{PIPE_NAME}"
        self._pipe = within(STALL_SECONDS, lambda: os.open(path, os.O_WRONLY | os.O_NOFOLLOW), _lost())
        widen(self._pipe)
        self._turn = threading.Lock()

    def send(self, message: Mapping[str, Any], data: bytes = b"") -> None:
        """Sends one message. It waits while the controller is behind."""
        line = json.dumps({**message, "bytes": len(data)}).encode() + b"\n"
        try:
            with self._turn:
                for unsent in (memoryview(line), memoryview(data)):
                    while unsent:
                        unsent = unsent[os.write(self._pipe, unsent) :]
        except BrokenPipeError:
            raise _lost() from None

    def pause(self, seconds: float) -> None:
        """Sends a heartbeat, and sleeps. SSH notices that the controller has exited only when there is data for it."""
        self.send({})
        time.sleep(seconds)


def messages(source: IO[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yields each complete message with its bytes, until the stream ends. Heartbeats are left out."""
    for line in source:
        if not line.endswith(b"\n"):
            return
        message = json.loads(line)
        size = message.pop("bytes")
        data = source.read(size)
        if message and len(data) == size:
            yield message, data
