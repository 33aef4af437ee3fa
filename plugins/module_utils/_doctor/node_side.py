"""Checks the node: its driver, its cards and their device files."""

from __future__ import annotations

import glob
import os
import re
import shutil
import time
from collections.abc import Collection, Iterable, Iterator

from .._core.text import decode
from .._core.times import duration
from .._gpu.devices import needed_devices
from .._gpu.driver import NodeView
from .._gpu.node_boot import FOLDER, modprobe_options
from .._gpu.pci import PCI_DEVICES, card_drivers
from .._linux.child import TimedOut, run_on_node
from .._linux.files import read_file
from .._linux.kernel_log import Xid, read_kernel_log
from .._linux.spawn import PATH
from .._target.cards import virtual_machines_with
from .._target.ctconfig import Device
from .._target.driver_mount import NODE_UNIT
from .._target.startable import proxmox_version, why_too_old
from .problem import Problem, command

_RECENT_SECONDS = 7 * 86400
_FALLEN_OFF_THE_BUS = 79
_RESEAT = "Power the node off and on. If it happens again, check the card's power, seating and cooling."
_MODULE_NAMES = ("nvidia", "nvidia-current", "nvidia-current-open")  # Debian's packages use the last two
_KERNEL_PINS = ("/etc/kernel/next-boot-pin", "/etc/kernel/proxmox-boot-pin")


class NodeSide:
    """The node's side of the driver, as it was before the doctor ran any of NVIDIA's programs."""

    def __init__(self, view: NodeView, passed: Iterable[Device], timeout: float) -> None:
        self.loaded_version = view.version
        self.installed_version = _installed_version(timeout)
        self.slots = view.slots
        self.minors = [card.minor for card in view.cards]
        self._drivers = card_drivers()
        self._timeout = timeout
        self.too_old = why_too_old(proxmox_version(timeout))
        passed = list(passed)
        # Without the driver, only the configs tell which cards there are.
        minors = self.minors or sorted({device.minor for device in passed if device.minor is not None})
        wanted = dict.fromkeys([*needed_devices(minors), *(device.path for device in passed if device.minor is None)])
        self.missing_devices = [path for path in wanted if modprobe_options(path) and not os.path.exists(path)]

    @property
    def version(self) -> str | None:
        """The version that containers must have: the loaded one, or else the one that would be loaded."""
        return self.loaded_version or self.installed_version

    def problems(self, lacked: Collection[str]) -> Iterator[Problem]:
        """Lists what is wrong. `lacked` are the device files that some container cannot use now."""
        yield from self._cards_of_other_drivers()
        yield from self._driver()
        install = [] if shutil.which("nvidia-modprobe", path=PATH) else ["apt install nvidia-modprobe"]
        for path in self.missing_devices:
            yield Problem(
                "node_device_missing",
                f"the node has no {path}",
                "Make it now. A container that starts without it fails to start, or gets an empty file in its place.",
                [*install, command("nvidia-modprobe", *modprobe_options(path) or ())],
                blocks_jobs=not set(lacked).isdisjoint(self.missing_devices),
            )
        if os.path.exists(NODE_UNIT) and not os.path.exists(f"{FOLDER}/libcuda.so.{self.version}"):
            yield Problem(
                "driver_folder_stale",
                f"{FOLDER} does not have the libraries of the node's driver",
                "Refresh it before you start an attached container.",
                [command("systemctl", "restart", os.path.basename(NODE_UNIT))],
                blocks_jobs=bool(lacked),
            )
        for bus in (bus for bus, card in self.slots.items() if card is None):
            yield Problem("card_lost", f"the driver can no longer describe the card at {bus}", _RESEAT, (), False)
        yield from _xid_problems()

    def _driver(self) -> Iterator[Problem]:
        kernel = os.uname().release
        if not self.loaded_version and self.installed_version:
            seen = f"the NVIDIA driver {self.installed_version} is installed, but not loaded"
            yield Problem("driver_not_loaded", seen, "Load it. If that fails, dmesg says why.", ["modprobe nvidia"])
        elif not self.loaded_version:
            yield Problem(
                "driver_not_loaded",
                f"the node has no NVIDIA driver for its kernel {kernel}",
                "After a kernel upgrade, build it again. If it was never installed, install it with DKMS first.",
                [*_build_commands(kernel), "modprobe nvidia"],
            )
        elif self.installed_version not in (None, self.loaded_version):
            yield Problem(
                "driver_upgrade_pending",
                f"the node runs driver {self.loaded_version}, and will load {self.installed_version} at its next boot",
                "Containers that attach.yml has set up will follow. Any other then needs attach.yml, or that version.",
                blocks_jobs=False,
            )
        upcoming = _next_kernel()
        if self.version and upcoming not in ("", kernel) and not _installed_version(self._timeout, upcoming):
            seen = f"the node will boot kernel {upcoming} next, which has no NVIDIA module"
            advice = "Build it before you reboot. Otherwise the containers with a GPU will not start."
            yield Problem("next_kernel_without_driver", seen, advice, _build_commands(upcoming), blocks_jobs=False)

    def _cards_of_other_drivers(self) -> Iterator[Problem]:
        for bus, driver in self._drivers.items():
            # Without NVIDIA's driver every card is unbound, which driver_not_loaded already reports.
            if driver == "nvidia" or not (driver or self.loaded_version):
                continue
            seen = f"the card at {bus} is bound to {driver or 'no driver'}, so no container can use it"
            device = f"{PCI_DEVICES}/{bus}"
            advice = "Give it to NVIDIA's driver. To make that last, check what /etc/modprobe.d says about it."
            commands = [
                *([f"echo {bus} >{device}/driver/unbind"] if driver else []),
                f"echo nvidia >{device}/driver_override",
                f"modprobe nvidia && echo {bus} >/sys/bus/pci/drivers_probe",
                f"echo >{device}/driver_override",  # while it is set, no virtual machine can be given the card
            ]
            if machines := virtual_machines_with(bus):
                advice, commands = f"Leave it while virtual machine {' or '.join(machines)} has it as hostpci.", []
            yield Problem("card_not_with_nvidia", seen, advice, commands, blocks_jobs=not self.minors)


def _build_commands(kernel: str) -> list[str]:
    # Every release of Proxmox VE knows the headers by this name.
    return [command("apt", "install", "dkms", f"pve-headers-{kernel}"), command("dkms", "autoinstall", "-k", kernel)]


def _next_kernel() -> str:
    """Finds the kernel that proxmox-boot-tool has pinned, or else the newest. The name is empty if there is none."""
    pinned = (decode(read_file(path)).strip() for path in _KERNEL_PINS)
    installed = [path.partition("vmlinuz-")[2] for path in glob.glob("/boot/vmlinuz-*")]
    newest = max(installed, key=lambda name: [int(number) for number in re.findall("[0-9]+", name)], default="")
    return next(filter(None, pinned), newest)


def _installed_version(timeout: float, kernel: str = "") -> str | None:
    """Reads the version of the driver's module on disk, for that kernel or the running one."""
    for name in _MODULE_NAMES:
        argv = ["modinfo", *(["-k", kernel] if kernel else []), "-F", "version", name]
        try:
            status, text = run_on_node(argv, "node.modinfo", timeout)
        except TimedOut:
            return None
        if not status and re.fullmatch(r"[0-9.]+", text.strip()):
            return text.strip()
    return None


def _xid_problems() -> Iterator[Problem]:
    """Gives one warning for each GPU and Xid number, with the last such line."""
    now = time.time()
    log = read_kernel_log(now - _RECENT_SECONDS)
    if log.unreadable:
        seen = f"the kernel log was not searched for Xid errors: {log.unreadable}"
        yield Problem("kernel_log_unreadable", seen, "Search it yourself.", ["journalctl -k --grep Xid"], False)
    with_cause = {xid.slot for xid in log.xids if not xid.is_aftermath}
    causes = [xid for xid in log.xids if not xid.is_aftermath or xid.slot not in with_cause]
    for xid in {(xid.slot, xid.number): xid for xid in causes}.values():
        seen = f"{duration(max(0, int(now - xid.time)))} ago the kernel logged: {xid.text[:200]}"
        yield Problem("xid_logged", seen, _xid_advice(xid), blocks_jobs=False)


def _xid_advice(xid: Xid) -> str:
    if xid.is_aftermath:
        return "The driver cleaned up after a job that was killed, or after an error that is no longer in the log."
    if xid.blames_program:
        return "This is usually a bug in the job. Suspect the card only if different programs cause it."
    if xid.number == _FALLEN_OFF_THE_BUS:
        return _RESEAT
    return f"If jobs fail on this card, stop all that uses it and reset it: nvidia-smi -r -i {xid.slot}.0"
