"""A FUSE file whose open() is answered only on request.

The kernel cannot abandon a request that the server has read, so the caller survives even SIGKILL, in state D.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import struct

GETATTR, OPEN, INIT = 3, 14, 26
NO_ANSWER = (2, 36, 42)  # FORGET, INTERRUPT, BATCH_FORGET


class Hang:
    """The FUSE server behind /lab/hang."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._held: list[int] = []
        os.set_blocking(device, False)

    def serve(self) -> None:
        """Answer one request, unless it is an open()."""
        try:
            request = os.read(self._device, 1 << 17)
        except (BlockingIOError, FileNotFoundError):  # the caller gave up
            return
        _, operation, number = struct.unpack_from("IIQ", request)
        if operation == OPEN:
            self._held.append(number)
        elif operation == INIT:
            # Declining interrupts makes callers wait in state D from the start, not only once signalled.
            self._answer(number | 1, error=errno.ENOSYS)
            self._answer(number, struct.pack("IIIIHHI", 7, 22, 0, 0, 0, 0, 4096))
        elif operation == GETATTR:
            self._answer(number, struct.pack("16xQ52xII20x", 1, stat.S_IFREG | 0o444, 1))
        elif operation not in NO_ANSWER:
            self._answer(number, error=errno.ENOSYS)

    def release(self) -> None:
        """Answer every open() that is waiting."""
        while self._held:
            self._answer(self._held.pop(), bytes(16))

    def _answer(self, number: int, body: bytes = b"", error: int = 0) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.write(self._device, struct.pack("IiQ", 16 + len(body), -error, number) + body)
