"""Checks, under the job's lock, that a restart which watch.yml decided on is still right."""

from __future__ import annotations

from .._core.failure import GpuOpsError
from .._jobs.runs import last_run
from .._jobs.store import JobStore
from .._target.container import Container
from .activity import why_paused
from .clearance import clearance, read_gpus
from .job import WatchedJob, rank_of
from .judge import judge_ending, why_unproved
from .restart import why_unstartable

_ADVICE = "Nothing was stopped. The next pass of watch.yml looks again."


def require_resumable(container: Container, run_id: str) -> None:
    """Fails if something has happened since the pass judged the job that makes the restart wrong."""
    store = JobStore(container, container.settings.job.name)
    last = last_run(container, store)
    if last is None or last.run is None or last.id != run_id:
        raise _overtaken(store, "has been started again")
    job = WatchedJob(container, store, last, last.run)
    if last.stop and not last.stop.by_watch:
        raise _overtaken(store, f"has been stopped by {last.stop.by}")
    if not job.running:
        state, words = judge_ending(last)
        if state != "crashed":
            raise _overtaken(store, words)
    elif not (rank_of(store.name, job.run) or last.stop) and _has_recovered(job):
        raise _overtaken(store, "has made progress")
    obstacle = why_paused(job) or why_unproved(last) or clearance(job, read_gpus(job)).obstacle
    if job.deployment and not obstacle:
        obstacle = why_unstartable(job, job.deployment, with_cuda=True)
    if obstacle:
        raise GpuOpsError("superseded", f"job {store.name} is not restarted, since {obstacle}", _ADVICE)


def _overtaken(store: JobStore, what: str) -> GpuOpsError:
    return GpuOpsError("superseded", f"since this pass looked, job {store.name} {what}", _ADVICE)


def _has_recovered(job: WatchedJob) -> bool:
    """Whether a running job has made progress since the pass judged it, as after a long checkpoint."""
    record = job.record
    if record.state == "unhealthy":
        return False
    if record.state != "stalled":
        return True
    # This call may not have been given the watch's settings, so it uses those that the pass has recorded.
    settings = job.container.settings
    pattern = record.searches[0].pattern if record.searches else None
    watch = settings.watch._replace(progress=pattern, files=tuple(record.globs))
    job.container.settings = settings._replace(watch=watch)
    return (job.progress_at or 0) > (record.stalled_since or 0)
