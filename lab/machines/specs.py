"""What a lab is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..common import LabError

VIDEO_GID = 44  # the user `trainer` is in this group
PASSTHROUGHS = ("dev", "raw", "include", "hook")


@dataclass(frozen=True)
class ContainerSpec:
    """One container. Its devices come as devN keys, as raw lines, as those in an included file, or by LXC's hook."""

    vmid: int
    name: str = ""
    gpus: Sequence[int] | None = None  # indices on the node; None passes all of them through
    unprivileged: bool = False
    passthrough: str = "dev"
    systemd: bool = True
    # What follows the path in each devN. Without a mode or a gid, Proxmox gives 0660 and the container's root.
    device_options: str = f"gid={VIDEO_GID}"
    driver: bool = True  # whether it has the driver's libraries and nvidia-smi of its own

    def __post_init__(self) -> None:
        if self.passthrough not in PASSTHROUGHS:
            raise LabError(f"passthrough is one of {PASSTHROUGHS}, not {self.passthrough!r}")

    @property
    def hostname(self) -> str:
        """Its name, or Proxmox's default for one."""
        return self.name or f"CT{self.vmid}"

    @property
    def root_id(self) -> int:
        """The user and group ID of the container's root, as the node sees it."""
        return 100000 if self.unprivileged else 0


@dataclass(frozen=True)
class NodeSpec:
    """One node, with its GPUs and containers."""

    name: str
    gpus: int = 1  # on real GPUs the node has whatever the machine has
    minors: Sequence[int] | None = None
    containers: Sequence[ContainerSpec] = ()
    proxmox: int = 8  # the release that `pct` behaves as

    def __post_init__(self) -> None:
        if self.minors is not None and len(set(self.minors)) != self.gpus:
            raise LabError(f"{self.name} needs {self.gpus} different minors, not {self.minors}")
