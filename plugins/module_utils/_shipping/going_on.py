"""Decides whether a start goes on from the last run or begins afresh, and refuses one that could overwrite work."""

from __future__ import annotations

from typing import NamedTuple

from .._core.failure import GpuOpsError, next_step
from .._core.request import Purpose
from .._core.settings import Settings
from .._core.values import Command
from .._jobs.commands import holds, joined, resume_args, without
from .._jobs.deployment import Deployment, Run
from .._jobs.runs import last_run, list_runs
from .._jobs.store import JobStore
from .._target.container import Container
from .earlier_work import earlier_work, written_by

_BY_ITSELF = ("restart", "resume", "undo")  # these go on unasked if the job has resume arguments


class Arguments(NamedTuple):
    """What a start appends to the job's command."""

    extra: Command | None  # the run's own, which a later start may keep
    whole: Command | None
    goes_on: bool


def given_extra_args(settings: Settings, deployment: Deployment) -> Command | None:
    """Returns gpu_job_extra_args. If they are only the resume arguments, they say no more than "go on"."""
    extra = settings.job.extra_args
    return extra if without(extra, resume_args(settings, deployment)) else None


def _choice(settings: Settings, deployment: Deployment, purpose: Purpose) -> bool | None:
    """Says whether the start goes on. None means that nobody has said."""
    resume, job = resume_args(settings, deployment), settings.job
    # Nobody is there to be asked, and gpu_job_resume was meant for a person's start.
    is_unattended = purpose == "undo" or (purpose == "resume" and "gpu_job_resume" not in settings.typed)
    if resume and is_unattended:
        return True
    if job.resume is not None:
        return job.resume
    if purpose == "restart" and job.resume_args == []:
        return False
    return True if resume and (purpose in _BY_ITSELF or holds(job.extra_args, resume)) else None


def _was_proved(store: JobStore) -> bool:
    run = store.run()
    return bool(run and not run.failure) or any(each.proved for each in store.history().deployments)


def _run_to_follow(container: Container, store: JobStore, deployment: Deployment, is_rollback: bool) -> Run | None:
    """Finds the run whose extra arguments a start keeps. That is the last one, unless its start has failed.

    A rollback passes over such a run. So does any other start, if that run had no arguments and wrote nothing: the
    checkpoint is then still that of the run before.
    """
    last = store.run()
    if not last or not last.failure:
        return last
    runs = (state.run for state in list_runs(container, store, last_run(container, store))[0] if state.run)
    for run in runs:
        if not run.failure or (not is_rollback and (run.extra_args or written_by(container, store, run, deployment))):
            return run
    return None


def arguments_for(
    container: Container, store: JobStore, deployment: Deployment, purpose: Purpose, repeated: Run | None = None
) -> Arguments:
    """Works out a start's arguments. `repeated` is the run that the watch or an automatic rollback starts again."""
    settings, last = container.settings, store.run()
    choice, resume = _choice(settings, deployment, purpose), resume_args(settings, deployment)
    extra = None if repeated else given_extra_args(settings, deployment)
    are_dropped = not repeated and settings.job.extra_args == []
    if not extra and not are_dropped and (choice or purpose in _BY_ITSELF):
        earlier = repeated or (_run_to_follow(container, store, deployment, purpose == "rollback") if choice else last)
        extra = without(earlier.extra_args, resume) if earlier else None
    is_first = not ((last and _was_proved(store)) or (choice and earlier_work(container, store, deployment)))
    is_typed = not repeated and holds(settings.job.extra_args, resume)
    goes_on = bool(choice) and (is_typed or not is_first)
    return Arguments(extra, joined(extra, resume if goes_on else None), goes_on)


def _what_is_at_stake(container: Container, store: JobStore, deployment: Deployment) -> str | None:
    resume = resume_args(container.settings, deployment)
    if deployment.job.service and not resume:
        return None
    if resume and store.run() and _was_proved(store):
        return "since it has run before and has resume arguments"
    found = earlier_work(container, store, deployment)
    return f"such as {found}" if found else None


def spoilt_by(container: Container, store: JobStore, failed: Run | None, deployment: Deployment) -> str | None:
    """Names a file that a failed start wrote, and that a start of this deployment would go on from."""
    is_asked = resume_args(container.settings, deployment) or not deployment.job.service
    return written_by(container, store, failed, deployment) if failed and is_asked else None


def is_safe_to_go_on(container: Container, store: JobStore, failed: Run | None, deployment: Deployment) -> bool:
    """Whether gpu_job_resume=true can be offered for the way back from a failed start, with no question."""
    can_go_on = resume_args(container.settings, deployment) or not _what_is_at_stake(container, store, deployment)
    return bool(can_go_on) and not spoilt_by(container, store, failed, deployment)


def require_choice(
    container: Container, store: JobStore, deployment: Deployment, purpose: Purpose, failed: Run | None = None
) -> None:
    """Fails as resume_unclear if only the user can say how to start. `failed` is the start that a rollback undoes."""
    choice = _choice(container.settings, deployment, purpose)
    if choice is None:
        why = _what_is_at_stake(container, store, deployment)
        seen = why and f"a start of job {store.name} could overwrite its work, {why}"
    else:
        spoilt = spoilt_by(container, store, failed, deployment) if choice else None
        seen = spoilt and f"job {store.name} would go on from files of the start that failed, such as {spoilt}"
    if not seen:
        return
    playbook = {"resume": "restart", "undo": "rollback"}.get(purpose, "again")
    target = {"gpu_rollback_to": str(deployment.number)} if purpose == "undo" else {}
    if resume_args(container.settings, deployment):
        advice = "Set gpu_job_resume=true to go on from its checkpoint, or false to begin afresh."
    else:
        advice = (
            "Set gpu_job_resume=true if the job finds its checkpoint by itself, or false to begin afresh. "
            "If it needs arguments to go on, set gpu_job_resume_args too."
        )
    steps = [next_step(playbook, **target, gpu_job_resume=value) for value in ("true", "false")]
    raise GpuOpsError("resume_unclear", seen, advice, steps)
