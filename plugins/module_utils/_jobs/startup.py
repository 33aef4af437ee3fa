"""Measures whether a job has started: its own processes hold GPU memory, and it stays up."""

from __future__ import annotations

import time
from collections.abc import Callable

from .._core.failure import GpuOpsError
from .._gpu.reading import Reading
from .._linux.process import Process
from .._target.container import Container
from .deployment import Proof
from .logs import Log
from .service import Service

_POLL_SECONDS = 0.1


def _gpus_in_use(container: Container, reading: Reading, processes: list[Process]) -> int:
    """Only what the driver lists counts: a job that fell back to the CPU may still map the GPU."""
    if not any(each.minors for each in processes):
        return 0
    container.view.forget()
    listed, _apps = container.reader.with_driver_list(processes, reading)
    ours = {gpu.minor for gpu in reading.gpus}
    return len({minor for each in listed for minor in each.listed_mib if minor in ours or None in ours})


def await_start(
    container: Container, service: Service, log: Log, proof: Proof, settle: float, still_ours: Callable[[bool], None]
) -> str:
    """Returns "running" or "finished", or raises."""
    reading = container.reader.read()
    if reading.faults:
        raise GpuOpsError(*reading.faults[0])
    seconds = container.settings.job.start_timeout
    deadline = time.monotonic() + seconds
    ready, ever_on_gpu, settled_at = not proof.ready, False, None
    holders: set[int] = set()
    while True:
        now = time.monotonic()
        processes = service.processes()
        still_ours(bool(processes))
        if not processes:
            return _ended(container, service, ever_on_gpu, holders)
        holders |= {each.ct_pid for each in processes if each.minors}
        in_use = _gpus_in_use(container, reading, processes)
        ever_on_gpu |= in_use > 0
        ready = ready or log.shows(proof.ready or "")
        if in_use >= proof.gpus and ready:
            settled_at = settled_at or now + settle
            if now >= settled_at:
                container.outcome.facts["gpus_in_use"] = in_use
                return "running"
        elif now >= deadline and in_use < proof.gpus:
            raise GpuOpsError(
                "job_not_on_gpu", f"after {seconds:g} s the job holds memory on {in_use} of {proof.gpus} GPUs"
            )
        elif now >= deadline:
            raise GpuOpsError("job_not_ready", f"after {seconds:g} s no line of the log matches {proof.ready}")
        container.view.procfs.await_any_exit(processes, _POLL_SECONDS)


def _ended(container: Container, service: Service, ever_on_gpu: bool, holders: set[int]) -> str:
    ended = service.exit()
    if not ended.succeeded:
        raise GpuOpsError("job_exited", f"the job {ended.text}")
    left = service.left_behind()
    if left & holders or (left and not ever_on_gpu):
        raise GpuOpsError(
            "job_exited",
            "the job's command exited with 0, and systemd ended the work that it had put in the background",
            "Keep the job in the foreground: no &, tmux or screen. It outlives the play without them.",
        )
    if not ever_on_gpu:
        container.outcome.note("The job finished before it was seen on a GPU.")
    return "finished"
