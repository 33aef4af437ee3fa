"""Starts a container from its Proxmox config as it is at that moment, as `pct start` does."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time

from . import pve
from .ctconfig import Config, device_options, split_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..workloads import gpu
else:
    from workloads import gpu

NVIDIA_HOOK = ("lxc.hook.mount", "/usr/share/lxc/hooks/nvidia")
ALLOW = "lxc.cgroup2.devices.allow"
POST_STOP_SECONDS = 1.5  # the real hook loads Perl, and outlasts the start of the next pct
DENIED_MAJOR = 60  # reserved for experiments, so no driver of the host has it


def main() -> int:
    try:
        return start(sys.argv[1])
    except pve.Die as error:
        print(error, file=sys.stderr)
        return error.status


def start(vmid: str) -> int:
    """Apply the pending changes, check what Proxmox checks, and boot. Returns the exit status of `pct start`."""
    config = Config(vmid)
    if config.live.keys.get("template") == "1":
        raise pve.Die("you can't start a CT if it's a template")
    config.save_pending_as_live()
    devices = {
        options["path"]: make_device(vmid, key, options, config.root_id)
        for key, options in config.live.devices().items()
    }
    for key, value in config.live.keys.items():
        if key.startswith(("rootfs", "mp")) and not value.startswith("/"):
            _pvesm("list", value)
    if volume := config.live.keys.get("hookscript"):
        _run_hookscript(vmid, volume)
    # From here on, the unit pve-container@<vmid> is at work. After a failure it is still running its post-stop hook
    # when pct returns, and until that has ended, systemd does not start it again.
    stopping = f"/run/pve-container-{vmid}.stopping"
    if os.path.exists(stopping) and os.stat(stopping).st_mtime > time.time():
        raise pve.Die(
            f"problem with monitor socket, but continuing anyway: got timeout\nunable to get PID for CT {vmid}"
        )
    try:
        _run_lxc(vmid, config, devices)
    except pve.Die as error:
        with open(stopping, "w"):
            os.utime(stopping, (time.time() + POST_STOP_SECONDS,) * 2)
        raise pve.Die(f"{error}\nstartup for container '{vmid}' failed") from None
    return 0


def _run_lxc(vmid: str, config: Config, devices: dict[str, str]) -> None:
    """Write LXC's config, and boot. `devices` has the container's own file for the path of each devN."""
    home, privileged, raw = f"/var/lib/lxc/{vmid}", not config.root_id, _with_includes(config.live.raw)
    if "lock" in config.live.keys or not all(
        os.path.isdir(source) for source, _target in bound_folders(config.live.keys)
    ):
        raise pve.Die(f'Failed to run lxc.hook.pre-start for container "{vmid}"')
    for key, value in config.live.keys.items():
        bridge = device_options(value).get("bridge") if key.startswith("net") else None
        if bridge and not os.path.exists(f"/sys/class/net/{bridge}/mtu"):
            raise pve.Die(f"bridge '{bridge}' does not exist")
    entries = _hook_mounts(raw, privileged) + _raw_entries(vmid, raw, privileged)
    # Proxmox makes each devN's file in its autodev hook: after all mounts, and before the user's own hook.
    if len(devices) < len(config.live.devices()) or any(_is_mounted(path, entries) for path in devices):
        raise pve.Die("Failed to run autodev hooks")
    entries += [_bind(source, path) for path, source in devices.items()]
    entries += [_bind(source, target, "dir") for source, target in bound_folders(config.live.keys)]
    with open(f"{home}/base") as base, open(f"{home}/config", "w") as lxc:
        lxc.write(base.read() + "".join(f"{key} = {value}\n" for key, value in entries))
    if pve.lxc("lxc-start", "-n", vmid):
        raise pve.Die("Failed to initialize container")


def _is_mounted(path: str, entries: list[tuple[str, str]]) -> bool:
    """Whether one of these lines puts a file at that path of the container, by itself or in a folder."""
    mounts = (value.split() for key, value in entries if key == "lxc.mount.entry")
    return any(
        path == f"/{target}" or (path.startswith(f"/{target}/") and os.path.exists(source + path[len(target) + 1 :]))
        for source, target, *_ in mounts
    )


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


def bound_folders(keys: dict[str, str]) -> list[tuple[str, str]]:
    """The source and the target of each mpN that binds a folder of the node."""
    values = (value for key, value in keys.items() if key.startswith("mp") and value.startswith("/"))
    return [(value.split(",")[0], value.partition(",mp=")[2].split(",")[0]) for value in values]


def _pvesm(command: str, volume: str) -> str:
    answer = os.popen(f"/usr/sbin/pvesm {command} '{volume}' 2>&1")
    said = answer.read().strip()
    if answer.close():
        raise pve.Die(said)
    return said


def require_hookscript(volume: str, prefix: str, status: int = 255) -> str:
    """Return the script's path, or fail as Proxmox does."""
    script = _pvesm("path", volume)
    if not os.access(script, os.X_OK):
        fault = "is not executable" if os.path.exists(script) else "does not exist"
        raise pve.Die(f"{prefix}: script '{volume}' {fault}", status)
    return script


def _run_hookscript(vmid: str, volume: str) -> None:
    prefix = f"hookscript error for {vmid} on pre-start"
    script = require_hookscript(volume, prefix)
    if os.spawnv(os.P_WAIT, script, [script, vmid, "pre-start"]):
        raise pve.Die(f"{prefix}: command '{script}' failed")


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
        if key == "lxc.mount.entry" and privileged and value.startswith("/dev/nvidia") and "-caps" not in value:
            words = value.split()
            if not allowed & {"*", _major(words[0])}:
                words[0] = _denied_device(vmid)
                entries += [(ALLOW, "a"), ("lxc.cgroup2.devices.deny", f"c {DENIED_MAJOR}:* rwm")]
            entries.append((key, " ".join(words)))
        elif key not in (ALLOW, "lxc.cgroup.devices.allow") and (key, value) != NVIDIA_HOOK:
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
