"""Chooses what a replacement starts. Only here do a redeploy, a restart, a rollback, a resume and an undo differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._core.failure import GpuOpsError, next_step
from .._core.request import Request, Staged
from .._core.settings import Settings
from .._core.values import Command
from .._jobs.commands import joined, resume_args, start_arguments
from .._jobs.deployment import Deployment, Intent, Job, Run, StartChecks, job_from
from .._jobs.formats import file_of, release_of
from .._jobs.history import History
from .._jobs.runs import recorded_run
from .._jobs.store import JobStore
from .._target.container import Container

# gpu_devices overrides the record. The environment is compared by name. The check and the build are gpu_deploy_*.
_NOT_COMPARED = ("devices", "env", "public_env", "check", "build")


class Wanted(NamedTuple):
    """All that a start of a job needs. Newer arguments come last, since most programs let the last one win."""

    deployment: Deployment
    extra_args: Command | None  # gpu_job_extra_args
    arguments: Command | None  # everything that this start appends to the command
    devices: Sequence[str]
    rank_env: dict[str, str]
    resumes: str | None = None  # the id of the run that it takes over from


def choose_wanted(container: Container, store: JobStore, request: Request, intent: Intent | None) -> Wanted:
    """Works out the start that a request asks for. `intent` is the job's latest recorded intent."""
    settings, history = container.settings, store.history()
    if request.resumes:
        run = recorded_run(container, store, request.resumes)
        return _run_again(settings, history.named(str(run.deployment)), run)
    if request.purpose == "undo":
        if not intent or not intent.way_back:
            raise GpuOpsError("no_deployment", f"job {store.name} has no earlier run to go back to")
        deployment = history.named(str(intent.way_back.deployment))
        return _run_again(settings, deployment, recorded_run(container, store, intent.way_back.run))
    if request.continues and intent and intent.deployment:
        deployment = history.named(str(intent.deployment))
    else:
        deployment = _as_staged(settings, history, request.staged) if request.staged else _as_given(settings, history)
    container.outcome.note(ignored_settings(settings, deployment), next_step("redeploy"))
    arguments = start_arguments(settings, deployment, request.purpose)
    # One node of a job that spans several keeps its rank when it is restarted alone.
    last = store.run()
    rank_env = request.rank_env or (last.rank_env if last and last.deployment == deployment.number else {})
    return Wanted(deployment, settings.job.extra_args, arguments, settings.devices or deployment.job.devices, rank_env)


def _run_again(settings: Settings, deployment: Deployment, run: Run) -> Wanted:
    """Repeats a run's rank. Its arguments and GPUs are repeated only if the run was of this deployment."""
    same = run.deployment == deployment.number
    extra_args, devices = (run.extra_args, run.devices) if same else (None, settings.devices or deployment.job.devices)
    arguments = joined(extra_args, resume_args(settings, deployment))
    return Wanted(deployment, extra_args, arguments, devices, run.rank_env, run.id)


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


def ignored_settings(settings: Settings, deployment: Deployment) -> str | None:
    """Names the job's settings that are given, but differ from the recorded ones that are used in their place."""
    if not settings.deployment:
        return None

    def by_variable(job: Job, checks: StartChecks) -> dict[str, object]:
        fields = {**job._asdict(), **checks._asdict()}
        return {f"gpu_job_{name}": value for name, value in fields.items() if name not in _NOT_COMPARED}

    given, unset = by_variable(*job_from(settings, None)), by_variable(*job_from(Settings(), None))
    recorded = by_variable(deployment.job, deployment.proof)
    names = [name for name, value in given.items() if value not in (unset[name], recorded[name])]
    if not deployment.job.resume_args:  # the given ones are used if none are recorded
        names = [name for name in names if name != "gpu_job_resume_args"]
    job = job_from(settings, None)[0]
    for variable, env in (("gpu_job_env", job.env), ("gpu_job_public_env", job.public_env or {})):
        differing = [name for name in env if deployment.job.environment.get(name) != job.environment[name]]
        names += [f"{variable} ({', '.join(differing)})"] if differing else []
    if not names:
        return None
    listed = ", ".join(names)
    return f"Deployment {deployment.number} starts as recorded, which ignores the new {listed}. Use redeploy.yml."
