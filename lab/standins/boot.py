"""Starts a container from its Proxmox config as it is at that moment, as `pct start` does."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import sys

from . import pve
from .ctconfig import Config, device_options, split_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..workloads import gpu
else:
    from workloads import gpu

NVIDIA_HOOK = ("lxc.hook.mount", "/usr/share/lxc/hooks/nvidia")
ALLOW = "lxc.cgroup2.devices.allow"
UNPRIVILEGED_ROOT = 100000


def main() -> int:
    try:
        return start(sys.argv[1])
    except pve.Die as error:
        print(error, file=sys.stderr)
        return error.status


def start(vmid: str) -> int:
    """Apply the pending changes, write LXC's config, and boot. Returns the exit status of `pct start`."""
    config = Config(vmid)
    if config.pending.lines():
        config.apply_pending()
        config.save()
    home = f"/var/lib/lxc/{vmid}"
    root_id = UNPRIVILEGED_ROOT if config.live.keys.get("unprivileged") == "1" else 0
    raw = _with_includes(config.live.raw)
    entries = [
        _make_device(f"{home}/usr/{key}", device_options(value), root_id)
        for key, value in config.live.keys.items()
        if re.fullmatch("dev[0-9]+", key)
    ]
    entries += _hook_mounts(raw) + _raw_entries(raw, privileged=not root_id)
    with open(f"{home}/base") as base, open(f"{home}/config", "w") as lxc:
        lxc.write(base.read() + "".join(f"{key} = {value}\n" for key, value in entries))
    return pve.lxc("lxc-start", "-n", vmid)


def _with_includes(raw: list[tuple[str, str]]) -> list[tuple[str, str]]:
    entries = []
    for key, value in raw:
        if key != "lxc.include":
            entries.append((key, value))
            continue
        try:
            with open(value) as file:
                lines = [line for line in map(str.strip, file) if line and not line.startswith("#")]
        except OSError as error:
            raise pve.Die(f'Failed to open file "{value}": {error.strerror}') from None
        entries += _with_includes([split_line(line) for line in lines])
    return entries


def _make_device(copy: str, options: dict[str, str], root_id: int) -> tuple[str, str]:
    """Make the container's own device file for a devN, and return the entry that mounts it."""
    path = options["path"]
    if not os.path.exists(path):
        raise pve.Die(f"Device {path} does not exist")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(copy)
    os.mknod(copy, stat.S_IFCHR, os.stat(path).st_rdev)
    os.chmod(copy, int(options.get("mode", "0660"), 8))
    os.chown(copy, root_id + int(options.get("uid", 0)), root_id + int(options.get("gid", 0)))
    return _bind(copy, path)


def _hook_mounts(raw: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """What LXC's NVIDIA hook would mount. By default that is enough for nvidia-smi, and not for CUDA."""
    environment = dict(value.partition("=")[::2] for key, value in raw if key == "lxc.environment")
    wanted = set(environment.get("NVIDIA_VISIBLE_DEVICES", "").split(",")) - {"", "void"}
    if NVIDIA_HOOK not in raw or not wanted:
        return []
    cards = [card for index, card in enumerate(gpu.cards()) if wanted & {"all", str(index), card.uuid}]
    names = ["nvidiactl", *(f"nvidia{card.minor}" for card in cards)]
    if {"all", "compute"} & set(environment.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")):
        names += ["nvidia-uvm", "nvidia-uvm-tools"]
    return [_bind(f"/dev/{name}", f"/dev/{name}") for name in names]


def _raw_entries(raw: list[tuple[str, str]], privileged: bool) -> list[tuple[str, str]]:
    """The raw lines that go on to LXC.

    Simulated devices all have the zero device's number, which no rule can single out. So a device whose major a
    privileged container is not allowed is mounted `nodev`: it is there, and cannot be opened.
    """
    allowed = {value.split()[1].partition(":")[0] if " " in value else "*" for key, value in raw if key == ALLOW}
    entries = []
    for key, value in raw:
        if key == "lxc.mount.entry" and privileged and value.startswith("/dev/nvidia"):
            words = value.split()
            if not allowed & {"*", _major(words[0])}:
                words[3] += ",ro,nodev"  # LXC applies the flags of a bind only if it is read-only
            entries.append((key, " ".join(words)))
        elif key != ALLOW and (key, value) != NVIDIA_HOOK:
            entries.append((key, value))
    return entries


def _major(device: str) -> str | None:
    with open("/proc/devices") as lines:
        majors = {words[1]: words[0] for words in map(str.split, lines) if len(words) == 2}
    return majors.get("nvidia-uvm" if "uvm" in device else "nvidia")


def _bind(source: str, target: str) -> tuple[str, str]:
    return "lxc.mount.entry", f"{source} {target[1:]} none bind,create=file"
