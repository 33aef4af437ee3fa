"""Reads the GPUs of one job, and says whether it may be started on them again."""

from __future__ import annotations

import time
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._core.results.watch import LoadResult
from .._gpu.reading import Reading
from .._gpu.smi import gpu_query
from .._gpu.verdict import Evidence, all_holders, holders_of, judge
from .._linux.process import Process
from .._linux.procfs import age_seconds
from .._linux.units import is_ours, units_of_job
from .._target.holds import holds_over
from .._target.observe import look
from .job import WatchedJob

_LOAD_FIELDS = ("uuid", "utilization.gpu", "power.draw", "power.limit")


class Clearance(NamedTuple):
    """Whether a job's GPUs are still its own."""

    obstacle: str | None = None
    beside_others: bool = False


def read_gpus(job: WatchedJob) -> Evidence:
    """Reads the GPUs that this job was given, and their holders."""
    with job.on_its_gpus():
        return look(job.container)


def read_load(job: WatchedJob, reading: Reading) -> list[LoadResult]:
    """Reads utilisation and power, which hint at a cause: 100 % at idle power is a kernel that only waits."""
    if reading.faults:
        return []
    held = [gpu for gpu in reading.gpus if holders_of(gpu, job.processes)]
    index_of = {gpu.uuid: gpu.index for gpu in held or reading.gpus}
    text = job.container.shell.nvidia_smi(gpu_query(_LOAD_FIELDS)).text
    rows = ([shorten(value, 50) for value in line.split(",")] for line in text.split("\n"))
    return [
        {"index": index_of[row[0]], "utilization": row[1], "power": f"{row[2]} of {row[3]}"}
        for row in rows
        if len(row) == len(_LOAD_FIELDS) and row[0] in index_of
    ]


def _shares_on_purpose(job: WatchedJob, holder: Process) -> bool:
    """Whether another holder is a companion of the job, and not someone who has taken its place."""
    deployed = bool(holder.unit and is_ours(holder.unit))
    was_there = time.time() - age_seconds(holder) < job.failed_at
    return (deployed or was_there) if job.run.shared else (deployed and was_there)


def clearance(job: WatchedJob, evidence: Evidence) -> Clearance:
    """Checks what forbids a restart: a bad reading, a stranger on the GPUs, or a hold placed since the failure."""
    container, own_units = job.container, units_of_job(job.store.name)
    own = [process for process in all_holders(evidence) if process.vmid == container.vmid and process.unit in own_units]
    companions = [holder for holder in all_holders(evidence) if holder not in own and _shares_on_purpose(job, holder)]
    accepted = {process.pid for process in (*own, *companions)}
    rest = evidence._replace(processes=[process for process in evidence.processes if process.pid not in accepted])
    for found in judge(rest):
        if not (accepted and found.code == "memory_unowned"):
            return Clearance(f"its GPUs are not fit to start on ({found.code}): {found.seen}")
    try:
        holds = holds_over(container, [gpu.uuid for gpu in evidence.reading.gpus])
    except GpuOpsError as error:
        return Clearance(error.failure.seen)
    # A hold from before the failure was placed to protect this job, so only a later hold counts.
    later = [hold for hold in holds if job.last.ended_at is not None and hold.at > job.last.ended_at]
    if later:
        return Clearance(f"since it ended, {later[0]}")
    return Clearance(None, job.run.shared or bool(companions))
