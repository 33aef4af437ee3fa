"""What the parts of the `pct` stand-in share: LXC, locks and Perl's way of failing."""

from __future__ import annotations

import fcntl
import os
import sys
import time

PATH = "/sbin:/bin:/usr/sbin:/usr/bin"
LOCK_WAIT = 10


class Die(Exception):
    """Ends `pct` with a message and an exit status, as Perl's `die` does."""

    def __init__(self, message: str, status: int = 255) -> None:
        super().__init__(message)
        self.status = status


def vmids() -> list[str]:
    """The containers of this node, in order."""
    return sorted((name[:-5] for name in os.listdir("/etc/pve/lxc") if name.endswith(".conf")), key=int)


def lxc(program: str, *arguments: str) -> int:
    """Run one of LXC's programs, and return the status that `pct` would exit with."""
    return 255 if os.spawnve(os.P_WAIT, f"/usr/bin/{program}", [program, *arguments], {"PATH": PATH}) else 0


def running(vmid: str) -> bool:
    """Whether LXC's command socket for the container is open, which is how Proxmox tells."""
    with open("/proc/net/unix", "rb") as sockets:
        return f"@/var/lib/lxc/{vmid}/command".encode() in sockets.read()


def init_pid(vmid: str) -> int:
    """The node's PID of the container's init."""
    with os.popen(f"/usr/bin/lxc-info -n {vmid} -p -H") as answer:
        return int(answer.read())


def lock(vmid: str) -> None:
    """Take the lock that push, start and stop share, until this process and its forks end."""
    path = f"/run/lock/lxc/pve-config-{vmid}.lock"
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    if _try_lock(descriptor):
        return
    print("trying to acquire lock...", file=sys.stderr, flush=True)
    deadline = time.monotonic() + LOCK_WAIT
    while not _try_lock(descriptor):
        if time.monotonic() > deadline:
            raise Die(f"can't lock file '{path}' - got timeout", 4)
        time.sleep(0.01)
    print(" OK", file=sys.stderr, flush=True)


def check_taint() -> None:
    """Perl's taint mode refuses to start a program while one of these is set."""
    for name in ("IFS", "CDPATH", "ENV", "BASH_ENV"):
        if name in os.environ:
            raise Die(
                f"Insecure $ENV{{{name}}} while running with -T switch at /usr/share/perl5/PVE/CLI/pct.pm line 1."
            )


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
