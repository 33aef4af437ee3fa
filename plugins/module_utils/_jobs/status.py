"""Describes a job's deployments and its last run for a result."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._core.results.common import DeploymentResult, LogExcerpt
from .._core.results.info import JobResult
from .._core.times import iso_time
from .._linux.process import Process
from .._linux.procfs import age_seconds
from .._linux.units import job_unit
from .deployment import Deployment
from .history import History
from .logs import Log
from .runs import RunState
from .store import JobStore

_STATUS_LINES = 5


def deployment_facts(deployment: Deployment) -> DeploymentResult:
    """Describes a deployment, without its commands and environment."""
    release = deployment.release
    return {
        "number": deployment.number or None,
        "previous": deployment.previous,
        "release": release.name if release else None,
        "revision": release.revision if release else None,
        "dirty": release.dirty if release else None,
        "files": [file.dest for file in deployment.files],
        "by": deployment.by or None,
        "at": iso_time(deployment.at) if deployment.at else None,
        "proved": deployment.proved,
    }


def _log_facts(log: Log) -> LogExcerpt:
    stat = log.stat()
    age = max(0, int(time.time()) - stat.modified) if stat else None
    return {**log.excerpt(_STATUS_LINES, traceback=False), "age_seconds": age}


def job_facts(
    store: JobStore, history: History, last: RunState | None, processes: Sequence[Process], log: Log | None
) -> JobResult:
    """Describes what is recorded of a job, and its processes. Judging its run is left to the caller."""
    started = history.numbered(history.last_started)
    ended = None
    if last and not processes:
        ended = last.exit.text if last.exit else "ended without an exit status"
    return {
        "name": store.name,
        "unit": job_unit(store.name).name,
        "running": bool(processes),
        "uptime_seconds": max(map(age_seconds, processes), default=None),
        "exit": ended,
        "started": deployment_facts(started) if started else None,
        "current": history.current_number,
        "deployments": [deployment_facts(deployment) for deployment in history.deployments],
        "log": _log_facts(log) if log else None,
        "run": last.id if last else None,
        "age_seconds": max(0, int(time.time()) - (last.ended_at or last.started_at)) if last else None,
        "ended_seconds": max(0, int(time.time()) - last.ended_at) if last and last.ended_at else None,
        "progress_seconds": None,
        "gpus": [],
        "runs": [],
        "state": "never started",
        "summary": "has never been started",
        "rank": None,
        "evidence": None,
        "restart": None,
    }
