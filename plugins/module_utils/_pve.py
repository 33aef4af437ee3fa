"""The node's containers, from /etc/pve and the cgroup tree. Asking pct would cost 0.7 s a question."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator

from ._ctconfig import ContainerConfig, parse_config
from ._failure import GpuOpsError
from ._process import decode
from ._procfs import read_file
from ._settings import Settings, Target

_LOCAL_CONFIGS = "/etc/pve/lxc"
_MOST_LISTINGS = 8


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


class Cgroup:
    def __init__(self, vmid: int, root: str = "/sys/fs/cgroup") -> None:
        hybrid = os.path.isdir(f"{root}/unified")
        self._path = f"{root}/unified/lxc/{vmid}" if hybrid else f"{root}/lxc/{vmid}"

    def running(self) -> bool:
        return b"populated 1" in read_file(f"{self._path}/cgroup.events")

    def frozen(self) -> bool:
        return any(read_file(f"{self._path}{inner}/cgroup.freeze").strip() == b"1" for inner in ("", "/ns"))

    def pids(self) -> Iterator[int]:
        """Lazily, newest first, and again while new ones appear: a job that forks and exits outruns a plain list."""
        seen = {0}
        for folder, _folders, _files in os.walk(self._path):
            for _round in range(_MOST_LISTINGS):
                try:
                    new = set(map(int, read_file(f"{folder}/cgroup.procs").split())) - seen
                except OSError:  # removed meanwhile, or a threaded cgroup, whose parent lists its processes
                    break
                if not new:
                    break
                seen |= new
                yield from sorted(new, reverse=True)

    def exhausted(self) -> str | None:
        """Which limit the container has run into, if any."""
        for what, controller in (("PIDs", "pids"), ("memory", "memory")):
            used, limit = (read_file(f"{self._path}/{controller}.{end}").strip() for end in ("current", "max"))
            if used.isdigit() and limit.isdigit() and int(used) >= 0.99 * int(limit):
                return f"it is out of {what} ({int(used)} of {int(limit)})"
        return None


def live_address(pid: int) -> str | None:
    """The first IPv4 address in that process's network, for containers on DHCP."""
    routes = decode(read_file(f"/proc/{pid}/net/route")).splitlines()[1:]
    own = re.findall(r"([0-9.]+)\n\s+/32 host LOCAL", decode(read_file(f"/proc/{pid}/net/fib_trie")))
    return pick_address([address for address in own if not address.startswith("127.")], routes)


def pick_address(addresses: list[str], routes: list[str]) -> str | None:
    """Prefers the network of the default gateway, so that a Docker bridge is not taken for the container's own."""
    rows = [[int(row.split()[at], 16) for at in (1, 2, 7)] for row in routes]
    gateways = [gateway for destination, gateway, _mask in rows if destination == 0]
    for address in addresses:
        number = int.from_bytes(bytes(map(int, address.split("."))), "little")
        for destination, _gateway, mask in rows:
            if mask and number & mask == destination and any(each & mask == destination for each in gateways):
                return address
    return addresses[0] if addresses else None
