"""A process as the node sees it, and the parsers for the /proc files that describe one."""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import mask_command
from .._core.text import decode

Identity = tuple[int, int]  # node PID and start time: a PID alone can be reused
UNKNOWN_MINOR = -1
# A reset holds a process still by moving it into a frozen cgroup below its own. The names begin like this.
SUSPENDED = "gpuops-suspended-"  # it is to be ended
PAUSED = "gpuops-paused-"  # it is to be resumed afterwards
ONE_OFF = "gpuops-once-"  # begins the name of the cgroup of a command that a playbook runs and waits for
DEVICES_VARIABLE = "GPUOPS_DEVICES"  # has the UUIDs of the cards that a job's unit was given

_EXITING = 0x4
_FORKED_WITHOUT_EXEC = 0x40
_GPU_MAPPING = re.compile(rb" /dev/nvidia([0-9]{1,3})(?: \(deleted\))?$", re.MULTILINE)
_SHARED_MEMORY = re.compile(rb" (/dev/shm/[^/\n]+)(?<! \(deleted\))$", re.MULTILINE)
# Only these are kept of an environment, which is full of secrets.
_TELLING_VARIABLE = re.compile(rf"\0(CUDA_VISIBLE_DEVICES|{DEVICES_VARIABLE}|pm_id|PM2_HOME)=([^\0]{{0,999}})".encode())
_FROZEN_BY_A_RESET = re.compile(rf"/({SUSPENDED}|{PAUSED})[0-9a-f]+$")
_CONTAINER_CGROUP = re.compile(r"/lxc/([0-9]{1,9})(?:/ns)?(/.*|)")
_USER_MANAGER = re.compile(r"user@([0-9]{1,10})\.service")


class UnitName(NamedTuple):
    """Names a unit of the container's systemd, or of a user's."""

    name: str
    uid: int | None = None  # set for a unit of that user's own systemd

    def __str__(self) -> str:
        return self.name if self.uid is None else f"{self.name} of user {self.uid}"


class Process(NamedTuple):
    """One process, as it was when it was scanned."""

    pid: int  # on the node
    ppid: int = 0
    start: int = 0  # clock ticks after boot
    vmid: int | None = None
    ct_pid: int = 0  # 0: not in the container's PID namespace
    nested_pid: int = 0  # in a namespace below the container's, as under Docker
    group: int = 0
    ct_group: int = 0
    session: int = 0
    has_terminal: bool = False
    foreground: int = 0  # the process group that has its terminal
    state: str = "S"
    flags: int = 0
    uid: int = 0  # on the node
    cgroup: str = ""  # below the container's own
    title: str = ""
    exe: str = ""  # file name only
    argv: tuple[str, ...] = ()
    is_interpreter: bool = False  # its executable is Python's, under any name
    reads: str = ""  # the pipe on its standard input
    reads_file: bool = False  # its standard input is a file or a pipe, and no device
    writes: frozenset[str] = frozenset()  # the pipes on its standard output and error
    maps_uvm: bool = False
    opaque: bool = False  # its memory map could not be read
    minors: frozenset[int] = frozenset()  # GPUs whose memory it holds
    listed_mib: Mapping[int, int | None] = MappingProxyType({})  # by minor, where the driver lists it
    handled_signals: int = 0  # a mask of those that it catches, or blocks in order to wait for them
    ignored_signals: int = 0
    waits_for_child: bool = False  # its only thread does nothing but that
    tracer: int = 0  # the PID of a debugger or strace, without which it cannot run
    frozen_as: str = ""  # SUSPENDED or PAUSED
    shared_memory: frozenset[str] = frozenset()  # the files in /dev/shm that it maps
    environment: Mapping[str, str] = MappingProxyType({})  # the few variables that say who started it, and for what

    def handles(self, signal_name: str) -> bool:
        """Whether it runs code of its own on this signal, such as "TERM"."""
        return bool(self.handled_signals & _bit(signal_name))

    def ignores(self, signal_name: str) -> bool:
        """Whether this signal has no effect on it."""
        return bool(self.ignored_signals & _bit(signal_name))

    @property
    def identity(self) -> Identity:
        """What tells it from a later process with the same PID."""
        return self.pid, self.start

    @property
    def command(self) -> str:
        """Its command line, unmasked."""
        return " ".join(self.argv) or f"[{self.title}]"

    @property
    def exiting(self) -> bool:
        """Whether it has begun to exit."""
        return bool(self.flags & _EXITING)

    @property
    def may_hold_unseen(self) -> bool:
        """Whether it may hold memory although no mapping of a GPU shows."""
        return self.maps_uvm or self.opaque or self.exiting

    @property
    def forked_without_exec(self) -> bool:
        """Whether it is a copy of its parent, as a loader's worker or a subshell is."""
        return bool(self.flags & _FORKED_WITHOUT_EXEC)

    @property
    def unit(self) -> UnitName | None:
        """The service it runs in. A scope is no service, and what lies below one is not this systemd's."""
        uid = None
        for part in self.cgroup.split("/"):
            manager = _USER_MANAGER.fullmatch(part)
            if manager and uid is None:
                uid = int(manager[1])
            elif part and not part.endswith(".slice"):
                return UnitName(part, uid) if part.endswith(".service") else None
        return None


class Stat(NamedTuple):
    """What /proc/PID/stat says."""

    title: str
    state: str
    ppid: int
    group: int
    session: int
    has_terminal: bool
    flags: int
    threads: int
    start: int
    foreground: int

    @property
    def dead(self) -> bool:
        """Whether it has ended. A zombie with threads has not."""
        return self.state in ("Z", "X") and self.threads <= 1


class Status(NamedTuple):
    """What /proc/PID/status says."""

    uid: int
    pids: tuple[int, ...]  # the node's first, then one per namespace inwards
    groups: tuple[int, ...]
    handled_signals: int
    ignored_signals: int
    tracer: int


def _bit(signal_name: str) -> int:
    return 1 << (signal.Signals[f"SIG{signal_name}"] - 1)


def parse_stat(data: bytes) -> Stat:
    """Parses /proc/PID/stat."""
    head, _bracket, tail = data.rpartition(b") ")  # the title may hold anything
    words = tail.split()
    try:
        ppid, group, session, terminal, foreground, flags = map(int, words[1:7])
        threads, start = int(words[17]), int(words[19])
    except (IndexError, ValueError):
        raise GpuOpsError("proc_unreadable", f"cannot read the stat line {data[:80]!r}") from None
    title = decode(head.partition(b"(")[2])
    return Stat(title, decode(words[0]), ppid, group, session, terminal != 0, flags, threads, start, foreground)


def parse_status(data: bytes) -> Status:
    """Parses /proc/PID/status."""

    def numbers(key: bytes, base: int = 10) -> tuple[int, ...]:
        first, *others = data.partition(b"\n" + key + b":")[2].partition(b"\n")[0].split() or [b""]
        try:
            return tuple(int(word, base) for word in (first, *others))
        except ValueError:
            raise GpuOpsError("proc_unreadable", f"a process's status has no readable {decode(key)} line") from None

    caught, blocked, ignored = (numbers(key, 16)[0] for key in (b"SigCgt", b"SigBlk", b"SigIgn"))
    return Status(
        numbers(b"Uid")[0], numbers(b"NSpid"), numbers(b"NSpgid"), caught | blocked, ignored, numbers(b"TracerPid")[0]
    )


def parse_environment(data: bytes) -> dict[str, str]:
    """Picks from /proc/PID/environ the few variables that are used."""
    return {decode(name): decode(value) for name, value in _TELLING_VARIABLE.findall(b"\0" + data)}


def parse_argv(data: bytes) -> tuple[str, ...]:
    """Parses /proc/PID/cmdline."""
    return tuple(decode(data).rstrip("\0 ").split("\0")) if data.strip(b"\0 ") else ()


def parse_cgroup(data: bytes) -> tuple[int | None, str]:
    """The container a process belongs to, if any, and its cgroup in there."""
    for line in decode(data).split("\n"):
        found = _CONTAINER_CGROUP.fullmatch(line[3:]) if line.startswith("0::") else None
        if found:
            return int(found[1]), found[2]
    return None, ""


def split_frozen(cgroup: str) -> tuple[str, str]:
    """Splits a cgroup into the one that the process belongs in, and how a reset has frozen it, if at all."""
    found = _FROZEN_BY_A_RESET.search(cgroup)
    return (cgroup[: found.start()], found[1]) if found else (cgroup, "")


def mapped_shared_memory(maps: bytes) -> frozenset[str]:
    """Finds the files in /dev/shm in a memory map."""
    return frozenset(map(decode, _SHARED_MEMORY.findall(maps))) if b" /dev/shm/" in maps else frozenset()


def mapped_minors(maps: bytes) -> frozenset[int]:
    """Finds the GPUs in a memory map. Monitors open a GPU's device file too, but only a holder of memory maps it."""
    return frozenset(map(int, _GPU_MAPPING.findall(maps))) if b"/dev/nvidia" in maps else frozenset()


def engine_id(text: str) -> str | None:
    """Finds a Docker or Podman container's id in its cgroup and its monitor's command. A pod's id comes before it."""
    found = re.search(r"(?:libpod-| -c )([0-9a-f]{64})", text) or re.search(r"([0-9a-f]{64})", text)
    return found[1] if found else None


def describe(process: Process) -> str:
    """Names a process in a message, by the PID that someone logged in where it runs would see."""
    command = mask_command(process.argv or [process.command])
    if len(command) > 80:  # whole words only: half of a secret would no longer be recognised
        command = f"{command[:80].rpartition(' ')[0] or process.exe} ..."
    return f"PID {process.ct_pid if process.vmid else process.pid} ({command})"
