"""The gpu_deploy_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import (
    COMMAND,
    TEXT,
    TEXTS,
    TIME_LIMIT,
    Type,
    declare,
    whole_number,
)


@dataclass(frozen=True, repr=False, eq=False)
class DeploySettings:
    """What is shipped, where it goes, and how it is checked."""

    src: str | None = declare(
        "gpu_deploy_src", TEXT, "A folder on the controller. A relative path starts where `ansible-playbook` was run."
    )
    dest: str | None = declare(
        "gpu_deploy_dest",
        Type(values.deploy_folder, "str"),
        "The folder in the container that gets `releases/`, `shared/` and `current`.",
    )
    files: tuple[values.FileSpec, ...] = declare(
        "gpu_deploy_files",
        Type(values.files, "list", "dict"),
        "Single files, each with `src`, `dest`, and optionally `mode` (in quotes) and `owner` (`user` or "
        "`user:group`).",
        default=(),
    )
    shared: tuple[str, ...] = declare(
        "gpu_deploy_shared",
        Type(values.shared_paths, "list", "str"),
        "Paths in the release that link to `shared/`, for checkpoints, data and logs. They are not shipped.",
        default=(),
    )
    exclude: tuple[str, ...] = declare(
        "gpu_deploy_exclude",
        TEXTS,
        "Patterns to leave out. Each leaves out at least what the same line in `.gitignore` would.",
        default=(),
    )
    max_mib: int = declare(
        "gpu_deploy_max_mib", whole_number(1), "The largest source, or single file, that is sent.", default=200
    )
    build: values.Command | None = declare(
        "gpu_deploy_build",
        COMMAND,
        "A command to run once in each new release, before the check and as the job's user, such as `uv sync`. "
        "It may create `gpu_job_venv`.",
        added="1.1.0",
    )
    build_timeout: float = declare(
        "gpu_deploy_build_timeout", TIME_LIMIT, "How long the build may take.", default=1800, added="1.1.0"
    )
    check: values.Command | None = declare(
        "gpu_deploy_check",
        COMMAND,
        "A command to run in the staged code while the old run is still alive. A string is shell code, a list is argv.",
    )
    check_timeout: float = declare("gpu_deploy_check_timeout", TIME_LIMIT, "How long the check may take.", default=120)
    transfer_timeout: float = declare(
        "gpu_deploy_timeout",
        TIME_LIMIT,
        "How long pushing, checking or unpacking an archive may each take.",
        default=600,
    )
    keep: int = declare(
        "gpu_deploy_keep",
        whole_number(1),
        "How many releases to keep. The current and the previous one always stay.",
        default=5,
    )
