"""Waits for a smoke test and judges it."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..._core.failure import GpuOpsError
from ..._core.values import Command
from ..._linux.script import program
from ..._target.container import Container
from ..accounting import ProgramNotes
from ..checks import hidden_crash
from ..launch import Context
from ..logs import Log
from ..oneoff import LEFT_RUNNING
from ..programs import judge_programs, table_of
from ..store import PRINT_IF_THERE
from .live_log import LiveLog
from .service import Service

_STOP_SECONDS = 15
_POLL_SECONDS = 0.25


def await_smoke(
    container: Container, service: Service, context: Context, command: Command, require_ours: Callable[[], None]
) -> None:
    """Fails as smoke_failed unless the test ran to its end and passed."""
    seconds = container.settings.job.smoke_timeout
    deadline = time.monotonic() + seconds + _STOP_SECONDS
    log = Log(container, service.log_link)
    live_log = LiveLog(container, log)
    target = container.shell.read(program("readlink", "-f", log.path), "readlink").rstrip("\n")
    notes = ProgramNotes(container, target)
    while (processes := service.processes()) and time.monotonic() < deadline:
        notes.add(processes)
        live_log.show_news()
        container.view.procfs.await_any_exit(processes, _POLL_SECONDS)
    require_ours()
    ended = service.exit()
    problem: str | None
    if processes or ended.timed_out:
        problem = f"did not end within {seconds:g} s"
    elif not ended.succeeded:
        problem = ended.text
    elif service.had_to_be_ended():
        problem = LEFT_RUNNING
    elif failure := judge_programs(container.shell.read(PRINT_IF_THERE(table_of(target)), "reading the exits")).failure:
        problem = f"exited with 0, but {failure}"
    else:
        problem = hidden_crash(container, context, command, log, outlived=service.left_behind())
    if problem:
        raise GpuOpsError("smoke_failed", f"the smoke test {problem}")
