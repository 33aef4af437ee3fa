"""Gathers what the controller needs in order to decide whether a job is restarted."""

from __future__ import annotations

from .._core.failure import GpuOpsError
from .._core.results.watch import RestartResult
from .._gpu.verdict import Evidence
from .._jobs.checks import require_startable
from .._jobs.cuda_check import require_cuda
from .._jobs.deployment import Deployment
from .._jobs.oneoff import job_context
from .budget import streak_after
from .clearance import Clearance, clearance
from .job import Verdict, WatchedJob
from .judge import why_unproved


def why_unstartable(job: WatchedJob, deployment: Deployment, with_cuda: bool = False) -> str | None:
    """Checks what would fail the new start, while the old run is still alive."""
    try:
        with job.on_its_gpus():
            context = job_context(job.container, deployment, job.run.rank_env)
            require_startable(job.container, job.store, context, deployment)
            if with_cuda:
                require_cuda(job.container, context, deployment)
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
    if job.deployment is None:
        return Clearance(f"its deployment, {job.run.deployment}, is no longer recorded")
    crashes_on = job.running and verdict.state == "crashed" and not stop
    if crashes_on and job.last.programs.failure:
        return Clearance("its script may try again")
    if job.last.retrying or (crashes_on and not job.run.failure):
        return Clearance("systemd restarts a service itself")
    if unproved := why_unproved(job.last):
        return Clearance(unproved)
    if job.last.outcome == "finished":
        return Clearance("its command exited with 0")
    if verdict.state == "stalled" and job.last.programs.succeeded and not stop:
        return Clearance("its GPU program has finished, and only a later step of its script is running")
    if not gpus:
        return Clearance(None, job.run.shared)
    cleared = clearance(job, gpus)
    return cleared._replace(obstacle=cleared.obstacle or why_unstartable(job, job.deployment))


def restart_facts(job: WatchedJob, verdict: Verdict, gpus: Evidence | None, paused: bool) -> RestartResult:
    """Checks a failed job, or a rank that may have to restart with one. It also counts the restarts in the record."""
    streak = streak_after(job.reach(), job.record.inherited)
    job.record = job.record._replace(streak_for_next_run=streak)
    cleared = _clear(job, verdict, gpus, paused)
    return {
        "allowed": job.container.settings.watch.restarts,
        "fruitless": streak.fruitless,
        "obstacle": cleared.obstacle,
        "only_silent": verdict.state == "stalled" and not job.has_shown_named_progress,
        "deployment": job.run.deployment,
        "devices": list(job.run.devices),
        "beside_others": cleared.beside_others,
    }
