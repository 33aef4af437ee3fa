"""A stand-in for a Proxmox node: its own namespaces and root, a real sshd, and containers."""

from __future__ import annotations

import contextlib
import json
import marshal
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..common import LabError, empty_folder, wait_for, write_file
from ..workloads.gpu import DRIVER_VERSION
from . import cgroups, driver, processes, rootfs, units
from .container import Container
from .faults import Faults
from .hardware import Hardware
from .machine import Machine
from .namespaces import Boot, make_devices
from .processes import Proc
from .specs import NodeSpec

if TYPE_CHECKING:
    from typing_extensions import Unpack

PLACE_NVIDIA_SMI = {
    None: "cp /lab/bin/nvidia-smi /usr/bin/",
    "local": "cp /lab/bin/nvidia-smi /usr/local/bin/",
    "missing": "true",
}
PVE_CONTAINER = {7: "4.4-7", 8: "5.3.5", 9: "6.1.10"}  # that package's version in each release of Proxmox VE
# What restore() empties on the node, and what it leaves in there.
SCRATCH = {
    "boot": (),
    "run": ("lock", "lxc", "sshd"),
    "run/lock": ("lxc",),
    "tmp": (),
    "var/backups": (),
    "var/tmp": (),
    "var/lib": ("lab", "lxc"),
    "var/log": ("init", "journal"),
    "root": (".ssh",),
    "home/ops": (".ssh",),
    "lab/state/calls": (),
    "lab/state/output": (),
}


class Node(Machine):
    """One node, which a test can look at, break and restore."""

    def __init__(
        self, spec: NodeSpec, hardware: Hardware, folder: Path, cgroup: Path, binds: list[str], pct_delay: float
    ) -> None:
        self.spec = spec
        self.name = spec.name
        self.hardware = hardware
        self.python = hardware.python
        self.binds = [*binds, *hardware.folders]
        self.keys = folder / "ssh"
        self.root = folder / "nodes" / spec.name  # as the host sees it: without /usr and the other mounts
        self.shared = self.root / "lab/state"
        self.cgroup = cgroup / spec.name
        self.containers = {wanted.vmid: Container(self, wanted) for wanted in spec.containers}
        self.init_pid = self.port = self.level = 0
        self._pct_delay = pct_delay
        self._installed_version = DRIVER_VERSION
        self._etc: list[str] = []  # the names in /etc at the first boot
        self._faults: dict[str, dict[str, Any]] = {}

    def __getitem__(self, vmid: int) -> Container:
        return self.containers[vmid]

    def prepare(self) -> Boot:
        """Write the node's files, and return what the keeper needs to start it."""
        rootfs.build_node(self.root, self.name, self.keys, self.hardware)
        write_file(self.shared / "pct_delay", str(self._pct_delay))
        return Boot(name=self.name, devices=self.hardware.devices, real_gpu=self.hardware.real, binds=self.binds)

    def attach(self, init_pid: int, port: int) -> None:
        """Take over the node that the keeper started."""
        self.init_pid, self.port = init_pid, port
        self.level = len(processes.namespace_pids(init_pid)) - 1
        self.run("ldconfig -X")
        self._etc = os.listdir(self.root / "etc")

    def enter(self) -> list[str]:
        join = 'echo 0 >"$0/cgroup.procs" && exec "$@"'
        namespaces = ["--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup"]
        return ["/bin/sh", "-c", join, str(self.cgroup), "nsenter", f"--target={self.init_pid}", *namespaces]

    def ssh_command(self, user: str = "root") -> list[str]:
        """The start of a command line that runs the rest here over SSH."""
        return ["ssh", "-F", str(self.keys / "config"), "-p", str(self.port), f"{user}@127.0.0.1"]

    def processes(self) -> list[Proc]:
        """The node's own processes, without its containers and their monitors."""
        found = (processes.read(pid, self.level, self.level) for pid in cgroups.members(self.cgroup, below=False))
        return sorted((proc for proc in found if proc), key=lambda proc: proc.pid)

    @property
    def uuids(self) -> list[str]:
        """The UUIDs of its GPUs, in bus order."""
        return [card.uuid for card in self.hardware.cards]

    def used_mib(self) -> list[int]:
        """The memory in use on each GPU, whatever faults are on."""
        query = "/lab/bin/nvidia-smi --query-gpu=memory.used --format=csv,noheader,nounits"
        return [int(value) for value in self.run(query).stdout.split()]

    def fault(self, side: str | int, **faults: Unpack[Faults]) -> None:
        """Add faults to one side: "node", a VMID, or "all". A `pct` fault on the node holds for every container."""
        unknown = faults.keys() - Faults.__annotations__.keys()
        if unknown:
            raise LabError(f"unknown faults: {', '.join(sorted(unknown))}")
        for name in ["node", *map(str, self.containers)] if side == "all" else [str(side)]:
            machine = self._side(name)
            active = self._faults.setdefault(name, {})
            active.update(faults)
            if "after" in faults:
                active["after"] += len(self.smi_calls(name))
            if "binary" in faults:
                _place_nvidia_smi(machine, faults["binary"])
            staged = self.shared / "faults" / f".{name}"
            write_file(staged, marshal.dumps(active, 2))
            staged.rename(staged.with_name(name))

    def clear_faults(self) -> None:
        """Switch all faults off. What already hangs stays so until `release_stuck`."""
        empty_folder(self.shared / "faults")
        faults, self._faults = self._faults, {}
        for name, active in faults.items():
            if "binary" in active:
                _place_nvidia_smi(self._side(name), None)

    def release_stuck(self) -> None:
        """Let every process that is now blocked on /lab/hang go on."""
        os.kill(self.init_pid, signal.SIGUSR1)

    def drop_ssh(self) -> None:
        """Cut every SSH connection. As on a real node, the commands they started run on."""
        servers = [proc for proc in self.processes() if proc.title.startswith("sshd")]
        cgroups.kill({proc.host_pid for proc in servers})
        wait_for(lambda: not any(proc.alive() for proc in servers), what="sshd to end")

    def pct_calls(self) -> list[list[str]]:
        """The arguments of each start of `pct` since the last restore."""
        return [json.loads(line) for line in self._calls("pct")]

    def smi_calls(self, side: str | int = "node") -> list[str]:
        """The arguments of each start of the simulated `nvidia-smi` on one side since the last restore."""
        return self._calls(f"nvidia-smi.{side}")

    def journal(self) -> str:
        """What was sent to the node's /dev/log since the last restore."""
        return (self.root / "var/log/journal").read_text(errors="replace")

    def kernel_log(self, text: str, seconds_ago: float = 0) -> None:
        """Add an error line to the node's /dev/kmsg, which is a plain file and never the host's."""
        log = self._dev / "kmsg"
        number = len(log.read_bytes().splitlines())
        microseconds = max(int((time.monotonic() - seconds_ago) * 1e6), 0)
        with open(log, "a") as file:
            file.write(f"3,{number},{microseconds},-;{text}\n")

    def unload_driver(self) -> None:
        """Remove the simulated driver and its device files, as after a boot that did not load it."""
        driver.unload(self.root / "lab")
        self.run("rm -rf /dev/nvidia*")

    def hide_uuids(self) -> None:
        """Have the simulated driver show no UUID until nvidia-smi has opened the cards, as some models do."""
        files = f"/lab/{driver.LOADED}/driver/nvidia/gpus/*/information"
        self.run(f"cp -R /lab/{driver.INSTALLED} /run/once-opened && sed -i /UUID/d {files}")

    def install_driver(self, version: str) -> None:
        """Replace the simulated driver on the node's disk. The loaded one stays until `reboot`."""
        driver.write_module(self.root / "lab", self.hardware.cards, version)
        self.run(f"/lab/bin/install-driver {version} && ldconfig -X")
        self._installed_version = version

    def behave_as_proxmox(self, release: int) -> None:
        """Have `pct` behave as that of Proxmox VE 7, 8 or 9."""
        package = f"Package: pve-container\nStatus: install ok installed\nVersion: {PVE_CONTAINER[release]}\n"
        write_file(self.root / "var/lib/dpkg/status", f"{package}Architecture: all\nMaintainer: -\nDescription: -\n")
        write_file(self.shared / "proxmox", str(release))

    def reboot(self) -> None:
        """Lose the simulated driver and its devices, run the enabled units, and start the containers that ran.

        As on a real node, a unit or a container that fails does not hold up the others.
        """
        guests = [container for container in self.containers.values() if container.running()]
        for container in guests:
            container.stop()
        self.unload_driver()
        empty_folder(self.root / "run", SCRATCH["run"])
        early, late = units.boot_commands(self.root)
        for command in early:
            self.run(command, check=False)
        for container in guests:
            with contextlib.suppress(LabError):
                container.start()
        for command in late:
            self.run(command, check=False)

    def restore(self) -> None:
        """Undo what a test did. SSH connections stay open."""
        # A rebuild brings back a container's nvidia-smi, so only the node's is put back by hand.
        self._faults = {name: active for name, active in self._faults.items() if name == "node"}
        self.clear_faults()
        wait_for(self._kill_strays, what=f"the processes of {self.name} to end")
        for folder, keep in SCRATCH.items():
            bound = [
                Path(path).relative_to(f"/{folder}").parts[0] for path in self.binds if path.startswith(f"/{folder}/")
            ]
            empty_folder(self.root / folder, [*keep, *bound])
        nodes = self.root / "etc/pve/nodes"
        empty_folder(nodes.parent, ["local", "lxc", "nodes"])
        empty_folder(nodes, [self.name])
        empty_folder(nodes / self.name, ["lxc"])
        empty_folder(nodes / self.name / "lxc")
        empty_folder(self.root / "etc", self._etc)
        self.behave_as_proxmox(self.spec.proxmox)
        if self._installed_version != DRIVER_VERSION:
            self.install_driver(DRIVER_VERSION)
        self._restore_kernel()
        for container in self.containers.values():
            container.write_config()
        with ThreadPoolExecutor() as pool:
            list(pool.map(Container.restore, self.containers.values()))
        if not self.hardware.real:
            empty_folder(self.shared / "ledger")
        os.truncate(self.root / "var/log/journal", 0)

    @property
    def _dev(self) -> Path:
        return Path(f"/proc/{self.init_pid}/root/dev")

    def _restore_kernel(self) -> None:
        empty_folder(self._dev, [name for name in os.listdir(self._dev) if self._belongs_in_dev(name)])
        make_devices(self._dev, self.hardware.devices)
        write_file(self._dev / "kmsg", "")
        if not self.hardware.real:
            driver.load(self.root / "lab")

    def _belongs_in_dev(self, name: str) -> bool:
        made_by_real_driver = self.hardware.real and name == "nvidia-caps"
        return not name.startswith("nvidia") or name in self.hardware.devices or made_by_real_driver

    def _kill_strays(self) -> bool:
        """Kill the node's own workloads and all that is stuck. True once there are none."""
        strays = [proc for proc in self.processes() if proc.pid != 1 and not proc.title.startswith("sshd")]
        strays += [proc for guest in self.containers.values() for proc in guest.processes() if _is_stuck(proc)]
        cgroups.kill({proc.host_pid for proc in strays})
        self.release_stuck()
        return not strays

    def _side(self, name: str) -> Machine:
        if name == "node":
            return self
        if name.isdigit() and int(name) in self.containers:
            return self.containers[int(name)]
        raise LabError(f"a side is 'node', 'all' or one of {list(self.containers)}, not {name!r}")

    def _calls(self, name: str) -> list[str]:
        path = self.shared / "calls" / name
        return path.read_text(errors="replace").splitlines() if path.exists() else []


def _place_nvidia_smi(machine: Machine, where: str | None) -> None:
    machine.run(f"rm -f /usr/bin/nvidia-smi /usr/local/bin/nvidia-smi && {PLACE_NVIDIA_SMI[where]}")


def _is_stuck(proc: Proc) -> bool:
    return proc.state == "D" and proc.pid != 1
