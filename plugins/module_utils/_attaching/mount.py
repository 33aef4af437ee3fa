"""The line of a container's config that mounts the node's driver folder."""

from __future__ import annotations

from .._gpu.node_boot import FOLDER
from .._target.ctconfig import MOUNT_KEY

MOUNT_POINT = "/opt/gpuops-nvidia"
# A raw line, because a bind mpN rules out snapshots and clones. Optional, so that an old snapshot starts without it.
DRIVER_MOUNT = (MOUNT_KEY, f"{FOLDER} {MOUNT_POINT[1:]} none bind,ro,optional,create=dir 0 0")
