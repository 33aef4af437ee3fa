"""Reads processes from the node's /proc."""

from __future__ import annotations

import itertools
import os
import re
import select
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from .._core.failure import GpuOpsError
from .._core.text import decode
from .._core.threads import Task
from .files import list_folder, read_file, read_link
from .process import (
    Process,
    Stat,
    mapped_minors,
    mapped_shared_memory,
    parse_argv,
    parse_cgroup,
    parse_environment,
    parse_stat,
    parse_status,
    split_frozen,
)

_STALL_SECONDS = 2.0
_MOST_STALLS = 16
_MOST_PIDFDS = 64
_MOST_COMMAND_BYTES = 128 * 1024
_SYMBOL_BYTES = 256 * 1024
_KERNEL_THREAD = 0x200000
_EMPTY: frozenset[Any] = frozenset()  # shared, since thousands of processes would each have three, of 216 bytes


def ticks_now() -> int:
    """The time, as the start of a process is given: in clock ticks after boot."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK"))


def age_seconds(process: Process) -> int:
    """How long ago a process started."""
    return max(0, ticks_now() - process.start) // os.sysconf("SC_CLK_TCK")


class ProcFs:
    """The node's /proc."""

    def __init__(self, root: str = "/proc") -> None:
        self._root = root
        self._stalled: set[int] = set()
        self._interpreters: dict[tuple[int, int], bool] = {}
        self._inits: dict[int | None, int] = {}  # the node's PID of each scanned container's PID 1, by VMID

    def pids(self) -> list[int]:
        """Lists every process of the node."""
        return [int(name) for name in os.listdir(self._root) if name.isdigit()]

    def stat(self, pid: int) -> Stat | None:
        """Reads a process's stat line. None unless it lives."""
        data = read_file(f"{self._root}/{pid}/stat")
        stat = parse_stat(data) if data else None
        return None if stat is None or stat.dead else stat

    def scan(self, pids: Iterable[int]) -> list[Process]:
        """Reads these processes, in a disposable thread: the memory map of one stuck in the kernel blocks."""
        pending = iter(pids)
        found: list[Process] = []
        while (stalled := self._scan_until_stalled(pending, found)) is not None:
            if stalled in self._stalled or len(self._stalled) > _MOST_STALLS:
                raise GpuOpsError("proc_unreadable", f"/proc does not answer for node PID {stalled}")
            self._stalled.add(stalled)
            pending = itertools.chain([stalled], pending)
        return found

    def _scan_until_stalled(self, pids: Iterator[int], found: list[Process]) -> int | None:
        begun: list[int] = []
        reading = threading.Event()
        abandoned = threading.Event()

        def work() -> None:
            for pid in pids:
                begun.append(pid)
                reading.set()
                process = self._read(pid)
                if abandoned.is_set():
                    return
                if process:
                    found.append(process)
                reading.clear()

        worker = Task(work)
        seen = -1
        while worker.is_alive() and (len(begun) > seen or not reading.is_set()):
            seen = len(begun)
            worker.join(_STALL_SECONDS)
        if worker.is_alive():
            abandoned.set()
            return begun[-1]
        worker.result()
        return None

    def _read(self, pid: int) -> Process | None:
        stat = self.stat(pid)
        if stat is None or stat.flags & _KERNEL_THREAD:
            return None
        folder = self._live_task(pid) if stat.state == "Z" else f"{self._root}/{pid}"
        status_data = read_file(f"{self._root}/{pid}/status")
        if not status_data:
            return None
        status = parse_status(status_data)
        vmid, cgroup = parse_cgroup(read_file(f"{folder}/cgroup"))
        cgroup, frozen_as = split_frozen(cgroup)
        maps, cmdline, environ, channel, opaque = b"", b"", b"", b"", pid in self._stalled
        if not opaque:
            try:
                maps = read_file(f"{folder}/maps")
                cmdline = read_file(f"{folder}/cmdline", _MOST_COMMAND_BYTES)
                if vmid:
                    environ = read_file(f"{folder}/environ", _MOST_COMMAND_BYTES)
                    channel = read_file(f"{folder}/wchan")
            except PermissionError:
                opaque = True
        exe = os.path.basename(read_link(f"{folder}/exe"))
        source, *sinks = (read_link(f"{folder}/fd/{fd}") for fd in range(3))
        again = self.stat(pid)
        if again is None or again.start != stat.start:  # it exited meanwhile, so the pieces may not belong together
            return None
        if vmid and status.pids[1:] == (1,):
            self._inits[vmid] = pid
        return Process(
            pid=pid,
            ppid=stat.ppid,
            start=stat.start,
            vmid=vmid,
            # The container's level is the second. Under Docker there are more.
            ct_pid=status.pids[1] if len(status.pids) > 1 else 0,
            nested_pid=status.pids[-1] if len(status.pids) > 2 else 0,
            group=stat.group,
            ct_group=status.groups[1] if len(status.groups) > 1 else 0,
            session=stat.session,
            has_terminal=stat.has_terminal,
            foreground=stat.foreground,
            state=stat.state,
            flags=again.flags,
            uid=status.uid,
            cgroup=cgroup,
            title=stat.title,
            exe=exe,
            argv=parse_argv(cmdline),
            is_interpreter=bool(maps) and self._is_interpreter(f"{folder}/exe"),
            reads=source if source.startswith("pipe:") else "",
            reads_file=source.startswith(("pipe:", "/")) and not source.startswith("/dev/"),
            writes=frozenset(sink for sink in sinks if sink.startswith("pipe:")) or _EMPTY,
            maps_uvm=b" /dev/nvidia-uvm" in maps,
            opaque=opaque,
            minors=mapped_minors(maps) or _EMPTY,
            handled_signals=status.handled_signals,
            ignored_signals=status.ignored_signals,
            waits_for_child=stat.threads == 1 and channel == b"do_wait",
            tracer=status.tracer,
            frozen_as=frozen_as,
            shared_memory=mapped_shared_memory(maps) or _EMPTY,
            environment=parse_environment(environ),
        )

    def _is_interpreter(self, exe: str) -> bool:
        """Searches for Python's entry point among the symbols at the head of the file. Most embedders lack it."""
        try:
            stat = os.stat(exe)
            key = stat.st_dev, stat.st_ino
            if key not in self._interpreters:
                self._interpreters[key] = b"\0Py_BytesMain\0" in read_file(exe, _SYMBOL_BYTES)
        except OSError:
            return False
        return self._interpreters[key]

    def _tasks(self, pid: int) -> Iterator[tuple[str, str]]:
        """The folder and state of each thread that still runs."""
        for task in list_folder(f"{self._root}/{pid}/task"):
            folder = f"{self._root}/{pid}/task/{task}"
            data = read_file(f"{folder}/stat")
            state = parse_stat(data).state if data else "X"
            if state not in ("Z", "X"):
                yield folder, state

    def _live_task(self, pid: int) -> str:
        """Once the main thread has exited, only the other threads show what the process holds."""
        return next((folder for folder, _state in self._tasks(pid)), f"{self._root}/{pid}")

    def waiting_on(self, process: Process) -> tuple[str, str]:
        """Reads a process's state and wait channel, those of a thread in state D if there is one."""
        tasks = list(self._tasks(process.pid))
        if not tasks:
            return process.state, ""
        folder, state = next((task for task in tasks if task[1] == "D"), tasks[0])
        channel = decode(read_file(f"{folder}/wchan")).strip()
        return state, "" if channel == "0" else channel

    def is_running(self, process: Process) -> bool:
        """Whether this very process has not ended."""
        stat = self.stat(process.pid)
        return stat is not None and stat.start == process.start

    def has_pending_signal(self, process: Process) -> bool:
        """Whether a signal other than CHLD waits for a process, as it does while that process is frozen."""
        found = re.search(rb"\nShdPnd:\s*(\w+)", read_file(f"{self._root}/{process.pid}/status"))
        return bool(found and int(found[1], 16) & ~(1 << signal.SIGCHLD - 1))

    def cgroup_below_container(self, process: Process) -> str | None:
        """Reads the path of the cgroup that a process belongs in, below its container's. None if it has ended."""
        start = f"0::/lxc/{process.vmid}"
        lines = decode(read_file(f"{self._root}/{process.pid}/cgroup")).split("\n")
        paths = [line.removeprefix(start) for line in lines if f"{line}/".startswith(f"{start}/")]
        return split_frozen(paths[0])[0] if paths and self.is_running(process) else None

    def working_folder(self, process: Process) -> str:
        """Reads a process's working folder, as a path in its container."""
        return read_link(f"{self._root}/{process.pid}/cwd")

    def open_files(self, process: Process) -> dict[int, str]:
        """Reads what each of a process's file descriptors leads to, such as "pipe:[71]"."""
        folder = f"{self._root}/{process.pid}/fd"
        return {int(number): read_link(f"{folder}/{number}") for number in list_folder(folder)}

    def container_uid(self, process: Process) -> int:
        """Reads a process's user ID as its container sees it.

        Only the map of the container's PID 1 tells. Any user can make a namespace in which its own map says root.
        """
        init = self._inits.get(process.vmid)
        for line in read_file(f"{self._root}/{init}/uid_map").splitlines() if init else ():
            inside, outside, count = map(int, line.split())
            if outside <= process.uid < outside + count:
                return inside + process.uid - outside
        return process.uid

    def await_any_exit(self, processes: Iterable[Process], seconds: float) -> None:
        """Waits until one of these processes ends, but no longer than that."""
        poller = select.poll()
        if not hasattr(os, "pidfd_open"):  # a Python built against old kernel headers, such as conda's
            poller.poll(max(0.0, min(seconds, 0.05)) * 1000)
            return
        with ExitStack() as opened:
            for process in list(processes)[:_MOST_PIDFDS]:
                try:
                    pidfd = os.pidfd_open(process.pid)
                except OSError:
                    return
                opened.callback(os.close, pidfd)
                poller.register(pidfd, select.POLLIN)
            poller.poll(max(0.0, seconds) * 1000)
