"""Takes the verdict, and keeps watching where gpu_verify_settle asks for it."""

from __future__ import annotations

import time
from collections.abc import Callable

from .._core.failure import ADVICE, Failure
from .._gpu.reading import Reading
from .._gpu.verdict import Evidence, all_holders, judge, judge_beside, judge_job
from .._linux.units import units_of_job, units_of_jobs
from .container import Container
from .reader import gpu_rows

_WATCH_SECONDS = 0.2
_MOST_HOLDERS = 200

Judge = Callable[[Evidence], "list[Failure]"]


def look(container: Container) -> Evidence:
    """Reads the GPUs and their holders again."""
    container.view.forget()
    return container.reader.gather(container.reader.read())


def judge_in_scope(container: Container, evidence: Evidence) -> list[Failure]:
    """Finds why the GPUs are not free enough to start the container's job.

    Other declared jobs may hold them, and under scope job anyone may.
    """
    if container.settings.reset.scope == "job":
        return judge_job(evidence, units_of_job(container.settings.job.name))
    return judge_beside(evidence, units_of_jobs(container.settings.spared))


def settle(container: Container, evidence: Evidence, verdict: Judge = judge) -> Evidence:
    """Keeps reading for gpu_verify_settle. Returns the first evidence that fails, or else the last."""
    until = time.monotonic() + container.settings.verify.settle
    while not verdict(evidence) and time.monotonic() < until:
        time.sleep(min(_WATCH_SECONDS, max(0.0, until - time.monotonic())))
        evidence = look(container)
    return evidence


def as_return(failures: list[Failure], advice: str | None = None) -> list[Failure]:
    """Turns memory_held into respawned, for memory that had been found free."""
    return [
        Failure("respawned", f"the job is back: {each.seen}", advice or ADVICE["respawned"])
        if each.code == "memory_held"
        else each
        for each in failures
    ]


def record_reading(container: Container, evidence: Evidence, before: Reading | None = None) -> None:
    """Puts the GPUs' memory and their holders into the result."""
    reading = evidence.reading
    container.outcome.facts["gpus"] = gpu_rows(before, reading, evidence.processes)
    container.outcome.facts["holders"] = [
        container.reader.describe_process(holder, reading) for holder in all_holders(evidence)[:_MOST_HOLDERS]
    ]
    if container.settings.verify.holders_only and any(gpu.used_mib is None for gpu in reading.gpus):
        container.outcome.note("Judged by holders alone: the GPU does not report its used memory.")
