"""Runs gpu_deploy_build in a release that has just been unpacked."""

from __future__ import annotations

import hashlib
import json
import time

from .._core.failure import GpuOpsError
from .._core.progress import show_progress
from .._core.threads import Task
from .._jobs.checks import FAILURE_LINES, hidden_crash
from .._jobs.deployment import Deployment, Release
from .._jobs.launch import Context
from .._jobs.logs import Log
from .._jobs.oneoff import run_as_job
from .._jobs.store import JobStore
from .._linux.script import program
from .._target.container import Container

_FIRST_PAUSE_SECONDS = 5
_LONGEST_PAUSE_SECONDS = 30


def build_id(deployment: Deployment) -> str | None:
    """Identifies how a release is built. Another id needs another copy, since a job may run from the first."""
    if not deployment.proof.build:
        return None
    return hashlib.sha256(json.dumps([deployment.proof.build, deployment.job.venv]).encode()).hexdigest()[:12]


def run_build(
    container: Container, store: JobStore, deployment: Deployment, release: Release, context: Context
) -> None:
    """Builds at the top of the release. That is its final place, since a virtual environment cannot be moved."""
    command, context = deployment.proof.build or "", context._replace(workdir=release.path)
    log = Log(container, f"{store.logs}/build.log")
    container.shell.write(program("mkdir", "-p", store.logs), f"making {store.logs}")
    seconds, began, pause = container.settings.deploy.build_timeout, time.monotonic(), _FIRST_PAUSE_SECONDS
    building = Task(lambda: run_as_job(container, context, command, seconds, log.path))
    building.join(pause)
    while building.is_alive():
        show_progress(container.vmid, f"building for {time.monotonic() - began:.0f} s; the output is in {log.path}")
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        building.join(pause)
    ended = building.result()
    problem = ended.problem or hidden_crash(container, context, command, log, ended.outlived)
    if problem:
        container.outcome.facts["log"] = log.excerpt(FAILURE_LINES, traceback=True)
        raise GpuOpsError("build_failed", f"the build {problem}")
    container.outcome.facts["built"] = True
