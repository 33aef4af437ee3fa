"""A container's two configurations: the one Proxmox keeps, and the one LXC runs."""

from __future__ import annotations

from ..workloads.gpu import Card
from .driver import MAJOR
from .hardware import Hardware, device_names
from .specs import ContainerSpec


def proxmox(spec: ContainerSpec, cards: list[Card], hardware: Hardware) -> str:
    """The text of /etc/pve/lxc/<vmid>.conf."""
    keys = {
        "arch": "amd64",
        "cores": "8",
        "hostname": spec.hostname,
        "memory": "65536",
        "net0": f"name=eth0,bridge=vmbr0,ip=192.0.2.{spec.vmid % 253 + 1}/24,type=veth",
        "ostype": "debian",
        "rootfs": f"local-lvm:vm-{spec.vmid}-disk-0,size=64G",
    }
    if spec.unprivileged:
        keys["unprivileged"] = "1"
    raw = []
    if spec.passthrough == "dev":
        for number, name in enumerate(_devices(cards, hardware)):
            keys[f"dev{number}"] = f"/dev/{name},{spec.device_options}".rstrip(",")
    elif spec.passthrough == "include":
        raw = [f"lxc.include: {included_path(spec)}"]
    elif spec.passthrough == "hook":
        raw = [
            f"lxc.environment: NVIDIA_VISIBLE_DEVICES={'all' if spec.gpus is None else ','.join(map(str, spec.gpus))}",
            "lxc.environment: NVIDIA_DRIVER_CAPABILITIES=compute,utility",
            "lxc.hook.mount: /usr/share/lxc/hooks/nvidia",
        ]
    else:
        raw = [f"{key}: {value}" for key, value in _raw_passthrough(cards, hardware)]
    live = [f"{key}: {value}" for key, value in sorted(keys.items())] + raw
    # The snapshot names a GPU that does not exist, to catch a reader that goes past the live section.
    snapshot = ["", "[before-upgrade]", "dev201: /dev/nvidia201", "hostname: snapshot-name", "snaptime: 1700000000"]
    return "\n".join(["#A lab container", *live, *snapshot, ""])


def included_path(spec: ContainerSpec) -> str:
    """The file on the node that the container's `lxc.include` names."""
    return f"/etc/lxc/gpu-{spec.vmid}.conf"


def included(cards: list[Card], hardware: Hardware) -> str:
    """The text of the file that `lxc.include` names."""
    return "".join(f"{key} = {value}\n" for key, value in _raw_passthrough(cards, hardware))


def _devices(cards: list[Card], hardware: Hardware) -> list[str]:
    return [name for name in device_names(cards) if name in hardware.devices]


def _raw_passthrough(cards: list[Card], hardware: Hardware) -> list[tuple[str, str]]:
    rules = [("lxc.cgroup2.devices.allow", f"c {major}:* rwm") for major in (MAJOR, hardware.uvm_major)]
    mounts = [
        ("lxc.mount.entry", f"/dev/{name} dev/{name} none bind,optional,create=file")
        for name in _devices(cards, hardware)
    ]
    return rules + mounts if cards else []


def lxc(spec: ContainerSpec, mounts: dict[str, str]) -> str:
    """LXC's config, to which each start adds the devices. `mounts` maps paths in the container to the node's."""
    # With SIGCHLD ignored, `sleep` is an init that reaps orphans.
    init = "/usr/lib/systemd/systemd" if spec.systemd else "/usr/bin/env --ignore-signal=CHLD sleep infinity"
    lines = [
        f"lxc.uts.name = {spec.hostname}",
        f"lxc.rootfs.path = dir:/var/lib/lxc/{spec.vmid}/rootfs",
        f"lxc.log.file = /var/lib/lxc/{spec.vmid}/log",
        f"lxc.init.cmd = {init}",
        "lxc.environment = TERM=linux",
        "lxc.net.0.type = empty",
        "lxc.console.path = none",
        "lxc.pty.max = 1024",
        "lxc.apparmor.profile = unconfined",
        "lxc.cap.drop = mac_admin mac_override sys_module sys_rawio sys_time",
        "lxc.mount.auto = proc:mixed sys:ro cgroup:rw:force",
        "lxc.cgroup.relative = 1",
        f"lxc.cgroup.dir.monitor = lxc.monitor/{spec.vmid}",
        f"lxc.cgroup.dir.container = lxc/{spec.vmid}",
        "lxc.cgroup.dir.container.inner = ns",
        "lxc.mount.entry = tmpfs dev/shm tmpfs mode=1777,create=dir",
    ]
    if not spec.systemd:
        lines.append("lxc.signal.halt = SIGKILL")
    if spec.unprivileged:
        lines += [f"lxc.idmap = {kind} 0 {spec.root_id} 65536" for kind in "ug"]
    for target, source in mounts.items():
        escaped = target.lstrip("/").replace(" ", r"\040")
        lines.append(f"lxc.mount.entry = {source} {escaped} none rbind")
    return "\n".join([*lines, ""])
