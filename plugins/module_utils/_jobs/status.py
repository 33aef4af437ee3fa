"""Which deployment runs, since when, and how the last run ended."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from shlex import quote
from typing import NamedTuple

from .._core.mask import mask, shorten
from .._core.results.common import DeploymentResult
from .._core.results.info import JobResult
from .._linux.process import Process, UnitName
from .._linux.procfs import age_seconds
from .._linux.units import job_unit
from .._target.container import Container
from .deployment import Deployment
from .logs import Log
from .store import JobStore, all_stores

_STATUS_LINES = 5


class Exit(NamedTuple):
    succeeded: bool
    text: str


def parse_exit(written: str) -> Exit:
    """The line that the unit writes as it stops: systemd's result, then "exited 3" or "killed TERM"."""
    words = written.split()
    if len(words) != 3:
        return Exit(False, "ended without an exit status")
    result, how, status = (shorten(mask(word), 20) for word in words)
    if result == "timeout":
        return Exit(False, "ran out of time")
    text = f"exited with {status}" if how == "exited" else f"was killed by {status}"
    return Exit(words[1:] == ["exited", "0"], f"{text} (out of memory)" if result == "oom-kill" else text)


def unit_processes(processes: Iterable[Process], unit: UnitName) -> list[Process]:
    return [process for process in processes if process.unit == unit]


def deployment_facts(deployment: Deployment) -> DeploymentResult:
    release = deployment.release
    return {
        "number": deployment.number or None,
        "previous": deployment.previous,
        "release": release.name if release else None,
        "revision": release.revision if release else None,
        "dirty": release.dirty if release else None,
        "files": [mask(each.dest) for each in deployment.files],
        "by": mask(deployment.by) or None,
        "at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(deployment.at % 2**33)) if deployment.at else None,
    }


def _job_facts(container: Container, store: JobStore, processes: Iterable[Process]) -> JobResult:
    history, run = store.history(), store.run()
    running = unit_processes(processes, job_unit(store.name))
    started = history.numbered(run.deployment) if run else None
    facts: JobResult = {
        "name": store.name,
        "unit": job_unit(store.name).name,
        "running": bool(running),
        "uptime_seconds": max(map(age_seconds, running), default=None),
        "exit": parse_exit(store.read("job.exit")).text if run and not running else None,
        "started": deployment_facts(started) if started else None,
        "current": history.current_number,
        "deployments": [deployment_facts(each) for each in history.deployments],
        "log": None,
        "run": None,
        "state": "never started",
        "summary": "",
        "rank": None,
        "evidence": None,
        "restart": None,
    }
    if run:
        written = container.shell.run(f"stat -c %Y {quote(run.log)}", "stat").text.strip()
        age = max(0, int(time.time()) - int(written)) if re.fullmatch(r"[0-9]{1,12}", written) else None
        facts["log"] = {**Log(container, run.log).excerpt(_STATUS_LINES, traceback=False), "age_seconds": age}
    return facts


def record_jobs(container: Container) -> None:
    processes = container.reader.scan()
    container.outcome.facts["jobs"] = [_job_facts(container, store, processes) for store in all_stores(container)]
