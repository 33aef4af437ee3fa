"""Reads the GPU errors (Xid) and out-of-memory kills in the node's kernel log."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_RECORD = re.compile(r"^([0-9]+),[0-9]+,([0-9]+),[^;\n]*;(.*)", re.MULTILINE)
_XID = re.compile(r"NVRM: Xid \((?:PCI:)?([0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2})[^)]*\): ([0-9]+)")
_OOM_VICTIM = re.compile(r"oom-kill:constraint=(\w+),.*task_memcg=(.*),task=(.*),pid=([0-9]+),uid=[0-9]+")
_CONTAINER_CGROUP = re.compile(r"/lxc/([0-9]+)(?:/|$)")
_LONGEST_RECORD = 8192
_PROGRAM_XIDS = (13, 31, 43)  # a bad instruction, a bad address, and a channel that was stopped
_AFTERMATH_XIDS = (45, 154)  # the clean-up of each channel, and the recovery that the driver now asks for


class Xid(NamedTuple):
    """An error that the NVIDIA driver logged for a GPU."""

    time: float  # seconds since 1970
    slot: str  # the GPU's PCI address without its function, such as 0000:18:00
    number: int
    text: str

    @property
    def blames_program(self) -> bool:
        """Whether the usual cause is a bug in the program, not the GPU or its driver."""
        return self.number in _PROGRAM_XIDS

    @property
    def is_aftermath(self) -> bool:
        """Whether it only follows another error or a kill, and so names no cause."""
        return self.number in _AFTERMATH_XIDS

    def is_about(self, bus: str) -> bool:
        """Whether it concerns the GPU at that PCI address, such as 0000:18:00.0."""
        return bus.startswith(f"{self.slot}.")


class OomKill(NamedTuple):
    """A process that the kernel killed for lack of memory."""

    time: float  # seconds since 1970
    vmid: int | None  # None for a process of the node itself
    cgroup: str  # such as /lxc/200/ns/system.slice/train.service
    title: str
    node_pid: int
    at_limit: bool  # a container or unit reached its limit; otherwise the whole node ran out
    text: str


class KernelLog(NamedTuple):
    """What the kernel still remembers of this boot, oldest first."""

    xids: list[Xid]
    oom_kills: list[OomKill]
    unreadable: str | None = None  # why the lists say nothing


def read_kernel_log(since: float, path: str = "/dev/kmsg") -> KernelLog:
    """Returns the events from `since` (seconds since 1970) on. It never waits, and takes nothing from other readers.

    The kernel stamps its log with a clock that NTP does not correct, so times drift as the uptime grows.
    """
    try:
        text = b"".join(_records(path)).decode(errors="replace")
    except OSError as error:
        return KernelLog([], [], f"{path}: {error.strerror}")
    booted = time.time() - time.monotonic()
    # Priorities from 8 up mark lines that a program wrote, not the kernel.
    lines = [(booted + int(stamp) / 1e6, line) for priority, stamp, line in _RECORD.findall(text) if int(priority) < 8]
    return _events((when, line) for when, line in lines if when >= since)


def _records(path: str) -> Iterator[bytes]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while True:
            try:
                record = os.read(descriptor, _LONGEST_RECORD)
            except BrokenPipeError:  # overwritten while we read; the next read gives the oldest that is left
                continue
            except BlockingIOError:
                return
            if not record:
                return
            yield record
    finally:
        os.close(descriptor)


def _events(lines: Iterable[tuple[float, str]]) -> KernelLog:
    log = KernelLog([], [])
    for when, line in lines:
        if xid := _XID.match(line):
            log.xids.append(Xid(when, xid[1].lower(), int(xid[2]), line))
        elif victim := _OOM_VICTIM.match(line):
            constraint, cgroup, title, pid = victim.groups()
            container = _CONTAINER_CGROUP.match(cgroup)
            vmid = int(container[1]) if container else None
            log.oom_kills.append(OomKill(when, vmid, cgroup, title, int(pid), constraint == "CONSTRAINT_MEMCG", line))
    return log
