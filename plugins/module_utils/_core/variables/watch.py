"""The gpu_watch_* variables that a container can override."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import PATTERN, TEXTS, TIME_LIMIT, declare, whole_number

PROBE_TRIES = 3
PROBE_PAUSE_SECONDS = 2


@dataclass(frozen=True, repr=False, eq=False)
class WatchSettings:
    """When a job counts as stalled, and what is done about it."""

    stall: float = declare(
        "gpu_watch_stall",
        TIME_LIMIT,
        "How long a job may go without progress before it counts as stalled. Allow for its longest checkpoint or "
        "evaluation.",
        default=900,
        option="watch_stall",
        added="1.1.0",
    )
    startup: float | None = declare(
        "gpu_watch_startup",
        TIME_LIMIT,
        "How long after its start a job may be quiet, or fail its probe. By default twice `gpu_watch_stall`.",
        option="watch_startup",
        added="1.1.0",
    )
    progress: str | None = declare(
        "gpu_watch_progress",
        PATTERN,
        "A regular expression for the log lines that show progress, best with their count, such as `step [0-9]+`. "
        "Unset, any output is progress.",
        option="watch_progress",
        added="1.1.0",
    )
    files: tuple[str, ...] = declare(
        "gpu_watch_files",
        TEXTS,
        "Globs, relative to the job's working folder, for files whose change is progress, such as `checkpoints/*.pt`. "
        "A folder stands for all files below it.",
        default=(),
        option="watch_files",
        added="1.2.0",
    )
    probe_timeout: float = declare(
        "gpu_watch_probe_timeout",
        TIME_LIMIT,
        f"How long each of the {PROBE_TRIES} tries of a job's recorded `gpu_job_probe` may take.",
        default=30,
        option="watch_probe_timeout",
        added="1.1.0",
    )
    restarts: int = declare(
        "gpu_watch_restarts",
        whole_number(0),
        "Resumes a failed job, until this many restarts in a row have got no further. With 0, it is only reported.",
        default=0,
        option="watch_restarts",
        added="1.1.0",
    )
    jobs: tuple[str, ...] = declare(
        "gpu_watch_jobs",
        TEXTS,
        "The names of the jobs to watch. By default every recorded job, or only `gpu_job_name` if that is not `train`.",
        default=(),
        option="watch_jobs",
        added="1.1.0",
    )
