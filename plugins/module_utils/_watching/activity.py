"""Checks what a silent job is doing: whether it is paused, and which files it changes."""

from __future__ import annotations

import json
import re
import time

from .._jobs.changed_files import changed_files, escape_glob
from .._jobs.outputs import open_for_writing
from .._linux.process import describe
from .._linux.script import program
from .._linux.units import job_unit
from .job import WatchedJob

_FILES_SUGGESTED = 3
_OPEN_FILES_SEARCHED = 20


def why_paused(job: WatchedJob) -> str | None:
    """Says how someone has paused a running job. A job that a stop has suspended does not count."""
    if not job.running or job.last.stop:
        return None
    for process in job.processes:
        if cause := {"T": "a STOP signal", "t": "a debugger"}.get(process.state):
            return f"{describe(process)} is paused by {cause}"
    freezer = program("systemctl", "show", "--value", "-p", "FreezerState", job_unit(job.store.name).name)
    frozen = job.container.shell.run(freezer, "systemctl").text.strip() in ("frozen", "freezing")
    return "it is paused by systemctl freeze" if frozen else None


def suggest_files(job: WatchedJob) -> str | None:
    """Names the files that a silent job still changes, as a line for the inventory."""
    if job.has_shown_named_progress or job.folder == "/":
        return None
    globs = [".", *map(escape_glob, open_for_writing(job.container, job.workers())[:_OPEN_FILES_SEARCHED])]
    since = max(time.time() - job.limits.stall, job.progress_at or 0, job.run.at + 1)
    changed = changed_files(job.container, job.folder, globs, since).files
    logs = {log.path for log in job.outputs.all_logs()}
    files = (path for path in changed if path not in logs and not path.startswith(job.store.logs))
    # Checkpoints and event files are numbered, and the next run's files have other numbers.
    names = (escape_glob(path.removeprefix(f"{job.folder}/")) for path in files)
    suggested = list(dict.fromkeys(re.sub(r"(?<![A-Za-z0-9])[0-9]+", "*", name) for name in names))
    line = f"gpu_watch_files: {json.dumps(suggested[:_FILES_SUGGESTED])}"
    return f"files still change, and if that is its progress, set {line}" if suggested else None
