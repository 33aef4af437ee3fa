"""Says before a stop what the operator may not expect of the start that follows."""

from __future__ import annotations

from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.request import Purpose
from .._core.values import Command
from .._target.container import Container
from .commands import as_code, joined, resume_args, start_arguments
from .deployment import Deployment
from .runs import last_run
from .store import JobStore


def caution_start(container: Container, store: JobStore, deployment: Deployment, purpose: Purpose) -> None:
    """Compares the start that is to come with the job's last run."""
    last = None
    with suppress(GpuOpsError):  # a damaged record must not keep the job from being started
        last = last_run(container, store)
    if not last or not last.run:
        return
    settings, caution = container.settings, container.outcome.caution
    arguments, resume = start_arguments(settings, deployment, purpose), resume_args(settings, deployment)
    if last.outcome == "finished" and last.run.deployment == deployment.number:
        caution(f"Job {store.name} has finished with this code and these settings, and is run again.")
    if _lacks(joined(arguments, resume), last.run.extra_args):
        dropped = as_code(last.run.extra_args or "")
        caution(f"This start drops the last run's arguments: {dropped}. Give them as gpu_job_extra_args to keep them.")
    if resume and _lacks(arguments, resume):
        fix = f"To resume, add {as_code(resume)} to gpu_job_extra_args."
        caution(f"This start does not resume, and may overwrite checkpoints. {fix}")
    elif not resume and purpose == "restart" and not (deployment.job.service or arguments):
        caution("This start does not resume unless the job does so by itself: gpu_job_resume_args is not set.")


def _lacks(arguments: Command | None, wanted: Command | None) -> bool:
    return bool(wanted) and as_code(joined(arguments, wanted) or "") != as_code(arguments or "")
