"""Takes the verdict, and keeps watching where gpu_verify_settle asks for it."""

from __future__ import annotations

import time
from collections.abc import Callable

from .._core.failure import ADVICE, Failure
from .._gpu.reading import Reading
from .._gpu.verdict import Evidence, holders_of, judge
from .container import Container
from .reader import gpu_rows

_WATCH_SECONDS = 0.2

Judge = Callable[[Evidence], "list[Failure]"]


def look(container: Container) -> Evidence:
    container.view.forget()
    return container.reader.gather(container.reader.read())


def settle(container: Container, evidence: Evidence, verdict: Judge = judge) -> Evidence:
    """The first look that fails, or the last one of the settling time."""
    until = time.monotonic() + container.settings.verify.settle
    while not verdict(evidence) and time.monotonic() < until:
        time.sleep(min(_WATCH_SECONDS, max(0.0, until - time.monotonic())))
        evidence = look(container)
    return evidence


def as_return(failures: list[Failure], advice: str | None = None) -> list[Failure]:
    """Memory that was free and is held again is a job that came back."""
    return [
        Failure("respawned", f"the job is back: {each.seen}", advice or ADVICE["respawned"])
        if each.code == "memory_held"
        else each
        for each in failures
    ]


def record_reading(container: Container, evidence: Evidence, before: Reading | None = None) -> None:
    reading = evidence.reading
    holders = {each.pid: each for gpu in reading.gpus for each in holders_of(gpu, evidence.processes)}
    container.outcome.facts["gpus"] = gpu_rows(before, reading)
    container.outcome.facts["holders"] = [
        container.reader.describe_process(each, reading) for each in list(holders.values())[:200]
    ]
    if container.settings.verify.holders_only and any(gpu.used_mib is None for gpu in reading.gpus):
        container.outcome.note("Judged by holders alone: the GPU does not report its used memory.")
