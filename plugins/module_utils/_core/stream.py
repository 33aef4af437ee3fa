"""A one-way stream from a module to its action plugin, for what is too large or too early for the module's result.

The module writes to a named pipe on the node, and a second SSH command reads it. So nothing is stored on the node,
and the pipe breaks when the controller exits. A message is one line of JSON, followed by as many bytes as it says.
"""

from __future__ import annotations

import json
import os
import select
import threading
from collections.abc import Iterator, Mapping
from typing import IO, Any

from .failure import GpuOpsError
from .threads import within

SPOOL_PREFIX = "/var/tmp/gpuops-stream"  # of the login user's folder on the node that has the pipe
PIPE_NAME = "pipe"
STALL_SECONDS = 120  # after so long without a byte, the connection counts as lost


def _lost() -> GpuOpsError:
    return GpuOpsError("unreachable", "the controller's second connection to the node is closed, or was never made")


class Stream:
    """The module's end. The threads of several containers may share it."""

    def __init__(self, spool: str) -> None:
        path = f"{spool}/{PIPE_NAME}"
        self._pipe = within(STALL_SECONDS, lambda: os.open(path, os.O_WRONLY | os.O_NOFOLLOW), _lost())
        self._turn = threading.Lock()

    def send(self, message: Mapping[str, Any], data: bytes = b"") -> None:
        """Sends one message. It waits while the controller is behind."""
        line = json.dumps({**message, "bytes": len(data)}).encode() + b"\n"
        try:
            with self._turn:
                for unsent in map(memoryview, (line, data)):
                    while unsent:
                        unsent = unsent[os.write(self._pipe, unsent) :]
        except BrokenPipeError:
            raise _lost() from None

    def pause(self, seconds: float) -> None:
        """Sleeps, and fails as soon as nobody reads the stream any more."""
        poller = select.poll()
        poller.register(self._pipe, select.POLLERR)
        if poller.poll(seconds * 1000):
            raise _lost()


def messages(source: IO[bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Yields each whole message with its bytes, until the stream ends."""
    for line in source:
        if not line.endswith(b"\n"):
            return
        message = json.loads(line)
        data = source.read(message["bytes"])
        if len(data) == message["bytes"]:
            yield message, data
