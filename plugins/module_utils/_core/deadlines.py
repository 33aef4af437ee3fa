"""How long a module call may take. Each wait counts even if its command is unset, since one may be recorded."""

from __future__ import annotations

from .settings import PROBE_PAUSE_SECONDS, PROBE_TRIES, Settings

_AROUND_A_STOP_SECONDS = 60  # for asking Docker or supervisord, and for watching what a spared parent starts
_RESTART_SECONDS = 1500  # for copying the driver, a shutdown, two starts and ldconfig
_CHECKING_SECONDS = 600  # for the first search of a long log, the stacks and the readings
_UNLIMITED_SECONDS = 365 * 86400  # for a call that ends with its connection, or when no data moves
_WHOLE_LOG_SECONDS = 3000  # for searching or saving the logs of one container


def longest_call(module: str, settings: Settings) -> float:
    """Returns the most seconds that a call of this module can take, unless the node itself hangs."""
    job, deploy, probes = settings.job, settings.deploy, 8 * settings.probe_timeout
    # A pool's workers get half a grace more. A freeze, a save and the wait after KILL may each take the timeout.
    stop = 1.5 * settings.reset.grace + 3 * settings.reset.timeout + settings.verify.settle + _AROUND_A_STOP_SECONDS
    # The probe may run once more after the job has settled.
    start, smoke = 2 * (job.start_timeout + job.settle), job.smoke_timeout + settings.reset.timeout
    watch = _CHECKING_SECONDS + PROBE_TRIES * (settings.watch.probe_timeout + PROBE_PAUSE_SECONDS)
    # Pushing, checking, unpacking and pruning may each take the transfer's time, but hardly all beside a long build.
    stage = deploy.transfer_timeout + max(3 * deploy.transfer_timeout, deploy.build_timeout + deploy.check_timeout)
    waits = {
        "pct_gpu_info": settings.verify.settle + watch,
        "pct_watch": settings.verify.settle + watch,
        "pct_doctor_info": settings.verify.settle + probes,
        "pct_logs": _WHOLE_LOG_SECONDS if settings.logs.match or settings.logs.dest else 0,
        "pct_exec": settings.exec.timeout,
        "pct_wait": (settings.wait.timeout or _UNLIMITED_SECONDS) + _CHECKING_SECONDS,
        "pct_fetch": _UNLIMITED_SECONDS,
        "pct_remove": settings.lock_timeout + 4 * deploy.transfer_timeout,
        "pct_hold": settings.lock_timeout,
        "pct_attach": 3 * settings.lock_timeout + stop + _RESTART_SECONDS,
        "pct_gpu_reset": settings.lock_timeout + stop,
        "pct_deploy": 2 * settings.lock_timeout + stage,
        "pct_job": smoke + 2 * (2 * settings.lock_timeout + stop + start),  # twice, for a rollback
    }
    return probes + waits[module]
