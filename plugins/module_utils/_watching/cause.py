"""Gathers the evidence of why a run crashed or hangs, and saves it beside the run's log."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator

from .._core.mask import shorten
from .._core.results.watch import EvidenceResult, StackResult
from .._core.times import iso_time
from .._core.tracebacks import error_of
from .._gpu.reading import Reading
from .._jobs.runs import EVIDENCE
from .._jobs.starting.recording import listeners_in_the_way
from .._jobs.store import APPEND_TO_FILE, REPLACE_FILE
from .._linux.files import read_file
from .._linux.kernel_log import OomKill, Xid, read_kernel_log
from .._linux.process import Process
from .._linux.units import job_unit
from .._target.stacks import take_stacks
from .clearance import read_load
from .job import Verdict, WatchedJob
from .ranks import Dump, compare

_MOST_KERNEL_LINES = 10
_CLOCK_SLACK_SECONDS = 60  # the kernel's stamps drift from the time of day
_RANK = re.compile(rb"(?:\A|\0)RANK=([0-9]{1,6})\0")


def evidence_path(job: WatchedJob) -> str:
    """Where a run's evidence is kept."""
    return job.store.beside_log(job.run.id, EVIDENCE)


def _kernel_events(job: WatchedJob, reading: Reading | None) -> list[Xid | OomKill]:
    """Lists the Xid errors of the job's GPUs and the OOM kills in its container during the run, without repeats."""
    container = job.container
    log = read_kernel_log(job.run.at)
    if log.unreadable:
        container.outcome.note(f"The node's kernel log was not read: {log.unreadable}.")
    # A GPU that has fallen off the bus is in no reading, and its Xid matters most.
    whole = reading is not None and not reading.faults
    minors = container.reader.expected().minors
    buses = [gpu.bus for gpu in reading.gpus] if reading and whole else []
    buses = buses or [card.bus for card in container.view.cards if not minors or card.minor in minors]
    events: list[Xid | OomKill] = [xid for xid in log.xids if any(map(xid.is_about, buses))]
    events += [kill for kill in log.oom_kills if kill.vmid == container.vmid]
    until = (job.last.ended_at or time.time()) + _CLOCK_SLACK_SECONDS
    firsts: dict[object, Xid | OomKill] = {}
    for event in sorted(events, key=lambda event: event.time):
        if event.time <= until:
            firsts.setdefault((event.slot, event.number) if isinstance(event, Xid) else event.cgroup, event)
    return list(firsts.values())[-_MOST_KERNEL_LINES:]


def _kernel_hint(job: WatchedJob, events: list[Xid | OomKill]) -> str | None:
    """Describes the first event that surely concerns this job. A hardware Xid or an OOM kill outranks other Xids."""
    for event in sorted(events, key=lambda event: isinstance(event, Xid) and event.blames_program):
        if isinstance(event, OomKill) and job_unit(job.store.name).name in event.cgroup.split("/"):
            short = "its container or unit reached its memory limit" if event.at_limit else "the node ran out of memory"
            return f"the kernel killed {shorten(event.title, 30)} at {iso_time(event.time)}, as {short}"
        if isinstance(event, Xid) and not event.is_aftermath:
            blamed = "the program" if event.blames_program else "the GPU or its driver"
            return f"Xid {event.number} at {iso_time(event.time)}, which usually points at {blamed}"
    return None


def _rank_of(process: Process) -> int | None:
    found = _RANK.search(read_file(f"/proc/{process.pid}/environ")) if process.state != "D" else None
    return int(found[1]) if found else None


def _stacks(job: WatchedJob) -> list[StackResult]:
    """Takes the Python stacks of the job's workers, and groups equal ones."""
    texts = take_stacks(job.container, job.workers())
    return compare(
        Dump(process.ct_pid, _rank_of(process), texts[process.pid]) for process in job.processes if process.pid in texts
    )


def explain(job: WatchedJob, verdict: Verdict, reading: Reading | None) -> tuple[Verdict, EvidenceResult]:
    """Gathers the evidence, and adds the cause that it shows to the verdict."""
    hangs = verdict.state in ("stalled", "unhealthy")
    # An error is not the cause if the job printed it while being stopped, or printed much more before it hung.
    log, traceback = job.outputs.with_traceback()
    if job.last.outcome in ("stopped", "rebooted") or (hangs and traceback and traceback[-1] not in log.tail(100)):
        traceback = []
    events = _kernel_events(job, reading)
    evidence: EvidenceResult = {
        "traceback": traceback,
        "kernel": [f"{iso_time(event.time)} {shorten(event.text, 300)}" for event in events],
        "probe": job.probe_output,
        "stacks": _stacks(job) if hangs else [],
        "load": read_load(job, reading) if hangs and reading else [],
        "path": None,
    }
    error, listeners = shorten(error_of(traceback), 500), []
    if job.deployment and not hangs and job.last.outcome in ("crashed", "running"):
        listeners = listeners_in_the_way(job.container, job.store, job.deployment, error or "\n".join(log.tail(5)))
    causes = filter(None, [job.full_disk, error, _kernel_hint(job, events), *listeners])
    return verdict._replace(summary="; ".join([verdict.summary, *causes])), evidence


def _as_text(job: WatchedJob, verdict: Verdict, evidence: EvidenceResult) -> Iterator[str]:
    yield f"== {iso_time(time.time())}: job {job.store.name} {verdict.summary}"
    for lines in (evidence["traceback"], evidence["kernel"], evidence["probe"]):
        yield from [*lines, ""] if lines else []
    for stack in evidence["stacks"]:
        yield f"PIDs {stack['pids']}, ranks {stack['ranks']}{', unlike the others' if stack['differs'] else ''}:"
        yield from [*stack["lines"], ""]
    for gpu in evidence["load"]:
        yield f"GPU {gpu['index']}: {gpu['utilization']}, {gpu['power']}"


def keep(job: WatchedJob, verdict: Verdict, evidence: EvidenceResult, is_news: bool) -> None:
    """Saves the evidence, since the stacks are lost when the job ends, and the kernel's log at a reboot.

    While the job hangs, each pass replaces the file. The job's end is appended once.
    """
    path, text = evidence_path(job), "".join(f"{line}\n" for line in _as_text(job, verdict, evidence))
    if job.running and not job.last.stop:
        job.container.shell.write(REPLACE_FILE(path, text, "600", f"{path}.{os.getpid()}.new"), f"writing {path}")
    elif is_news:
        job.container.shell.write(APPEND_TO_FILE(path, text), f"writing {path}")
