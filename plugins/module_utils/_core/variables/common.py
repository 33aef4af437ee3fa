"""The variables that every step uses."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import values
from .declaration import (
    DURATION,
    FLAG,
    NAME,
    TIME_LIMIT,
    Type,
    declare,
)


class DeclaredJobs(NamedTuple):
    """What the node needs to know of gpu_jobs. Without that variable, it has only its defaults."""

    named: bool = False  # whether the run is for the job gpu_job_name, and not for the whole container
    spared: tuple[str, ...] = ()  # the other declared jobs, which such a run never stops
    watch: Mapping[str, Mapping[str, Any]] = {}  # the gpu_watch_* options of each of the container's jobs
    signals: Mapping[str, str] = {}  # the gpu_reset_signal of each, in a reset of the whole container
    name_is_given: bool = False  # without gpu_jobs: gpu_job_name is set, and is not only the default


@dataclass(frozen=True, repr=False, eq=False)
class CommonSettings:
    """Which of a container's GPUs are meant, and how long to wait for the container."""

    devices: tuple[str, ...] = declare(
        "gpu_devices",
        Type(values.devices, "list", "str"),
        "Only these GPUs of a shared container, as indexes or UUIDs that `nvidia-smi -L` prints in the container.",
        default=(),
    )
    probe_timeout: float = declare(
        "gpu_probe_timeout", TIME_LIMIT, "How long `pct`, `nvidia-smi` or `systemctl` may take to answer.", default=30
    )
    lock_timeout: float = declare(
        "gpu_lock_timeout",
        DURATION,
        "How long to wait while another run is at work on the same job or GPUs.",
        default=180,
    )
    stacks: bool = declare(
        "gpu_stacks",
        FLAG,
        "Capture Python stacks with py-spy, where it is installed, for at most 10 seconds.",
        default=False,
    )
    deployment: str | None = declare(
        "gpu_rollback_to",
        NAME,
        "The recorded deployment to use, as its number, or six or more characters of its release id or git "
        "revision. Also `current`, `previous` or `running`, the one that was started last. "
        "It takes the place of the sources and of the job's settings.",
    )
    declared: DeclaredJobs = declare(
        None,
        Type(lambda value: DeclaredJobs(**values.mapping(value)), "dict"),
        "Set by the playbooks and roles, from `gpu_jobs`.",
        default=DeclaredJobs(),
        option="declared_jobs",
        added="1.2.0",
    )
    token: str | None = declare(
        None,
        NAME,
        "Names a sequence of calls. The reset leaves it on the node, and later calls fail as `superseded` if "
        "another reset has replaced it.",
    )
