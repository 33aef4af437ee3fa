"""Turn a freshly forked process into a node's init: namespaces, mounts and a new root."""

from __future__ import annotations

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import stat
import struct
from pathlib import Path
from typing import NoReturn, TypedDict

from .. import tools
from ..common import make_folder, make_link, write_file
from . import driver
from .rootfs import PATH

NEW_PID = 0x20000000
NEW_OTHERS = 0x00020000 | 0x02000000 | 0x04000000 | 0x08000000 | 0x40000000  # mount, cgroup, UTS, IPC, network
READ_ONLY, REMOUNT, BIND, RECURSIVE, PRIVATE = 1, 32, 4096, 16384, 1 << 18
DETACH = 2
PR_SET_PDEATHSIG = 1
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
DEVICES = {"null": (1, 3), "zero": (1, 5), "full": (1, 7), "random": (1, 8), "urandom": (1, 9), "tty": (5, 0)}
# What would make a container's systemd start the host's services, or configure the kernel they share.
HIDDEN = ("lib/systemd/system/*.wants", "lib/systemd/user/*.wants", "lib/systemd/*-generators")
LAYERS = "/var/lib/lab"
NODE_PROGRAMS = {
    "sbin/pct": "pct",
    "sbin/pvesm": "pvesm",
    "bin/systemctl": "systemctl",
    "bin/nvidia-container-cli": "refuse",
}

libc = ctypes.CDLL(None, use_errno=True)


class Boot(TypedDict):
    """What the keeper needs to know to start a node."""

    name: str
    devices: dict[str, int]
    real_gpu: bool
    binds: list[str]


def fork_into_pid_namespace() -> int:
    """Fork a child that is PID 1 of a new namespace, and leave later children where they were."""
    own = os.open("/proc/self/ns/pid", os.O_RDONLY)
    _check(libc.unshare(NEW_PID), "unshare")
    pid = os.fork()
    if pid:
        _check(libc.setns(own, NEW_PID), "setns")
    os.close(own)
    return pid


def become_node(boot: Boot, root: Path, cgroup: Path, listener: int, ready: int) -> NoReturn:
    """Enter new namespaces, mount the node's root, and replace this process with its init."""
    libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.umask(0o022)
    (cgroup / "cgroup.procs").write_text("0")
    _check(libc.unshare(NEW_OTHERS), "unshare")
    _mount("none", Path("/"), flags=RECURSIVE | PRIVATE)
    socket.sethostname(boot["name"])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))

    _mount(root, root, flags=BIND)
    _mount("none", root, flags=BIND | REMOUNT)  # drops a noexec inherited from the temporary folder
    _mount_usr(root, keep_local=boot["real_gpu"])
    _mount_kernel(root, boot["real_gpu"])
    _mount_dev(root / "dev", boot["devices"])
    for number, path in enumerate(boot["binds"]):
        _bind_read_only(Path(path), root / path.lstrip("/"))
        # Containers bind this copy: an unprivileged one cannot enter the node's /root.
        _bind_read_only(Path(path), root / f"{LAYERS[1:]}/binds/{number}")
    _bind_read_only((root / "usr/bin/python3").resolve(), root / "lab/bin/standin")
    fuse = os.open("/dev/fuse", os.O_RDWR)
    write_file(root / "lab/hang", "")
    _mount("hang", root / "lab/hang", "fuse", data=f"fd={fuse},rootmode=100000,user_id=0,group_id=0,allow_other")

    os.chdir(root)
    _check(libc.pivot_root(b".", b"."), "pivot_root")
    _check(libc.umount2(b".", DETACH), "umount")
    os.chdir("/")
    for descriptor in (listener, fuse, ready):
        os.set_inheritable(descriptor, True)
    os.execve("/lab/bin/node-init", ["node-init", str(listener), str(fuse), str(ready)], {"PATH": PATH})


def usr_overlay(layers: str, scratch: str, of_container: bool) -> str:
    """The options of a /usr mount whose changes go to `scratch`."""
    lower = ":".join(f"{layers}/{name}" for name in ("programs", "hidden", *_sources(of_container)))
    return f"lowerdir={lower},upperdir={scratch}/upper,workdir={scratch}/work"


def make_devices(dev: Path, numbers: dict[str, int]) -> None:
    """Make the device files that are missing, and open them all to everybody."""
    for name, number in numbers.items():
        if not (dev / name).is_char_device():
            (dev / name).unlink(missing_ok=True)
            os.mknod(dev / name, stat.S_IFCHR, number)
        os.chown(dev / name, 0, 0)
        (dev / name).chmod(0o666)


def _sources(of_container: bool = True) -> dict[str, Path]:
    """The folders that /usr is made of, by name, the uppermost first."""
    layers = [*(tools.container_layers() if of_container else ()), *tools.layers()]
    return {**{layer.folder.name: layer.folder / "usr" for layer in layers}, "host": Path("/usr")}


def _mount_usr(root: Path, keep_local: bool) -> None:
    layers = root / LAYERS[1:]
    _mount("tmpfs", layers, "tmpfs", data="mode=755")
    for name, source in _sources().items():
        _mount(source, layers / name, flags=BIND)
    hidden = {
        path.relative_to(layers / layer)
        for layer in _sources()
        for pattern in (*HIDDEN, *([] if keep_local else ["local", f"{driver.LIBRARIES}/libcuda.so*"]))
        for path in (layers / layer).glob(pattern)
    }
    shutil.copytree(root / "lab/usr", layers / "programs", symlinks=True)
    make_folder(layers / "hidden")
    for path in hidden:
        make_folder(layers / "hidden" / path.parent)
        os.mknod(layers / "hidden" / path, stat.S_IFCHR, 0)  # overlayfs reads this as "deleted"
    for folder in ("programs/local/bin", "programs/local/sbin", "work"):
        make_folder(layers / folder)
    for place, program in NODE_PROGRAMS.items():
        write_file(layers / "upper" / place, (root / "lab/bin" / program).read_bytes(), 0o755)
    _mount("overlay", root / "usr", "overlay", data=usr_overlay(str(layers), str(layers), of_container=False))
    for name in _sources():
        _mount("none", layers / name, flags=BIND | REMOUNT | READ_ONLY)


def _mount_kernel(root: Path, real_gpu: bool) -> None:
    _mount("proc", root / "proc", "proc")
    _mount("proc", root / "lab/nodeproc", "proc")
    _mount("none", root / "lab/nodeproc", flags=BIND | REMOUNT | READ_ONLY)
    # An unprivileged container may mount proc or sysfs only while a writable one is in full view.
    _mount("proc", root / f"{LAYERS[1:]}/proc", "proc")
    _mount("sysfs", root / f"{LAYERS[1:]}/sys", "sysfs")
    _mount("sysfs", root / "sys", "sysfs")
    _mount("tmpfs", root / "sys/class/net", "tmpfs", data="mode=755")
    for bridge in ("vmbr0", "vmbr1"):  # Proxmox tells by this file whether a bridge exists
        write_file(root / "sys/class/net" / bridge / "mtu", "1500\n")
    _mount("cgroup2", root / "sys/fs/cgroup", "cgroup2")
    if not real_gpu:
        for target, name in driver.MOUNTS.items():
            _mount(root / "lab" / driver.LOADED / name, root / target[1:], flags=BIND)


def _mount_dev(dev: Path, gpu_devices: dict[str, int]) -> None:
    _mount("tmpfs", dev, "tmpfs", data="mode=755")
    make_devices(dev, {name: os.makedev(*pair) for name, pair in DEVICES.items()})
    make_devices(dev, gpu_devices)
    _mount("devpts", dev / "pts", "devpts", data="newinstance,ptmxmode=0666,mode=0620,gid=5")
    _mount("tmpfs", dev / "shm", "tmpfs")
    make_link(dev / "ptmx", "pts/ptmx")
    make_link(dev / "fd", "/proc/self/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        make_link(dev / name, f"/proc/self/fd/{number}")


def _bind_read_only(source: Path, target: Path) -> None:
    if not source.is_dir() and not target.exists():
        write_file(target, "")
    _mount(source, target, flags=BIND)
    _mount("none", target, flags=BIND | REMOUNT | READ_ONLY)


def _mount(source: str | Path, target: Path, kind: str = "", flags: int = 0, data: str = "") -> None:
    if not os.path.lexists(target):
        make_folder(target)
    result = libc.mount(os.fsencode(source), bytes(target), kind.encode(), ctypes.c_ulong(flags), data.encode())
    _check(result, f"mount {source} on {target}")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
