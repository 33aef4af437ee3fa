"""`pct push`, which exits 0 whatever happens once its worker has started."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import sys
import time
from typing import Any

from . import pve
from .ctconfig import Config


def push(vmid: str, source: str, dest: str, options: dict[str, str], faults: dict[str, Any]) -> int:
    """Copy a file into a container in a forked worker, holding the config's lock."""
    pve.lock(vmid)
    if not pve.running(vmid):
        raise pve.Die("can only push files to a running CT")
    worker = os.fork()
    if worker == 0:
        try:
            os.setsid()
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, _interrupted)
            _work(vmid, source, dest, options, faults)
        except pve.Die as error:
            print(error, file=sys.stderr, flush=True)
        finally:
            os._exit(0)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: os.kill(worker, received))
    os.waitpid(worker, 0)
    return 0


def _interrupted(*_: object) -> None:
    raise pve.Die("received interrupt")


def _work(vmid: str, source: str, dest: str, options: dict[str, str], faults: dict[str, Any]) -> None:
    pve.check_taint()
    try:
        reading = os.open(source, os.O_RDONLY)
    except OSError:
        raise pve.Die(f"failed to open {source} for reading") from None
    _enter(vmid)
    user = _number(options.get("user"), "/etc/passwd", "uid")
    group = _number(options.get("group"), "/etc/group", "gid")
    mode = _mode(options["perms"]) if "perms" in options else None
    try:
        writing = os.open(dest, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
    except OSError as error:
        raise pve.Die(f"failed to create file: {dest}: {error.strerror}") from None
    if mode is not None:
        os.fchmod(writing, mode)
    if (user, group) != (-1, -1):
        try:
            os.fchown(writing, user, group)
        except OSError as error:
            raise pve.Die(f"failed to change file owner: {error.strerror}") from None
    # The real one never looks at the result of the copy: a full disk leaves a short file.
    with contextlib.suppress(OSError):
        room = faults.get("push_truncate", sys.maxsize)
        room -= os.write(writing, os.read(reading, min(room, 1)))
        time.sleep(faults.get("push_seconds", 0))
        while chunk := os.read(reading, min(room, 1 << 20)):
            room -= os.write(writing, chunk)


def _enter(vmid: str) -> None:
    """Join the container's mounts, as its root."""
    kinds = ["mnt", "user"] if Config(vmid).live.keys.get("unprivileged") == "1" else ["mnt"]
    init = pve.init_pid(vmid)
    libc = ctypes.CDLL(None, use_errno=True)
    for descriptor in [os.open(f"/proc/{init}/ns/{kind}", os.O_RDONLY) for kind in kinds]:
        if libc.setns(descriptor, 0):
            raise pve.Die(f"failed to enter the container: {os.strerror(ctypes.get_errno())}")
    os.setgid(0)
    os.setuid(0)


def _number(name: str | None, database: str, kind: str) -> int:
    if name is None or name.isdigit():
        return int(name or -1)
    with open(database) as lines:
        for line in lines:
            if line.startswith(f"{name}:"):
                return int(line.split(":")[2])
    raise pve.Die(f"failed to get {kind} for: {name}")


def _mode(text: str) -> int:
    if not re.fullmatch("[0-7]+|0x[0-9a-fA-F]+", text):
        raise pve.Die(f"invalid mode: '{text}'")
    return int(text, 16 if "x" in text else 8)
