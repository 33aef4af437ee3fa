"""The files of a node's and a container's root, other than /usr."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from ..common import SOURCE, make_folder, make_link, write_file
from . import driver
from .hardware import Hardware
from .specs import VIDEO_GID, ContainerSpec

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
USER_ID = 1000
FROM_HOST = ("os-release", "debian_version", "ld.so.cache", "protocols", "services")
ALTERNATIVES = ("awk", "nawk", "which", "pager", "editor", "cc", "c++", "gcc", "g++")

EVERYWHERE = {
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
    "etc/shells": "/bin/sh\n/bin/bash\n",
    "etc/profile": "PS1='\\u@\\h:\\w\\$ '\n",
    "etc/login.defs": f"ENV_SUPATH PATH={PATH}\nENV_PATH PATH={PATH}\n",
    "etc/pam.d/other": "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
    "etc/ssh/sshd_config": (
        "HostKey /etc/ssh/ssh_host_ed25519_key\n"
        "AuthenticationMethods publickey\n"
        "AcceptEnv LANG LC_*\n"
        "PrintMotd no\n"
        "Subsystem sftp /usr/lib/openssh/sftp-server\n"
    ),
}

IN_CONTAINERS = {
    "etc/ssh/ssh_config": "StrictHostKeyChecking accept-new\nLogLevel ERROR\n",
    "etc/systemd/journald.conf": "[Journal]\nStorage=volatile\nRuntimeMaxUse=16M\nReadKMsg=no\nAudit=no\n",
    # Without logind, these two let `systemctl start user@1000` work.
    "etc/systemd/system/user@.service.d/lab.conf": "[Service]\nPAMName=\nEnvironment=XDG_RUNTIME_DIR=/run/user/%i\n",
    "etc/systemd/system/user-runtime-dir@.service": (
        "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=install -d -m 700 -o %i -g %i /run/user/%i\n"
    ),
    "etc/supervisor/supervisord.conf": (
        "[unix_http_server]\nfile=/run/supervisor.sock\n"
        "[supervisord]\nlogfile=/var/log/supervisord.log\npidfile=/run/supervisord.pid\n"
        "[rpcinterface:supervisor]\n"
        "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
        "[supervisorctl]\nserverurl=unix:///run/supervisor.sock\n"
        "[include]\nfiles=/etc/supervisor/conf.d/*.conf\n"
    ),
}

UNIT_LINKS = {
    "default.target": "/usr/lib/systemd/system/multi-user.target",
    "sockets.target.wants/dbus.socket": "/usr/lib/systemd/system/dbus.socket",
    "sysinit.target.wants/systemd-journald.service": "/usr/lib/systemd/system/systemd-journald.service",
    "systemd-journald-audit.socket": "/dev/null",
    "tmp.mount": "/dev/null",
}


def build_node(root: Path, name: str, keys: Path, hardware: Hardware) -> None:
    """Write a node's root, with the /lab that it shares with its containers."""
    _build(root, name, "ops", keys)
    for folder in ("boot", "run/sshd", "run/lock/lxc", "var/backups", "var/lib/lxc", "var/lib/lab"):
        make_folder(root / folder)
    make_folder(root / f"etc/pve/nodes/{name}/lxc")
    make_link(root / "etc/pve/lxc", f"nodes/{name}/lxc")
    make_link(root / "etc/pve/local", f"nodes/{name}")
    write_file(root / "etc/lab-side", "node")
    write_file(root / "etc/sudoers", f'Defaults secure_path="{PATH}"\nroot,ops ALL=(ALL:ALL) NOPASSWD: ALL\n', 0o440)
    for ids in ("subuid", "subgid"):
        write_file(root / "etc" / ids, "root:100000:65536\n")
    if hardware.real:
        configured = [path.read_text() for path in sorted(Path("/etc/ld.so.conf.d").glob("*.conf"))]
        write_file(root / "etc/ld.so.conf", "\n".join([*hardware.libraries, *configured]))
    _build_shared(root / "lab", hardware)


def build_container(root: Path, spec: ContainerSpec, keys: Path, node_root: Path, mount_points: list[str]) -> None:
    """Write a container's root, owned as the container will see it."""
    _build(root, spec.hostname, "trainer", keys)
    for path, text in IN_CONTAINERS.items():
        write_file(root / path, text)
    for unit, target in UNIT_LINKS.items():
        make_link(root / "etc/systemd/system" / unit, target)
    for folder in ("etc/cron.d", "etc/ld.so.conf.d", "etc/supervisor/conf.d", "var/spool/cron/crontabs", "run/sshd"):
        make_folder(root / folder)
    for path in mount_points:
        make_folder(root / path.lstrip("/"))
    write_file(root / "etc/lab-side", str(spec.vmid))
    write_file(root / "etc/ld.so.cache", (node_root / "etc/ld.so.cache").read_bytes())
    of_node = node_root / "etc/ld.so.conf"
    folders = [line for line in of_node.read_text().splitlines() if line.startswith("/")] if of_node.exists() else []
    kept = [folder for folder in folders if spec.driver or not driver.is_part_of_it(folder)]
    write_file(root / "etc/ld.so.conf", "\n".join(["include /etc/ld.so.conf.d/*.conf", *kept, ""]))
    for home in ("root", "home/trainer"):
        write_file(root / home / ".ssh/id_ed25519", (keys / "client").read_bytes(), 0o600)
    if spec.unprivileged:
        _own(root, spec.root_id)
    _own(root / "home/trainer", spec.root_id + USER_ID)


def launcher(module: str) -> str:
    """A program that runs one of the stand-ins, on an interpreter that outlives a deleted python3."""
    return (
        "#!/lab/bin/standin -IS\nimport sys\nsys.path.append('/lab')\n"
        f"from standins.{module} import main\nsys.exit(main())\n"
    )


def _build(root: Path, hostname: str, user: str, keys: Path) -> None:
    for folder in ("dev", "lab", "mnt", "opt", "proc", "run/lock", "srv", "sys", "usr", "var/lib", "var/log"):
        make_folder(root / folder)
    for folder, mode in (("tmp", 0o1777), ("var/tmp", 0o1777), ("root", 0o700)):
        make_folder(root / folder, mode)
    for name in ("bin", "sbin", "lib", "lib64"):
        make_link(root / name, f"usr/{name}")
    make_link(root / "var/run", "../run")
    make_link(root / "var/lock", "../run/lock")
    make_link(root / "etc/mtab", "../proc/self/mounts")
    for name in FROM_HOST:
        if Path("/etc", name).exists():
            write_file(root / "etc" / name, Path("/etc", name).read_bytes())
    for name in ALTERNATIVES:
        if Path("/etc/alternatives", name).is_symlink():
            make_link(root / "etc/alternatives" / name, os.readlink(f"/etc/alternatives/{name}"))
    for path, text in EVERYWHERE.items():
        write_file(root / path, text)
    write_file(root / "etc/hostname", f"{hostname}\n")
    write_file(root / "etc/hosts", f"127.0.0.1 localhost {hostname}\n")
    write_file(root / "etc/machine-id", f"{uuid.uuid4().hex}\n")
    write_file(root / "etc/ssh/ssh_host_ed25519_key", (keys / "host").read_bytes(), 0o600)
    for home in ("root", f"home/{user}"):
        write_file(root / home / ".ssh/authorized_keys", (keys / "client.pub").read_bytes())
    _own(root / "home" / user, USER_ID)
    _write_accounts(root / "etc", user)


def _write_accounts(etc: Path, user: str) -> None:
    accounts = [("root", 0, "/root", "/bin/bash"), (user, USER_ID, f"/home/{user}", "/bin/bash")]
    for name, number in (("sshd", 101), ("messagebus", 102), ("nobody", 65534)):
        accounts.append((name, number, "/nonexistent", "/usr/sbin/nologin"))
    groups = [(name, number) for name, number, _, _ in accounts]
    groups += [("tty", 5), ("utmp", 43), ("crontab", 103), ("systemd-journal", 104), ("nogroup", 65534)]
    write_file(etc / "passwd", "".join(f"{name}:x:{n}:{n}::{home}:{shell}\n" for name, n, home, shell in accounts))
    write_file(etc / "shadow", "".join(f"{name}:*:19000::::::\n" for name, *_ in accounts), 0o600)
    lines = [f"{name}:x:{number}:\n" for name, number in groups]
    write_file(etc / "group", "".join([*lines, f"video:x:{VIDEO_GID}:{user}\n"]))


def _build_shared(lab: Path, hardware: Hardware) -> None:
    """Fill /lab, which the node shares with its containers."""
    for package in ("standins", "workloads"):
        for source in (SOURCE / package).glob("*.p[ly]"):
            write_file(lab / package / source.name, source.read_bytes())
    jupyter = (SOURCE / "workloads/jupyter_lab.py").read_text()
    write_file(lab / "workloads/jupyter-lab", f"#!{hardware.python}\n{jupyter}", 0o755)
    for script in (SOURCE / "standins/bin").iterdir():
        write_file(lab / "bin" / script.name, script.read_bytes(), 0o755)
    write_file(lab / "bin/boot", launcher("boot"), 0o755)
    write_file(lab / "bin/node-init", launcher("node_init"), 0o755)
    write_file(lab / "bin/pct", launcher("pct"), 0o755)
    if hardware.nvidia_smi:
        write_file(lab / "bin/nvidia-smi", Path(hardware.nvidia_smi).read_bytes(), 0o755)
        # The real one could load modules into the host's kernel.
        write_file(lab / "usr/local/sbin/nvidia-modprobe", (lab / "bin/refuse").read_bytes(), 0o755)
    else:
        write_file(lab / "bin/nvidia-smi", launcher("nvidia_smi"), 0o755)
        make_folder(lab / "state/ledger", 0o777)
        driver.install(lab, hardware.cards)
    for program in ("nvidia-smi", "dmesg"):
        write_file(lab / "usr/bin" / program, (lab / "bin" / program).read_bytes(), 0o755)
    for folder in ("calls", "faults", "output"):
        make_folder(lab / "state" / folder, 0o777)


def _own(top: Path, owner: int) -> None:
    for path in (top, *top.rglob("*")):
        os.lchown(path, owner, owner)
