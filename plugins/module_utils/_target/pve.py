"""The node's containers, from /etc/pve. Each call of pct would cost 0.7 s."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable

from .._core.failure import GpuOpsError
from .._core.settings import Target
from .._core.text import decode, some_of
from .._linux.child import Output
from .._linux.files import read_file
from .ctconfig import ContainerConfig, Entry, parse_config, parse_entries

_LOCAL_CONFIGS = "/etc/pve/lxc"
_MOST_LISTED = 20


def config_path(vmid: int) -> str:
    """Returns the path of a container's config on this node."""
    return f"{_LOCAL_CONFIGS}/{vmid}.conf"


def config_lock_path(vmid: int) -> str:
    """Returns the file that Proxmox locks while it changes a container."""
    return f"/run/lock/lxc/pve-config-{vmid}.lock"


def all_configs() -> list[ContainerConfig]:
    """Reads the configs of all this node's containers."""
    found = _configs(_LOCAL_CONFIGS, None).values()
    return [config._replace(entries=with_includes(list(config.entries))) for config in sorted(found)]


def included_files(entries: Iterable[Entry], above: tuple[str, ...] = ()) -> list[str]:
    """Lists the files that these lines include, directly or not. LXC takes a folder as its *.conf files."""
    found = []
    for included in (value for key, value in entries if key == "lxc.include"):
        paths = sorted(glob.glob(f"{glob.escape(included)}/*.conf")) if os.path.isdir(included) else [included]
        for path in paths:
            if path not in above:
                found += [path, *included_files(entries_of(path), (*above, path))]
    return found


def entries_of(path: str) -> list[Entry]:
    """Reads the lines of an included file. A missing file has none."""
    return parse_entries(decode(read_file(path))) if os.path.isfile(path) else []


def with_includes(entries: list[Entry]) -> list[Entry]:
    """Follows each lxc.include with the lines that it brings."""
    expanded = []
    for entry in entries:
        expanded += [entry, *(line for path in included_files([entry]) for line in entries_of(path))]
    return expanded


def _configs(folder: str, wanted: int | str | None) -> dict[str, ContainerConfig]:
    """Reads the configs with that VMID or name, or all configs, by path. Included files are not read."""
    found = {}
    for path in glob.glob(f"{folder}/{wanted if isinstance(wanted, int) else '*'}.conf"):
        stem = os.path.basename(path).removesuffix(".conf")
        if stem.isdigit():
            config = parse_config(int(stem), decode(read_file(path)))
            if wanted in (None, config.vmid, config.name):
                found[path] = config
    return found


def _what_exists() -> str:
    names = [f"{config.vmid} ({config.name})" for config in sorted(_configs(_LOCAL_CONFIGS, None).values())]
    return f"it has {some_of(names, _MOST_LISTED) or 'none at all'}"


def find_config(wanted: int | str) -> ContainerConfig:
    """Reads the config of this node's container with that VMID or name."""
    here = [config.vmid for config in _configs(_LOCAL_CONFIGS, wanted).values()]
    if len(here) > 1:
        vmids = " and ".join(map(str, sorted(here)))
        raise GpuOpsError("bad_input", f"containers {vmids} are all named {wanted}", "Use the VMID.")
    if here:
        return parse_config(here[0], decode(read_file(config_path(here[0]))), with_includes)
    for path in _configs("/etc/pve/nodes/*/lxc", wanted):
        raise GpuOpsError("container_elsewhere", f"container {wanted} is on node {path.split('/')[4]}")
    if glob.glob(f"/etc/pve/nodes/*/qemu-server/{wanted}.conf"):
        seen = f"{wanted} is a virtual machine, not a container. As for this node's containers, {_what_exists()}"
        raise GpuOpsError("container_missing", seen)
    raise GpuOpsError("container_missing", f"there is no container {wanted} on this node; {_what_exists()}")


def resolve(targets: list[Target], only: list[int | str]) -> list[tuple[ContainerConfig, Target]]:
    """Reads the targets' configs, by ascending VMID. If `only` names containers, the others are left out."""
    if not os.path.isdir(_LOCAL_CONFIGS):
        raise GpuOpsError("not_proxmox", f"{_LOCAL_CONFIGS} does not exist on this host")
    resolved: dict[tuple[int, str], tuple[ContainerConfig, Target]] = {}
    for target in targets:
        if only and target.container not in only and not _configs(_LOCAL_CONFIGS, target.container):
            continue
        config = find_config(target.container)
        key = config.vmid, target.settings.job.name if target.settings.named else ""
        if key in resolved:
            raise GpuOpsError("bad_input", f"container {config.vmid} is listed twice", "List it once.")
        if not only or config.vmid in only or config.name in only:
            resolved[key] = config, target
    return [resolved[key] for key in sorted(resolved)]


def require_got_lock(vmid: int, pct: Output) -> None:
    """Fails as busy if pct gave up waiting for the lock that Proxmox's own tasks take on a container."""
    lock = config_lock_path(vmid)
    # pct also names the lock when it got it after a wait, and exits 0 then.
    if pct.status and lock in pct.text:
        raise GpuOpsError(
            "busy",
            f"a task of Proxmox, such as a snapshot or another pct push, holds {lock}",
            f"Wait for it to end, then run again. To see it on the node: pvenode task list --vmid {vmid} --source all",
        )
