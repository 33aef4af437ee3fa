"""`pct set`. A new device of a running container is hot-plugged on Proxmox 9, and waits for a restart on 8."""

from __future__ import annotations

import ctypes
import os
import re
import sys

from . import boot, pve, state
from .ctconfig import Config, device_options

_LIVE_KEYS = ("cores", "hookscript", "hostname", "memory", "onboot", "swap", "tags")
_OPEN_TREE, _MOVE_MOUNT, _AT_FDCWD, _CLONE, _FROM_DESCRIPTOR = 428, 429, -100, 1, 4


def set_options(vmid: str, options: dict[str, str]) -> int:
    """Change the config under its lock. If an option is refused, nothing is saved."""
    pve.lock(vmid)
    config = Config(vmid)
    config.refuse_if_locked()
    if options.pop("digest", config.digest) != config.digest:
        raise pve.Die("detected modified configuration - file changed by other user? Try again.")
    for key in filter(None, options.pop("revert", "").split(",")):
        config.revert(key)
    deleted = list(filter(None, options.pop("delete", "").split(",")))
    for key in deleted:
        if key not in config.live.keys and key not in config.pending.keys:
            print(f"cannot delete '{key}' - not set in current configuration!", file=sys.stderr)
        config.delete_later(key)
    for key, value in options.items():
        if key.startswith("dev"):
            _check_device(key, device_options(value))
        if key == "hookscript":
            boot.require_hookscript(value, "400 Parameter verification failed.\nhookscript", status=2)
        config.revert(key)
        if config.live.keys.get(key) != value:
            at_once = key in _LIVE_KEYS or _hot_plug(vmid, config, key, value)
            (config.live if at_once else config.pending).keys[key] = value
    if not pve.running(vmid):
        for key in (*deleted, *options):
            config.apply_pending_key(key)
    config.save()
    # Proxmox now rebuilds LXC's config, and so may fail although it has saved.
    for device in config.live.devices().values():
        boot.require_device(device["path"], status=2)
    return 0


def _check_device(key: str, options: dict[str, str]) -> None:
    if state.proxmox_version() < 8:
        raise pve.Die(f"Unknown option: {key}\n400 unable to parse option")
    if not re.fullmatch("0[0-7]{3}", options.get("mode", "0660")):
        raise pve.Die(f"400 Parameter verification failed.\n{key}.mode: value does not match the regex pattern")
    boot.require_device(options["path"], status=2)


def _hot_plug(vmid: str, config: Config, key: str, value: str) -> bool:
    if key in config.live.keys or not pve.running(vmid):
        return False
    init = pve.init_pid(vmid)
    if folders := boot.bound_folders({key: value}):
        [(source, target)] = folders
        if not os.path.isdir(source):
            raise pve.Die(f"unable to hotplug {key}: directory '{source}' does not exist", 1)
    elif key.startswith("dev") and state.proxmox_version() >= 9:
        options = device_options(value)
        target = options["path"]
        if os.path.lexists(f"/proc/{init}/root{target}"):
            raise pve.Die(f"unable to hotplug {key}: failed to mknod {target}: File exists", 1)
        source = boot.make_device(vmid, key, options, config.root_id)
    else:
        return False
    if not os.fork():
        os._exit(_mount_inside(init, source, target, config.root_id))
    if os.wait()[1]:
        raise pve.Die(f"unable to hotplug {key}: failed to mount {target}", 1)
    return True


def _mount_inside(init: int, source: str, target: str, root_id: int) -> int:
    """Bind a file or folder into a running container. The caller stays in that container's mount namespace."""
    libc, is_folder = ctypes.CDLL(None), os.path.isdir(source)
    tree = libc.syscall(_OPEN_TREE, _AT_FDCWD, source.encode(), _CLONE)
    if tree < 0 or libc.setns(os.open(f"/proc/{init}/ns/mnt", os.O_RDONLY), 0):
        return 1
    # An unprivileged container's /dev takes no file from a user that it cannot name.
    os.setegid(root_id)
    os.seteuid(root_id)
    os.makedirs(target if is_folder else os.path.dirname(target), exist_ok=True)
    if not is_folder:
        os.close(os.open(target, os.O_CREAT))
    os.seteuid(0)
    return int(libc.syscall(_MOVE_MOUNT, tree, b"", _AT_FDCWD, target.encode(), _FROM_DESCRIPTOR) != 0)
