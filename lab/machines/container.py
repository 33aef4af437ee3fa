"""A real LXC container on a lab node."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Protocol

from ..common import LabError, wait_for, write_file
from . import cgroups, configs, driver, hardware, namespaces, processes, rootfs
from .machine import Machine
from .processes import Proc
from .specs import ContainerSpec

# Given to an unprivileged container's root, for whom the rest of /usr belongs to nobody.
WRITABLE_USR = f"bin sbin lib {driver.LIBRARIES} lib/systemd lib/systemd/system local local/bin local/sbin"


class Host(Protocol):
    """What a container needs of the node that it runs on."""

    name: str
    python: str
    hardware: hardware.Hardware
    binds: list[str]
    keys: Path
    root: Path
    shared: Path
    cgroup: Path
    init_pid: int
    level: int

    def enter(self) -> list[str]: ...

    def run(self, command: str) -> subprocess.CompletedProcess[str]: ...

    def ssh_command(self) -> list[str]: ...


class Container(Machine):
    """One container, which a test can boot, stop, freeze and bring back to its first boot."""

    def __init__(self, node: Host, spec: ContainerSpec) -> None:
        self.node = node
        self.spec = spec
        self.vmid = spec.vmid
        self.name = spec.hostname
        self.python = node.python
        self.shared = node.shared
        self.cgroup = node.cgroup / "lxc" / str(spec.vmid)
        cards = node.hardware.cards
        if any(not 0 <= index < len(cards) for index in spec.gpus or ()):
            raise LabError(f"container {spec.vmid} wants GPUs {spec.gpus}, and {node.name} has {len(cards)}")
        self._cards = cards if spec.gpus is None else [cards[index] for index in sorted(spec.gpus)]
        self._home = f"/var/lib/lxc/{spec.vmid}"
        self._attached = self.cgroup / "ns/.lxc"
        self._pristine: object = None

    @property
    def uuids(self) -> list[str]:
        """The UUIDs of the GPUs that its spec gives it."""
        return [card.uuid for card in self._cards]

    @property
    def config(self) -> str:
        """What Proxmox would keep in /etc/pve/lxc/<vmid>.conf."""
        return configs.proxmox(self.spec, self._cards, self.node.hardware)

    def write_config(self) -> None:
        """Put its config on the node as it was at first."""
        write_file(self.node.root / f"etc/pve/lxc/{self.vmid}.conf", self.config, 0o640)
        if self.spec.passthrough == "include":
            text = configs.included(self._cards, self.node.hardware)
            write_file(self.node.root / configs.included_path(self.spec)[1:], text)

    def enter(self) -> list[str]:
        return [*self.node.enter(), "/usr/bin/lxc-attach", "-n", str(self.vmid), "--"]

    def processes(self) -> list[Proc]:
        level = self.node.level
        found = (processes.read(pid, level, level + 1) for pid in cgroups.members(self.cgroup))
        return sorted((proc for proc in found if proc), key=lambda proc: proc.pid)

    def running(self) -> bool:
        """Whether it has any process."""
        return bool(cgroups.members(self.cgroup))

    def start(self) -> None:
        """Boot the container from its config, unless it runs, and return when systemd has finished starting."""
        if not self.running():
            self.node.run(f"/lab/bin/boot {self.vmid} || {{ cat {self._home}/log; exit 1; }}")
        if self.spec.systemd:
            wait_for(lambda: (self._init_view() / "root/run/systemd/private").exists(), 60, f"systemd in {self.vmid}")
            self.run("systemctl is-system-running --wait")

    def stop(self) -> None:
        """Stop it hard, as `pct stop` does. Its files stay."""
        # Init goes first, as there. If it outlived a job for a moment, it would record that job's end.
        cgroups.kill({proc.host_pid for proc in self.processes() if proc.pid == 1})
        cgroups.kill(cgroups.members(self.cgroup))
        wait_for(lambda: not self._has_monitor(), 60, f"container {self.vmid} to stop (is a process stuck?)")
        # LXC removes these itself, unless the last process was slow to leave. It cannot start over them.
        for cgroup in (self.cgroup, self.node.cgroup / "lxc.monitor" / str(self.vmid)):
            cgroups.remove(cgroup)

    def reboot(self) -> None:
        """Stop it hard and boot it, so that changes to its config take effect."""
        self.stop()
        self.start()

    def install_driver(self, version: str) -> None:
        """Replace the simulated driver's libraries in it with those of another version."""
        self.run(f"/lab/bin/install-driver {version}")

    def break_lxcfs(self) -> None:
        """Make its /proc/uptime a FUSE file whose server is gone, as after a restart of lxcfs."""
        with open("/dev/fuse", "r+b", buffering=0) as fuse:
            options = f"fd={fuse.fileno()},rootmode=100000,user_id=0,group_id=0,allow_other"
            mount = ["mount", "--internal-only", "--no-canonicalize", "-t", "fuse", "-o", options, "lxcfs"]
            enter = ["nsenter", f"--mount={self._init_view()}/ns/mnt"]
            subprocess.run([*enter, *mount, "/proc/uptime"], pass_fds=[fuse.fileno()], check=True, timeout=20)

    def freeze(self) -> None:
        """Freeze it, as a backup does."""
        (self.cgroup / "cgroup.freeze").write_text("1")
        with contextlib.suppress(TimeoutError):  # a process in state D never reports as frozen
            wait_for(lambda: "frozen 1" in (self.cgroup / "cgroup.events").read_text(), 2)

    def thaw(self) -> None:
        """Undo `freeze`."""
        if self.cgroup.exists():
            (self.cgroup / "cgroup.freeze").write_text("0")

    def kill_workloads(self) -> None:
        """End everything that came in through `spawn`, `run` or `pct exec`."""
        if self._attached.exists():
            cgroups.drain(self._attached)

    def restore(self) -> None:
        """Bring it back to its first boot. That takes a rebuild only if a file, a mount or a unit changed."""
        self.kill_workloads()
        self.thaw()
        if self.running() and self._fingerprint() == self._pristine:
            return
        self.stop()
        self._build()
        if self.spec.passthrough == "hook" and not self.spec.unprivileged:  # LXC's hook refuses to start it
            return
        self.start()
        self._pristine = self._fingerprint()

    def _build(self) -> None:
        home = self.node.root / self._home[1:]
        if home.exists():
            # The host does not see the node's mounts: this only detaches them.
            shutil.rmtree(home)
        binds = {path: f"{namespaces.LAYERS}/binds/{number}" for number, path in enumerate(self.node.binds)}
        if not self.spec.driver:
            binds = {path: source for path, source in binds.items() if not driver.is_part_of_it(path)}
        outside_usr = [path for path in binds if not path.startswith("/usr/")]
        rootfs.build_container(home / "rootfs", self.spec, self.node.keys, self.node.root, outside_usr)
        mounts = {"/lab": "/lab", **binds}
        if not self.node.hardware.real:
            mounts.update({path: path for path in driver.MOUNTS})
        write_file(home / "base", configs.lxc(self.spec, mounts))
        in_usr = [path[len("/usr/") :] for path in binds if path.startswith("/usr/") and os.path.isdir(path)]
        options = namespaces.usr_overlay(namespaces.LAYERS, f"{self._home}/usr", of_container=True)
        arguments = [self._home, str(self.spec.root_id), options, *WRITABLE_USR.split(), *in_usr]
        self.node.run(shlex.join(["/lab/bin/mount-usr", *arguments]))
        if not self.spec.driver:
            self.node.run(f"cd {self._home}/rootfs/usr && rm -rf {driver.IN_USR} && ldconfig -X -r ..")

    def _has_monitor(self) -> bool:
        """Whether LXC's monitor still runs. It leaves its own cgroup before it cleans up."""
        outside = cgroups.members(self.node.cgroup) - cgroups.members(self.node.cgroup / "lxc")
        found = (processes.read(pid, self.node.level, self.node.level) for pid in outside)
        return any(proc and proc.command == f"[lxc monitor] /var/lib/lxc {self.vmid}" for proc in found)

    def _init_view(self) -> Path:
        """The host's /proc folder of the container's init."""
        for proc in self.processes():
            if proc.pid == 1:
                return Path(f"/proc/{proc.host_pid}")
        raise LabError(f"container {self.vmid} is not running")

    def _fingerprint(self) -> object:
        init = self._init_view()
        trees = [
            self.node.root / self._home[1:] / "rootfs",
            Path(f"/proc/{self.node.init_pid}/root{self._home}/usr/upper"),
            init / "root/dev/shm",
            init / "root/run",
        ]
        files = {}
        for tree in trees:
            for folder, _, names in os.walk(tree):
                if not folder.startswith((f"{init}/root/run/log", f"{init}/root/run/systemd/journal")):
                    for path in (folder, *(f"{folder}/{name}" for name in names)):
                        with contextlib.suppress(FileNotFoundError):
                            files[path] = os.lstat(path).st_ctime_ns
        devices = {entry.name: entry.stat(follow_symlinks=False)[:6] for entry in os.scandir(init / "root/dev")}
        return files, (init / "mountinfo").read_text(), devices, self.processes()
