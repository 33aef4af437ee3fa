"""The gpu_wait_* and gpu_fetch_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import TEXT, TIME_LIMIT, Type, declare


def _globs(value: object) -> tuple[str, ...]:
    globs = tuple(dict.fromkeys(map(values.path, values.items(value))))
    if any(glob.startswith("/") for glob in globs):
        raise ValueError("expected paths or globs relative to the job's folder, such as checkpoints/*.pt")
    return globs


@dataclass(frozen=True, repr=False, eq=False)
class WaitSettings:
    """How long to wait for a job's end."""

    timeout: float | None = declare(
        "gpu_wait_timeout",
        TIME_LIMIT,
        "How long to wait for the job's end. The job keeps running afterwards. Unset, there is no limit.",
        option="wait_timeout",
        added="1.2.0",
    )


@dataclass(frozen=True, repr=False, eq=False)
class FetchSettings:
    """Which of a job's files to copy, and where to."""

    paths: tuple[str, ...] = declare(
        "gpu_fetch_paths",
        Type(_globs, "list", "str"),
        "Paths or globs to copy, relative to the folder that the job runs in. By default, its shared paths.",
        default=(),
        option="fetch_paths",
        added="1.2.0",
    )
    dest: str = declare(
        "gpu_fetch_dest",
        TEXT,
        "A folder on the controller. The files go to `<node>/<vmid>/<job>/` in it.",
        default="results",
        option="fetch_dest",
        added="1.2.0",
    )
