"""Chooses what a replacement starts. Only here do a redeploy, a restart, a rollback, a resume and an undo differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.failure import GpuOpsError, next_step
from .._core.request import Purpose, Request, Staged
from .._core.settings import Settings
from .._jobs.deployment import Deployment, Intent, Run, job_from
from .._jobs.formats import file_of, release_of
from .._jobs.history import History
from .._jobs.runs import recorded_run
from .._jobs.store import JobStore
from .._shipping.free_cards import asked_for, keep_cards
from .._shipping.going_on import Arguments, arguments_for
from .._target.container import Container


class Wanted(NamedTuple):
    """All that a start of a job needs."""

    deployment: Deployment
    arguments: Arguments
    devices: Sequence[str]  # as gpu_devices has them
    rank_env: dict[str, str]
    resumes: str | None = None  # the id of the run that it takes over from


def choose_wanted(container: Container, store: JobStore, request: Request, intent: Intent | None) -> Wanted:
    """Works out the start that a request asks for, and narrows the step to its cards. `intent` is the job's latest."""
    settings, history = container.settings, store.history()
    if request.resumes:
        run = recorded_run(container, store, request.resumes)
        return _run_again(container, store, history.named(str(run.deployment)), run, request.purpose)
    if request.purpose == "undo":
        if not intent or not intent.way_back:
            raise GpuOpsError("no_deployment", f"job {store.name} has no earlier run to go back to")
        deployment = history.named(str(intent.way_back.deployment))
        return _run_again(
            container, store, deployment, recorded_run(container, store, intent.way_back.run), request.purpose
        )
    if request.continues and intent and intent.deployment:
        deployment = history.named(str(intent.deployment))
    else:
        deployment = _as_staged(settings, history, request.staged) if request.staged else _as_given(settings, history)
    # One node of a job that spans several keeps its rank when it is restarted alone.
    last = store.run()
    rank_env = request.rank_env or (last.rank_env if last and last.deployment == deployment.number else {})
    devices = asked_for(container, deployment)
    keep_cards(container, devices, last)
    return Wanted(deployment, arguments_for(container, store, deployment, request.purpose), devices, rank_env)


def _run_again(container: Container, store: JobStore, deployment: Deployment, run: Run, purpose: Purpose) -> Wanted:
    """Repeats a run's rank. Its arguments and GPUs are repeated only if the run was of this deployment."""
    if run.deployment != deployment.number:
        devices = asked_for(container, deployment)
        run = run._replace(extra_args=None, devices=devices, cards=run.cards if devices == run.devices else ())
    container.use_devices(run.own_gpus)
    return Wanted(
        deployment, arguments_for(container, store, deployment, purpose, run), run.devices, run.rank_env, run.id
    )


def _as_staged(settings: Settings, history: History, staged: Staged) -> Deployment:
    if staged["number"]:
        return history.named(str(staged["number"]))
    release = release_of(staged["release"]) if staged["release"] else None
    files = [file_of(each) for each in staged["files"]]
    return history.as_recorded(Deployment(release, files, *job_from(settings, history.current)))


def _as_given(settings: Settings, history: History) -> Deployment:
    """Finds the deployment that the settings name, or makes one from the settings and the current code."""
    current = history.current
    if history.switching:
        raise GpuOpsError(
            "no_deployment",
            "a switch of the code was cut off",
            "Run restart.yml or redeploy.yml.",
            [next_step("restart"), next_step("redeploy")],
        )
    if settings.deployment or not (settings.job.command or current):
        return history.named(settings.deployment or "current")
    job, checks = job_from(settings, current)
    if not current:
        return Deployment(None, [], job, checks._replace(check=None, build=None))
    checks = checks._replace(check=current.proof.check, build=current.proof.build)
    return history.as_recorded(Deployment(current.release, current.files, job, checks))
