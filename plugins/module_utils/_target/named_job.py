"""Checks that a job's name means a job in a container."""

from __future__ import annotations

from .._core.failure import Failure, unknown_job
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .container import Container
from .secrets import STATE_ROOT
from .systemd import show_unit

_LIST_FOLDERS = ShellFunction("""
    list_job_folders() (
      for folder in "$1"/*/; do [ ! -d "$folder" ] || basename "$folder"; done
    )""")


def recorded_names(container: Container) -> list[str]:
    """Lists the jobs that have records in a container."""
    return container.shell.read(_LIST_FOLDERS(STATE_ROOT), "listing the jobs").split()


def why_unknown(container: Container) -> Failure | None:
    """Returns no_job, with the names that exist, if gpu_job_name is neither declared nor recorded and does not run."""
    name, declared = container.settings.job.name, list(container.settings.declared)
    if name in declared:
        return None
    recorded = recorded_names(container)
    if name in recorded or show_unit(container.shell, job_unit(name)).active:
        return None
    return unknown_job(name, sorted({*declared, *recorded}))
