"""Which deployment a start is about, and with which arguments. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.failure import GpuOpsError
from ..._core.settings import Settings
from ..._core.values import Command
from ..commands import joined
from ..deployment import Deployment, Job, Run, StartChecks, job_from
from ..history import History

# gpu_devices does override the record, the variables are compared one by one, and the others are gpu_deploy_*.
_NOT_COMPARED = ("devices", "env", "check", "build")


class Arguments(NamedTuple):
    """What is appended to the job's command."""

    extra: Command | None  # gpu_job_extra_args
    now: Command | None  # for this start
    later: Command | None  # for systemd's restarts of a service


def choose_deployment(settings: Settings, history: History) -> Deployment:
    """Finds the deployment that the settings name, or makes one of their job and the current code."""
    current = history.current
    if history.switching:
        raise GpuOpsError("no_deployment", "a switch of the code was cut off", "Run restart.yml or redeploy.yml.")
    if settings.deployment or settings.job.resumes or not (settings.job.command or current):
        return history.named(settings.deployment or ("running" if settings.job.resumes else "current"))
    job, checks = job_from(settings, current)
    if not current:
        return Deployment(None, [], job, checks._replace(check=None, build=None))
    checks = checks._replace(check=current.proof.check, build=current.proof.build)
    chosen = Deployment(current.release, current.files, job, checks)
    return current if chosen.same_as(current) else chosen


def choose_arguments(settings: Settings, deployment: Deployment, resumed: Run | None) -> Arguments:
    """Works out the arguments. Where two disagree, most programs take the later, so that is the more recent wish."""
    given = settings.job
    recorded = deployment.job.resume_args or given.resume_args
    if given.resumes:
        extra = resumed.extra_args if resumed else None
        return Arguments(extra, joined(extra, recorded), joined(extra, recorded))
    resume_now = recorded if given.use_resume_args and given.resume_args != [] else None
    return Arguments(given.extra_args, joined(resume_now, given.extra_args), joined(given.extra_args, recorded))


def ignored_settings(settings: Settings, deployment: Deployment) -> str | None:
    """Names the job's settings that are given, but differ from the recorded ones that are used in their place."""
    if not settings.deployment or settings.job.resumes:
        return None

    def by_variable(job: Job, checks: StartChecks) -> dict[str, object]:
        fields = {**job._asdict(), **checks._asdict()}
        return {f"gpu_job_{name}": value for name, value in fields.items() if name not in _NOT_COMPARED}

    given, unset = by_variable(*job_from(settings, None)), by_variable(*job_from(Settings(), None))
    recorded = by_variable(deployment.job, deployment.proof)
    names = [name for name, value in given.items() if value not in (unset[name], recorded[name])]
    if not deployment.job.resume_args:  # then the given ones fill in
        names = [name for name in names if name != "gpu_job_resume_args"]
    env = [name for name, value in (settings.job.env or {}).items() if deployment.job.env.get(name) != value]
    names += [f"gpu_job_env ({', '.join(env)})"] if env else []
    if not names:
        return None
    listed = ", ".join(names)
    return f"Deployment {deployment.number} starts as recorded, which ignores the new {listed}. Use redeploy.yml."
