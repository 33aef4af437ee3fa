"""The mount through which an attached container gets the node's driver folder."""

from __future__ import annotations

import os

from .._gpu.node_boot import FOLDER
from .._linux.script import program
from .container import Container
from .ctconfig import MOUNT_KEY

NODE_UNIT = "/etc/systemd/system/gpuops-nvidia.service"  # fills the folder at each boot
MOUNT_POINT = "/opt/gpuops-nvidia"
# A raw line, because a bind mpN rules out snapshots and clones. Optional, so that an old snapshot starts without it.
DRIVER_MOUNT = (MOUNT_KEY, f"{FOLDER} {MOUNT_POINT[1:]} none bind,ro,optional,create=dir 0 0")


def has_mount(container: Container) -> bool:
    """Whether the running container has the node's present folder mounted."""
    inside = container.shell.run(program("stat", "-c", "%d %i", MOUNT_POINT), f"checking {MOUNT_POINT}").text
    return os.path.isdir(FOLDER) and inside.split() == [str(os.stat(FOLDER).st_dev), str(os.stat(FOLDER).st_ino)]
