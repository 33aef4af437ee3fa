"""The shells that one module call has open in one container."""

from __future__ import annotations

import time
from typing import ClassVar

from .._core.failure import GpuOpsError
from .cgroup import Cgroup
from .shell import Shell

_THAW_POLL_SECONDS = 0.1


class Connection:
    """Opens shells in a container, and knows which processes are theirs."""

    shell: Shell  # the main one, once it is open

    # The process groups of all our shells, as the node numbers them. Each job of a container has a shell of its own.
    own_groups: ClassVar[set[int]] = set()

    def __init__(self, vmid: int, timeout: float, by_pct: bool) -> None:
        self._vmid = vmid
        self._timeout = timeout
        self.by_pct = by_pct

    def open_shell(self, slot: str = "shell", by_pct: bool = True) -> Shell:
        """Opens one more shell, for the caller to close. A frozen container gets some time to thaw.

        Without `by_pct` it enters with lxc-attach, even where the main shell does not.
        """
        deadline = time.monotonic() + self._timeout
        while Cgroup(self._vmid).frozen():
            if time.monotonic() > deadline:
                raise GpuOpsError("container_frozen", f"container {self._vmid} is frozen")
            time.sleep(_THAW_POLL_SECONDS)
        shell = Shell(self._vmid, self._timeout, self.by_pct and by_pct, slot)
        self.own_groups.add(shell.group)
        shell.shake_hands()
        return shell

    def open(self) -> None:
        """Opens the main shell."""
        self.shell = self.open_shell()

    @property
    def is_open(self) -> bool:
        """Whether the main shell was ever opened."""
        return hasattr(self, "shell")

    def close(self) -> None:
        """Closes the main shell, if it was ever opened."""
        if self.is_open:
            self.shell.close()
