"""Waits for a smoke test and judges it."""

from __future__ import annotations

import time
from collections.abc import Callable

from ..._core.failure import GpuOpsError
from ..._core.values import Command
from ..._target.container import Container
from ..checks import hidden_crash
from ..launch import Context
from ..logs import Log
from ..oneoff import LEFT_RUNNING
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
    live_log = LiveLog(container.vmid, log)
    while (processes := service.processes()) and time.monotonic() < deadline:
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
    else:
        problem = hidden_crash(container, context, command, log, outlived=bool(service.left_behind()))
    if problem:
        raise GpuOpsError("smoke_failed", f"the smoke test {problem}")
