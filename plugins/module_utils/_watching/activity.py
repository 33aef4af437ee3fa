"""Checks what a silent job is doing: whether it is paused, whether it computes, and which files it changes.

These checks can show that a job works. They can never show that it hangs.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._jobs.changed_files import changed_files, escape_glob
from .._jobs.outputs import open_for_writing
from .._linux.files import list_folder, read_file
from .._linux.process import Process, describe
from .._linux.script import program
from .._linux.tree import Tree
from .._linux.units import job_unit
from .job import WatchedJob

_SAMPLE_SECONDS = 4
# A thread that trains waits often, and works between two waits. A polling thread wakes up only to sleep again.
# A thread that waits for a spinning kernel never sleeps, and takes no new memory.
_LEAST_WAITS_PER_SECOND = 2
_LEAST_CPU_SHARE = 0.005
_LEAST_CPU_SECONDS_PER_WAIT = 0.0005
_LEAST_WRITES = 2
# A tracker's thread keeps running during a hang, but it is never this busy.
_BUSY_SHARE = 0.5
_LEAST_BUSY_SECONDS_PER_WAIT = 0.0001
_LEAST_PAGE_FAULTS_PER_SECOND = 250
_LEAST_MEMORY_UTILIZATION = 2  # per cent. A kernel that only spins reads 0
_FILES_SUGGESTED = 3
_OPEN_FILES_SEARCHED = 20


class Usage(NamedTuple):
    """The kernel's counters for one thread."""

    cpu_seconds: float = 0
    queued_seconds: float = 0  # it was ready to run, and other threads had the CPUs
    waits: float = 0
    writes: float = 0
    page_faults: float = 0


def _read_usage(thread_folder: str) -> Usage:
    """Reads a thread's counters. They are 0 once the thread has exited."""

    def number(file: str, name: bytes) -> int:
        found = re.search(rb"(?m)^%b:\s*([0-9]+)" % name, read_file(f"{thread_folder}/{file}"))
        return int(found[1]) if found else 0

    stat = read_file(f"{thread_folder}/stat").rpartition(b") ")[2].split()
    if not stat:
        return Usage()
    # schedstat counts nanoseconds, but a kernel may be built without it.
    running, queued = (int(word) / 1e9 for word in read_file(f"{thread_folder}/schedstat").split()[:2] or (0, 0))
    cpu_seconds = running or (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")
    return Usage(
        cpu_seconds, queued, number("status", b"voluntary_ctxt_switches"), number("io", b"syscw"), int(stat[7])
    )


def _sample(processes: Iterable[Process]) -> list[tuple[Process, int, Usage]]:
    """Measures what each thread of these processes does in a few seconds."""
    threads = [(process, tid) for process in processes for tid in list_folder(f"/proc/{process.pid}/task")]
    folders = [f"/proc/{process.pid}/task/{tid}" for process, tid in threads]
    before = list(map(_read_usage, folders))
    time.sleep(_SAMPLE_SECONDS)
    used = (Usage(*(new - old for old, new in zip(*pair))) for pair in zip(before, map(_read_usage, folders)))
    return [(process, int(tid), usage) for (process, tid), usage in zip(threads, used)]


def sign_of_work(used: Usage, seconds: float, is_main: bool) -> str | None:
    """Describes what a thread did in that time, if it did more than wait or poll.

    The main thread of a worker needs only a little work. Any other thread must also be busy.
    """
    is_busy = used.cpu_seconds + used.queued_seconds >= _BUSY_SHARE * seconds
    if not (is_busy or is_main):
        return None
    per_wait = _LEAST_BUSY_SECONDS_PER_WAIT if is_busy else _LEAST_CPU_SECONDS_PER_WAIT
    works = used.cpu_seconds >= max(_LEAST_CPU_SHARE * seconds, per_wait * used.waits)
    cpu = f"used {used.cpu_seconds / seconds:.0%} of a CPU"
    if works and used.waits >= _LEAST_WAITS_PER_SECOND * seconds:
        return f"{cpu} in {used.waits} bursts"
    if is_busy and used.page_faults >= _LEAST_PAGE_FAULTS_PER_SECOND * seconds:
        return f"{cpu} and kept taking new memory"
    return f"wrote {used.writes} times, but not to its log" if is_main and used.writes >= _LEAST_WRITES else None


def why_computing(job: WatchedJob, memory_utilization: Sequence[int]) -> str | None:
    """Samples the workers and their children for a few seconds, and says what shows that they compute."""
    workers, tree = job.workers(), Tree(job.processes)
    family = {each.pid: each for worker in workers for each in (worker, *tree.descendants(worker))}
    main_threads, uses_cpu = {worker.pid for worker in workers}, False
    for process, tid, used in _sample(family.values()):
        if job.is_printing:  # then its writes are the lines that gpu_watch_progress does not match
            used = used._replace(writes=0)
        if sign := sign_of_work(used, _SAMPLE_SECONDS, tid in main_threads):
            return f"in {_SAMPLE_SECONDS} s, {describe(process)} {sign}"
        uses_cpu |= used.cpu_seconds >= _LEAST_CPU_SHARE * _SAMPLE_SECONDS
    # During large steps a thread spins just as it does in a hang. On a shared GPU, the load may be a neighbour's.
    busiest = max(memory_utilization, default=0)
    if busiest >= _LEAST_MEMORY_UTILIZATION and (uses_cpu or not job.run.shared):
        return f"its GPU reads or writes memory {busiest} % of the time"
    return None


def why_paused(job: WatchedJob) -> str | None:
    """Says how someone has paused a running job. A job that a stop has suspended does not count."""
    if not job.running or job.last.stop:
        return None
    for process in job.processes:
        if cause := {"T": "a STOP signal", "t": "a debugger"}.get(process.state):
            return f"{describe(process)} is paused by {cause}"
    freezer = program("systemctl", "show", "--value", "-p", "FreezerState", job_unit(job.store.name).name)
    frozen = job.container.shell.run(freezer, "systemctl").text.strip() in ("frozen", "freezing")
    return "it is paused by systemctl freeze" if frozen else None


def suggest_files(job: WatchedJob) -> str | None:
    """Names the files that a silent job still changes, as a line for the inventory."""
    if job.has_shown_named_progress or job.folder == "/":
        return None
    globs = [".", *map(escape_glob, open_for_writing(job.container, job.workers())[:_OPEN_FILES_SEARCHED])]
    since = max(time.time() - job.limits.stall, job.progress_at or 0, job.run.at + 1)
    changed = changed_files(job.container, job.folder, globs, since).files
    logs = {log.path for log in job.outputs.all_logs()}
    files = (path for path in changed if path not in logs and not path.startswith(job.store.logs))
    # Checkpoints and event files are numbered, and the next run's files have other numbers.
    names = (escape_glob(path.removeprefix(f"{job.folder}/")) for path in files)
    suggested = list(dict.fromkeys(re.sub(r"(?<![A-Za-z0-9])[0-9]+", "*", name) for name in names))
    line = f"gpu_watch_files: {json.dumps(suggested[:_FILES_SUGGESTED])}"
    return f"files still change, and if that is its progress, set {line}" if suggested else None
