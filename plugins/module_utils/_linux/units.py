"""systemd units, as plain values."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterable
from typing import NamedTuple

from .process import DEVICES_VARIABLE, UnitName

_STARTED_BY = ("RequiredBy", "WantedBy", "BoundBy", "OnFailureOf", "OnSuccessOf")
_NEEDED_BY = ("RequiredBy", "RequisiteOf", "ConsistsOf", "PropagatesStopTo")
_TRIGGERS = ("TriggeredBy", "UpheldBy")
_OWN = ("Id", "ActiveState", "MainPID", "KillMode", "Restart", "Environment", "Type", "ExecStart", "ExecStartPost")
_STOPPING = ("KillSignal", "ExecStop", "WatchdogUSec", "UnitFileState")
_SIGNALS = {str(each.value): each.name[3:] for each in signal.Signals}
PROPERTIES = ",".join((*_OWN, *_STOPPING, *_STARTED_BY, *_NEEDED_BY, *_TRIGGERS))


class Unit(NamedTuple):
    """What systemd says of one unit. Other units are named as that same systemd names them."""

    main_pid: int = 0  # in the container
    active: bool = True  # starting, stopping and waiting to restart included
    kills_all: bool = True  # systemd ends every process in it once the main one is gone
    restarts: bool = False
    devices: tuple[str, ...] = ()  # UUIDs, for a job of ours that is confined to some GPUs
    has_stages: bool = False  # it runs another command once its main process has exited
    triggers: tuple[str, ...] = ()  # sockets, timers and the like, which start it by themselves
    started_by: tuple[str, ...] = ()  # starting one of these starts it too
    needed_by: tuple[str, ...] = ()  # an ordinary `systemctl stop` stops these too
    bound_by: tuple[str, ...] = ()  # these stop however it ends
    stop_signal: str = "TERM"
    has_own_stop: bool = False  # an ExecStop, or a watchdog that would abort a save unless systemd knows of the stop
    starts_at_boot: bool = False


def job_unit(job_name: str, smoke: bool = False) -> UnitName:
    """Names the unit of a job, or of its smoke test."""
    return UnitName(f"gpuops-{'smoke' if smoke else 'job'}-{job_name}.service")


def units_of_job(job_name: str) -> tuple[UnitName, UnitName]:
    """Names the units of a job and of its smoke test."""
    return job_unit(job_name), job_unit(job_name, smoke=True)


def units_of_jobs(job_names: Iterable[str]) -> tuple[UnitName, ...]:
    """Names the units of several jobs and of their smoke tests."""
    return tuple(unit for name in job_names for unit in units_of_job(name))


def is_ours(unit: UnitName) -> bool:
    """Whether this collection wrote the unit."""
    return unit.uid is None and unit.name.startswith(("gpuops-job-", "gpuops-smoke-"))


def parse_unit(shown: str) -> Unit | None:
    """Parses the output of `systemctl show` for one unit. None if it is anything else."""
    properties = dict(line.partition("=")[::2] for line in shown.split("\n"))
    main_pid = properties.get("MainPID", "0")  # only a service has one
    if "ActiveState" not in properties or not re.fullmatch(r"[0-9]{1,10}", main_pid):
        return None

    def names(*keys: str) -> tuple[str, ...]:
        words = (word for key in keys for word in properties.get(key, "").split())
        # A name with a backslash in it is shown in quotes, with the backslash doubled.
        return tuple(dict.fromkeys(word.strip('"').replace("\\\\", "\\") for word in words))

    devices = re.search(rf"{DEVICES_VARIABLE}=([\w,-]+)", properties.get("Environment", ""))
    return Unit(
        main_pid=int(main_pid),
        active=properties["ActiveState"] not in ("inactive", "failed"),
        kills_all=properties.get("KillMode") not in ("process", "none"),
        restarts=properties.get("Restart", "no") != "no",
        devices=tuple(devices[1].split(",")) if devices else (),
        has_stages=properties.get("Type") == "oneshot" and len(re.findall(r"(?m)^ExecStart(?:Post)?=.", shown)) > 1,
        triggers=names(*_TRIGGERS),
        started_by=names(*_STARTED_BY),
        needed_by=names(*_NEEDED_BY),
        bound_by=names("BoundBy"),
        stop_signal=_SIGNALS.get(properties.get("KillSignal", ""), "TERM"),
        has_own_stop=bool(properties.get("ExecStop")) or properties.get("WatchdogUSec", "0") not in ("0", "infinity"),
        starts_at_boot=properties.get("UnitFileState") == "enabled",
    )
