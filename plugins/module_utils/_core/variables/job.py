"""The gpu_job_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import (
    COMMAND,
    DURATION,
    ENVIRONMENT,
    FLAG,
    NAME,
    PATH,
    PATTERN,
    TEXT,
    TIME_LIMIT,
    Type,
    declare,
    whole_number,
)


def _arguments_or_none(value: object) -> values.Command:
    return [] if value in ([], "", "[]") else values.command(value)


@dataclass(frozen=True, repr=False, eq=False)
class JobSettings:
    """What the job is, and how its start is proved."""

    name: str = declare(
        "gpu_job_name",
        NAME,
        "Chooses a job of `gpu_jobs`, and names the unit, the records and the log folder. With `gpu_jobs` it has no "
        "default.",
        default="train",
        option="job_name",
    )
    command: values.Command | None = declare(
        "gpu_job_command",
        COMMAND,
        "The job. A string is shell code, run by Bash with `pipefail`. A list is argv. "
        "Unset, the recorded command stays.",
    )
    extra_args: values.Command | None = declare(
        "gpu_job_extra_args", COMMAND, "Arguments appended to the command for this start only, such as `--resume`."
    )
    resume_args: values.Command | None = declare(
        "gpu_job_resume_args",
        Type(_arguments_or_none, "raw"),
        "Arguments that make the job go on from its checkpoint, such as `--resume last`. They are recorded with the "
        "deployment, and appended whenever it is restarted or resumed. `[]` makes one restart begin afresh.",
        added="1.1.0",
    )
    service: bool = declare(
        "gpu_job_service",
        FLAG,
        "Whether systemd starts the job again after a crash and at boot. A reset still stops it for good.",
        default=False,
        added="1.1.0",
    )
    venv: str | None = declare(
        "gpu_job_venv", PATH, "A virtual environment in the container, whose `bin` leads the PATH."
    )
    chdir: str | None = declare(
        "gpu_job_chdir",
        PATH,
        "The working folder. By default the release, or else the folder of the first single file, or else the "
        "user's home.",
    )
    env: dict[str, str] | None = declare(
        "gpu_job_env",
        ENVIRONMENT,
        "Environment variables, as a mapping. They stay out of output, command lines and world-readable files.",
    )
    public_env: dict[str, str] | None = declare(
        "gpu_job_public_env",
        ENVIRONMENT,
        "Environment variables that are no secrets. They are laid over `gpu_job_env`, and their values are not masked.",
        added="1.2.0",
    )
    user: str = declare(
        "gpu_job_user",
        Type(values.user, "str"),
        "The user in the container that check, smoke test and job run as.",
        default="root",
    )
    smoke: values.Command | None = declare(
        "gpu_job_smoke",
        COMMAND,
        "A short command that may use the GPUs. It runs after the reset, and the GPUs must be free again after it.",
    )
    smoke_timeout: float = declare(
        "gpu_job_smoke_timeout", TIME_LIMIT, "How long the smoke test may take.", default=120
    )
    wait: bool = declare(
        "gpu_job_wait",
        FLAG,
        "Whether to prove that the job has started. If not, it is reported as unverified.",
        default=True,
    )
    start_timeout: float = declare(
        "gpu_job_start_timeout",
        TIME_LIMIT,
        "The time within which the job must hold GPU memory, be ready and answer its probe.",
        default=300,
    )
    gpus: int = declare(
        "gpu_job_gpus",
        whole_number(0),
        "On how many GPUs the job must hold memory. 0 suits a server that loads on its first request, "
        "and a job that needs no GPU.",
        default=1,
    )
    ready: str | None = declare(
        "gpu_job_ready",
        PATTERN,
        "A regular expression that a line of the log must match before the job counts as started.",
    )
    probe: values.Command | None = declare(
        "gpu_job_probe",
        COMMAND,
        "A command, such as a request to a server, that must succeed before the job counts as started. It is run as "
        "the job is, again and again until the start timeout.",
        added="1.1.0",
    )
    settle: float = declare(
        "gpu_job_settle", DURATION, "For how long the job must then stay up.", default=10, option="job_settle"
    )
    address: str | None = declare(
        "gpu_job_address",
        TEXT,
        "The container's address for the other ranks of a job that spans nodes. By default its own IPv4 address.",
    )
