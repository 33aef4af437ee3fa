"""Searches for whatever makes the NVIDIA device files when the node boots. The kernel does not make them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable

from .._gpu.devices import CONTROL, UVM
from .._gpu.node_boot import HOME, modprobe_options
from .._target.ctconfig import ContainerConfig, devices, nvidia_hook
from .._target.gpu_sources import PATH_IN_TEXT, code_lines, with_scripts
from .._target.startable import ha_state

_UNITS = "/etc/systemd/system"
_RUN_AT_BOOT = (
    f"{_UNITS}/pve-ha-lrm.service.d/*.conf",
    "/etc/udev/rules.d/*.rules",
    "/usr/lib/udev/rules.d/*nvidia*.rules",
    "/etc/modprobe.d/*.conf",
    "/etc/rc.local",
)
_CRON_TABLES = ("/etc/crontab", "/etc/cron.d/*", "/var/spool/cron/crontabs/root")
_START_HOOKS = ("lxc.hook.pre-start", "lxc.hook.autodev")
_BEFORE_ALL_GUESTS = ("pve-ha-lrm.service", "pve-cluster.service", "lxc.service", "basic.target", "sysinit.target")
# nvidia-persistenced and a line in /etc/modules are not enough: neither makes /dev/nvidia-uvm.
_MAKES_UVM = re.compile(
    r"nvidia-modprobe\b.* (-u|--unified-memory)\b|\bnvidia-smi\b|mknod\b.*nvidia-uvm"
    r"|ub-device-create|nvidia-ctk system create-device-nodes"
)


def unmade_at_boot(config: ContainerConfig) -> list[str]:
    """Lists the container's devices that nothing makes before it starts, judging by the text of the boot files."""
    passed = [device for device in devices(config.next_entries) if device.path.startswith("/dev/nvidia")]
    keyed = [device for device in passed if not device.raw]
    lines = _boot_lines(config.vmid)
    if not keyed:  # Proxmox looks for a devN's file before any hook runs
        lines += [value for key, value in config.entries if key in _START_HOOKS]
    lines = with_scripts(lines)
    # What makes UVM also makes the cards and the control device.
    rare = [device.path for device in keyed if device.minor is None and not device.path.startswith((UVM, CONTROL))]
    needed = [UVM, *rare] if passed or nvidia_hook(config.next_entries) else []
    return [path for path in needed if not any(_makes(line, path) for line in lines)]


def _makes(line: str, path: str) -> bool:
    options = modprobe_options(path)
    if options and f"{HOME}/" in line:
        return all(map(os.path.exists, PATH_IN_TEXT.findall(line)))
    if path == UVM:
        return bool(_MAKES_UVM.search(line))
    return path in line or bool(options and "nvidia-modprobe" in line and set(options) <= set(line.split()))


def _boot_lines(vmid: int) -> list[str]:
    """Reads the files that run at boot. A unit counts only if it is ordered before what starts this container."""
    by_ha = ha_state(vmid) is not None
    starters = {*_BEFORE_ALL_GUESTS, *([] if by_ha else ["pve-guests.service"])}
    lines = [line for pattern in _RUN_AT_BOOT for line in _lines_of(pattern)]
    lines += [line for pattern in _CRON_TABLES for line in _lines_of(pattern) if line.startswith("@reboot")]
    lines += [] if by_ha else _lines_of(f"{_UNITS}/pve-guests.service.d/*.conf")
    for link in (*glob.glob(f"{_UNITS}/*.wants/*"), *glob.glob(f"{_UNITS}/*.requires/*")):
        unit = _lines_of(glob.escape(link)) + _lines_of(f"{_UNITS}/{glob.escape(os.path.basename(link))}.d/*.conf")
        lines += unit if starters.intersection(_ordered_before(unit)) else []
    return lines


def _ordered_before(unit: Iterable[str]) -> list[str]:
    return [name for line in unit if line.startswith("Before=") for name in line.partition("=")[2].split()]


def _lines_of(pattern: str) -> list[str]:
    return [line for path in glob.glob(pattern) if os.path.isfile(path) for line in code_lines(path)]
