"""One operator at a time: a lock for one module call, and a token for a sequence of them."""

from __future__ import annotations

import fcntl
import os
import time

from .._core.failure import GpuOpsError
from .._core.run_folder import RUN_FOLDER, run_path, write_run_file
from .._core.text import decode, encode
from .files import read_file

_RETRY_SECONDS = 0.05


class ContainerLock:
    """One container's lock and token. The kernel drops an flock with its holder, so none can go stale."""

    def __init__(self, vmid: int, operator: str) -> None:
        self._vmid = vmid
        self._operator = operator
        self._fd: int | None = None

    def acquire(self, deadline: float) -> None:
        """Takes the lock, or fails as busy at the deadline and says who has it."""
        path = run_path(f"{self._vmid}.lock")
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        while True:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    holder = decode(read_file(path)) or "another run"
                    raise GpuOpsError("busy", f"{holder} is at work on container {self._vmid}") from None
                time.sleep(_RETRY_SECONDS)
        os.ftruncate(self._fd, 0)
        os.write(self._fd, f"{self._operator} (PID {os.getpid()} on the node, since {time.strftime('%X')})".encode())

    def release(self) -> None:
        """Gives the lock up, if it is held."""
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def leave_token(self, token: str | None) -> None:
        """Records that this run has reset the container."""
        write_run_file(f"{self._vmid}.token", encode(f"{token or os.urandom(8).hex()} {self._operator}"))

    def last_reset(self) -> str:
        """The token and operator of the latest reset, or nothing."""
        return decode(read_file(f"{RUN_FOLDER}/{self._vmid}.token"))

    def check_token(self, token: str | None) -> None:
        """Fails as superseded unless the latest reset left this token."""
        if token and self.last_reset().partition(" ")[0] != token:
            raise self._superseded()

    def check_unchanged(self, last_reset: str) -> None:
        """Fails as superseded if there was a reset since `last_reset` gave that answer."""
        if self.last_reset() != last_reset:
            raise self._superseded()

    def _superseded(self) -> GpuOpsError:
        operator = self.last_reset().partition(" ")[2] or "another run"
        return GpuOpsError("superseded", f"{operator} has since reset container {self._vmid}")
