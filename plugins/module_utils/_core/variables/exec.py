"""The gpu_exec_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import COMMAND, TIME_LIMIT, declare


@dataclass(frozen=True, repr=False, eq=False)
class ExecSettings:
    """The command to run as the job would."""

    command: values.Command | None = declare(
        "gpu_exec_command",
        COMMAND,
        "The command to run as the job would. A string is shell code, a list is argv.",
        option="exec_command",
        added="1.1.0",
    )
    timeout: float = declare(
        "gpu_exec_timeout",
        TIME_LIMIT,
        "How long the command may take.",
        default=120,
        option="exec_timeout",
        added="1.1.0",
    )
