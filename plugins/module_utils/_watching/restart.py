"""Gathers what the controller needs in order to decide whether a job is restarted."""

from __future__ import annotations

from .._core.failure import GpuOpsError
from .._core.results.watch import RestartResult
from .._gpu.verdict import Evidence
from .._jobs.checks import require_startable
from .._jobs.deployment import Deployment
from .._jobs.oneoff import job_context
from .activity import why_computing
from .budget import streak_after
from .clearance import Clearance, clearance, read_memory_utilization
from .job import Verdict, WatchedJob


def _why_unstartable(job: WatchedJob, deployment: Deployment) -> str | None:
    """Checks what would fail the new start, while the old run is still alive."""
    try:
        with job.on_its_gpus():
            context = job_context(job.container, deployment, job.run.rank_env)
            require_startable(job.container, job.store, context, deployment)
    except GpuOpsError as error:
        return f"it could not start again ({error.failure.code}): {error.failure.seen}"
    return None


def _clear(job: WatchedJob, verdict: Verdict, gpus: Evidence | None, paused: bool) -> Clearance:
    """Finds the first obstacle to a restart. A healthy rank has no `gpus`: they are checked just before its stop."""
    stop = job.last.stop
    if stop and not stop.by_watch:
        return Clearance(f"{stop.by} has asked for it to stop")
    if paused:
        return Clearance("someone has paused it")
    if job.last.doubt:
        return Clearance(job.last.doubt)
    if job.deployment is None:
        return Clearance(f"its deployment, {job.run.deployment}, is no longer recorded")
    if job.last.retrying or (job.running and verdict.state == "crashed" and not (stop or job.run.failure)):
        return Clearance("systemd restarts a service itself")
    if not gpus:
        return Clearance(None, job.run.shared)
    cleared = clearance(job, gpus)
    return cleared._replace(obstacle=cleared.obstacle or _why_unstartable(job, job.deployment))


def restart_facts(job: WatchedJob, verdict: Verdict, gpus: Evidence | None, paused: bool) -> RestartResult:
    """Checks a failed job, or a rank that may have to restart with one. It also counts the restarts in the record."""
    streak = streak_after(job.reach(), job.record.inherited)
    job.record = job.record._replace(streak_for_next_run=streak)
    cleared = _clear(job, verdict, gpus, paused)
    only_silent = verdict.state == "stalled" and not job.has_shown_named_progress
    never_matched = bool(job.record.searches) and streak.best_step is None
    computing = None
    if only_silent and gpus and not (cleared.obstacle or job.last.stop):
        computing = why_computing(job, read_memory_utilization(job, gpus.reading))
    return {
        "allowed": job.container.settings.watch.restarts,
        "fruitless": streak.fruitless,
        "obstacle": cleared.obstacle,
        "doubts_pattern": only_silent and never_matched and job.is_printing,
        "only_silent": only_silent,
        "computing": computing,
        "deployment": job.run.deployment,
        "devices": list(job.run.devices),
        "beside_others": cleared.beside_others,
    }
