"""A container's two configurations: the one Proxmox keeps, and the one LXC runs."""

from __future__ import annotations

from .specs import ContainerSpec


def proxmox(spec: ContainerSpec, devices: list[str]) -> str:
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
        keys.update({f"dev{number}": f"/dev/{name},mode=0666" for number, name in enumerate(devices)})
    elif devices:
        raw = ["lxc.cgroup2.devices.allow: c 195:* rwm"]
        raw += [f"lxc.mount.entry: /dev/{name} dev/{name} none bind,optional,create=file" for name in devices]
    live = [f"{key}: {value}" for key, value in sorted(keys.items())] + raw
    # The later sections name GPUs that do not exist, to catch a reader that goes past the live one.
    pending = ["", "[pve:pending]", "dev200: /dev/nvidia200", "hostname: pending-name"]
    snapshot = ["", "[before-upgrade]", "dev201: /dev/nvidia201", "hostname: snapshot-name", "snaptime: 1700000000"]
    return "\n".join(["#A lab container", *live, *pending, *snapshot, ""])


def lxc(spec: ContainerSpec, mounts: dict[str, str]) -> str:
    """The text of /var/lib/lxc/<vmid>/config. `mounts` maps paths in the container to paths on the node."""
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
    if spec.unprivileged:
        lines += [f"lxc.idmap = {kind} 0 {spec.root_id} 65536" for kind in "ug"]
    for target, source in mounts.items():
        escaped = target.lstrip("/").replace(" ", r"\040")
        create = ",create=file" if target.startswith("/dev/") else ""
        lines.append(f"lxc.mount.entry = {source} {escaped} none rbind{create}")
    return "\n".join([*lines, ""])
