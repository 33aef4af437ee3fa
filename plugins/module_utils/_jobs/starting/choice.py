"""Which deployment a start is about, and with which arguments. No I/O."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.failure import GpuOpsError
from ..._core.settings import Settings
from ..._core.values import Command
from ..commands import joined
from ..deployment import Deployment, Run, job_from
from ..history import History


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
