"""Starts a container from its Proxmox config as it is at that moment, as `pct start` does."""

from __future__ import annotations

import contextlib
import os
import stat
import sys

from . import pve
from .ctconfig import Config, split_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..workloads import gpu
else:
    from workloads import gpu

NVIDIA_HOOK = ("lxc.hook.mount", "/usr/share/lxc/hooks/nvidia")
ALLOW = "lxc.cgroup2.devices.allow"
DENIED_MAJOR = 60  # reserved for experiments, so no driver of the host has it


def main() -> int:
    try:
        return start(sys.argv[1])
    except pve.Die as error:
        print(error, file=sys.stderr)
        return error.status


def start(vmid: str) -> int:
    """Apply the pending changes, write LXC's config, and boot. Returns the exit status of `pct start`."""
    config = Config(vmid)
    config.save_pending_as_live()
    home = f"/var/lib/lxc/{vmid}"
    raw = _with_includes(config.live.raw)
    entries = [
        _bind(make_device(vmid, key, options, config.root_id), options["path"])
        for key, options in config.live.devices().items()
    ]
    _run_start_hooks(vmid, config)
    others = _hook_mounts(raw, privileged=not config.root_id) + _raw_entries(vmid, raw, privileged=not config.root_id)
    targets = [value.split()[1] for key, value in entries + others if key == "lxc.mount.entry"]
    if any(targets.count(value.split()[1]) > 1 for _key, value in entries):  # a devN's name must be new
        raise pve.Die(f"startup for container '{vmid}' failed")
    entries += others + [_bind(source, target, "dir") for source, target in _bound_folders(config)]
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


def require_device(path: str, status: int = 255) -> None:
    """Fail as Proxmox does for a devN that the node lacks."""
    if not os.path.exists(path):
        raise pve.Die(f"Device {path} does not exist", status)


def _bound_folders(config: Config) -> list[tuple[str, str]]:
    """The source and the target of each mpN that binds a folder of the node."""
    values = (value for key, value in config.live.keys.items() if key.startswith("mp") and value.startswith("/"))
    return [(value.split(",")[0], value.partition(",mp=")[2].split(",")[0]) for value in values]


def _run_start_hooks(vmid: str, config: Config) -> None:
    if volume := config.live.keys.get("hookscript"):
        script = f"/var/lib/vz/{volume.partition(':')[2]}"
        if not os.path.exists(script):
            raise pve.Die(f"hookscript error for {vmid} on pre-start: script '{volume}' does not exist")
        if os.spawnv(os.P_WAIT, script, [script, vmid, "pre-start"]):
            raise pve.Die(f"hookscript error for {vmid} on pre-start: command '{script}' failed")
    if "lock" in config.live.keys or not all(os.path.isdir(source) for source, _target in _bound_folders(config)):
        raise pve.Die(f'Failed to run lxc.hook.pre-start for container "{vmid}"')


def make_device(vmid: str, key: str, options: dict[str, str], root_id: int) -> str:
    """Make the container's own device file for a devN, and return where it is on the node."""
    path, copy = options["path"], f"/var/lib/lxc/{vmid}/usr/{key}"
    require_device(path)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(copy)
    os.mknod(copy, stat.S_IFCHR, os.stat(path).st_rdev)
    os.chmod(copy, int(options.get("mode", "0660"), 8))
    os.chown(copy, root_id + int(options.get("uid", 0)), root_id + int(options.get("gid", 0)))
    return copy


def _hook_mounts(raw: list[tuple[str, str]], privileged: bool) -> list[tuple[str, str]]:
    """What LXC's NVIDIA hook would mount. By default that is enough for nvidia-smi, and not for CUDA."""
    environment = dict(value.partition("=")[::2] for key, value in raw if key == "lxc.environment")
    wanted = set(environment.get("NVIDIA_VISIBLE_DEVICES", "").split(",")) - {"", "void"}
    if NVIDIA_HOOK not in raw or not wanted:
        return []
    if privileged or not os.path.exists("/usr/bin/nvidia-container-cli"):
        raise pve.Die("Failed to run mount hooks")
    cards = [card for index, card in enumerate(gpu.cards()) if wanted & {"all", str(index), card.uuid}]
    names = ["nvidiactl", *(f"nvidia{card.minor}" for card in cards)]
    if {"all", "compute"} & set(environment.get("NVIDIA_DRIVER_CAPABILITIES", "").split(",")):
        names += ["nvidia-uvm", "nvidia-uvm-tools"]
    return [_bind(f"/dev/{name}", f"/dev/{name}") for name in names]


def _raw_entries(vmid: str, raw: list[tuple[str, str]], privileged: bool) -> list[tuple[str, str]]:
    """The raw lines that go on to LXC.

    Simulated devices all have the zero device's number, which no rule can single out. So if a privileged container
    is not allowed a device's major, it gets a device of another major in its place, which the kernel's filter denies.
    """
    allowed = {value.split()[1].partition(":")[0] if " " in value else "*" for key, value in raw if key == ALLOW}
    entries = []
    for key, value in raw:
        if key == "lxc.mount.entry" and privileged and value.startswith("/dev/nvidia"):
            words = value.split()
            if not allowed & {"*", _major(words[0])}:
                words[0] = _denied_device(vmid)
                entries += [(ALLOW, "a"), ("lxc.cgroup2.devices.deny", f"c {DENIED_MAJOR}:* rwm")]
            entries.append((key, " ".join(words)))
        elif key != ALLOW and (key, value) != NVIDIA_HOOK:
            entries.append((key, value))
    return entries


def _denied_device(vmid: str) -> str:
    path = f"/var/lib/lxc/{vmid}/usr/denied"
    with contextlib.suppress(FileExistsError):
        os.mknod(path, stat.S_IFCHR, os.makedev(DENIED_MAJOR, 0))
    os.chmod(path, 0o666)
    return path


def _major(device: str) -> str | None:
    with open("/proc/devices") as lines:
        majors = {words[1]: words[0] for words in map(str.split, lines) if len(words) == 2}
    return majors.get("nvidia-uvm") if "uvm" in device else "195"


def _bind(source: str, target: str, kind: str = "file") -> tuple[str, str]:
    return "lxc.mount.entry", f"{source} {target[1:]} none bind,create={kind}"
