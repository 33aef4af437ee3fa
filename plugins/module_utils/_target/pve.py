"""The node's containers, from /etc/pve. Asking pct would cost 0.7 s a question."""

from __future__ import annotations

import glob
import os

from .._core.failure import GpuOpsError
from .._core.settings import Settings, Target
from .._core.text import decode
from .._linux.files import read_file
from .ctconfig import ContainerConfig, parse_config

_LOCAL_CONFIGS = "/etc/pve/lxc"


def _configs(folder: str, wanted: int | str) -> dict[str, ContainerConfig]:
    found = {}
    for path in glob.glob(f"{folder}/{wanted if isinstance(wanted, int) else '*'}.conf"):
        stem = os.path.basename(path).removesuffix(".conf")
        if stem.isdigit():
            config = parse_config(int(stem), decode(read_file(path)))
            if wanted in (config.vmid, config.name):
                found[path] = config
    return found


def _find(wanted: int | str) -> ContainerConfig:
    here = list(_configs(_LOCAL_CONFIGS, wanted).values())
    if len(here) > 1:
        vmids = " and ".join(sorted(str(config.vmid) for config in here))
        raise GpuOpsError("bad_input", f"containers {vmids} are all named {wanted}", "Use the VMID.")
    if here:
        return here[0]
    for path in _configs("/etc/pve/nodes/*/lxc", wanted):
        raise GpuOpsError("container_elsewhere", f"container {wanted} is on node {path.split('/')[4]}")
    if glob.glob(f"/etc/pve/nodes/*/qemu-server/{wanted}.conf"):
        raise GpuOpsError("container_missing", f"{wanted} is a virtual machine, not a container")
    raise GpuOpsError("container_missing", f"there is no container {wanted} on this node")


def resolve(targets: list[Target], only: list[int | str]) -> list[tuple[ContainerConfig, Settings]]:
    """The targets' configs, by ascending VMID, narrowed to `only` if that names any."""
    if not os.path.isdir(_LOCAL_CONFIGS):
        raise GpuOpsError("not_proxmox", f"{_LOCAL_CONFIGS} does not exist on this host")
    resolved: dict[int, tuple[ContainerConfig, Settings]] = {}
    for wanted, settings in targets:
        if only and wanted not in only and not _configs(_LOCAL_CONFIGS, wanted):
            continue
        config = _find(wanted)
        if config.vmid in resolved:
            raise GpuOpsError("bad_input", f"container {config.vmid} is listed twice", "List it once.")
        if not only or config.vmid in only or config.name in only:
            resolved[config.vmid] = config, settings
    return [resolved[vmid] for vmid in sorted(resolved)]
