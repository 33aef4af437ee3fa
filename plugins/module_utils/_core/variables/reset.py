"""The gpu_reset_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .declaration import (
    DURATION,
    FLAG,
    PATTERNS,
    TIME_LIMIT,
    declare,
    one_of,
)


@dataclass(frozen=True, repr=False, eq=False)
class ResetSettings:
    """Which processes a reset stops, and how."""

    scope: str = declare(
        "gpu_reset_scope",
        one_of("gpu", "python", "job"),
        "`gpu` stops the jobs that hold GPU memory. `python` adds every Python interpreter. `job` stops only the job "
        "`gpu_job_name`, and lets others keep the GPU.",
        default="gpu",
    )
    match: tuple[str, ...] = declare(
        "gpu_reset_match",
        PATTERNS,
        "Regular expressions. A process whose command line matches one is stopped too, with its job.",
        default=(),
    )
    protect: tuple[str, ...] = declare(
        "gpu_reset_protect",
        PATTERNS,
        "Regular expressions. A process whose command line or title matches one is never signalled, nor are its "
        "workers.",
        default=(),
    )
    spare: tuple[str, ...] = declare(
        "gpu_reset_spare",
        PATTERNS,
        "Regular expressions, for a web UI or a queue that launches jobs. A process whose command line or title "
        "matches one stays, and so do its other children, while its GPU jobs go.",
        default=(),
        added="1.1.0",
    )
    signal: str = declare(
        "gpu_reset_signal",
        one_of("TERM", "INT", "HUP", "QUIT", "USR1", "USR2"),
        "The signal on which the job saves and exits. A program that has no handler for it gets TERM.",
        default="TERM",
        added="1.1.0",
    )
    signal_to: tuple[str, ...] = declare(
        "gpu_reset_signal_to",
        PATTERNS,
        "Regular expressions, for a script or parent that must pass the signal on itself. A process of the job whose "
        "command line matches one gets the signal in place of all below it, and is never suspended. To name "
        "the workers that a program has forked, end the pattern with fork$.",
        default=(),
        added="1.2.0",
    )
    grace: float = declare(
        "gpu_reset_grace", DURATION, "The time between that signal and KILL. 0 sends KILL at once.", default=30
    )
    timeout: float = declare(
        "gpu_reset_timeout",
        TIME_LIMIT,
        "How long to wait after the KILL for processes to go and memory to be released. It also bounds the wait for"
        " a smoke test's memory.",
        default=120,
    )
    force: bool = declare(
        "gpu_reset_force",
        FLAG,
        "Stop the job even if the GPUs cannot be read or are unhealthy. The verdict still needs a clean reading.",
        default=False,
    )
