"""Checks whether a silent job is paused, or plainly computing. That can show that it works, never that it does not."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from .._linux.files import read_file
from .._linux.process import Process, describe
from .._linux.script import program
from .._linux.units import job_unit
from .job import WatchedJob

SAMPLE_SECONDS = 4
# A main thread that trains waits often and works in between. A poll wakes up only to sleep again, and a thread that
# waits for a spinning kernel never sleeps.
_LEAST_WAITS_PER_SECOND = 2
_LEAST_CPU_SHARE = 0.005
_LEAST_CPU_SECONDS_PER_WAIT = 0.0005
_LEAST_WRITES = 2
LEAST_MEMORY_UTILIZATION = 2  # per cent. A kernel that only spins reads 0


class Usage(NamedTuple):
    """The counters of a main thread. Other threads are left out, since a tracker's goes on during a hang."""

    cpu_seconds: float
    waits: int
    writes: int


def read_usage(pid: int) -> Usage:
    """Reads the counters. They are 0 once the process has gone."""

    def number(file: str, pattern: bytes) -> int:
        found = re.search(pattern, read_file(f"/proc/{pid}/task/{pid}/{file}"), re.MULTILINE)
        return int(found[1]) if found else 0

    return Usage(
        number("schedstat", rb"^([0-9]+)") / 1e9,
        number("status", rb"^voluntary_ctxt_switches:\s*([0-9]+)"),
        number("io", rb"^syscw: ([0-9]+)"),
    )


def sign_of_work(used: Usage, seconds: float) -> str | None:
    """Words what a main thread did in that time, if it was more than waiting or polling."""
    least_cpu = max(_LEAST_CPU_SHARE * seconds, _LEAST_CPU_SECONDS_PER_WAIT * used.waits)
    if used.waits >= _LEAST_WAITS_PER_SECOND * seconds and used.cpu_seconds >= least_cpu:
        return f"used {used.cpu_seconds / seconds:.0%} of a CPU in {used.waits} bursts"
    return f"wrote {used.writes} times to something that is not its log" if used.writes >= _LEAST_WRITES else None


def why_computing(job: WatchedJob, memory_utilization: Sequence[int]) -> str | None:
    """Samples the workers for a few seconds, and says what shows that they compute."""
    workers = job.workers()
    before = [read_usage(worker.pid) for worker in workers]
    time.sleep(SAMPLE_SECONDS)
    after = [read_usage(worker.pid) for worker in workers]
    for worker, old, new in zip(workers, before, after):
        used = Usage(new.cpu_seconds - old.cpu_seconds, new.waits - old.waits, new.writes - old.writes)
        if sign := sign_of_work(used, SAMPLE_SECONDS):
            return f"in {SAMPLE_SECONDS} s, {describe(worker)} {sign}"
    # Large steps keep the main thread spinning too. On a shared GPU, the load beside an idle one is someone else's.
    uses_cpu = any(
        new.cpu_seconds - old.cpu_seconds >= _LEAST_CPU_SHARE * SAMPLE_SECONDS for old, new in zip(before, after)
    )
    busiest = max(memory_utilization, default=0)
    if busiest >= LEAST_MEMORY_UTILIZATION and (uses_cpu or not job.run.shared):
        return f"its GPU reads or writes memory {busiest} % of the time"
    return None


def why_paused(job: WatchedJob) -> str | None:
    """Says how someone has paused a running job. What the watch's own stop has suspended does not count."""
    if not job.running or job.last.stop:
        return None
    stopped: list[Process] = [process for process in job.processes if process.state in ("T", "t")]
    if stopped:
        return f"{describe(stopped[0])} is paused by {'a STOP signal' if stopped[0].state == 'T' else 'a debugger'}"
    freezer = program("systemctl", "show", "--value", "-p", "FreezerState", job_unit(job.store.name).name)
    frozen = job.container.shell.run(freezer, "systemctl").text.strip() in ("frozen", "freezing")
    return "it is paused by systemctl freeze" if frozen else None
