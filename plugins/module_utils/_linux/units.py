"""systemd units, as plain values."""

from __future__ import annotations

import re
from typing import NamedTuple

from .process import UnitName

PROPERTIES = "Id,ActiveState,MainPID,KillMode,Restart,TriggeredBy,Environment"
DEVICES_VARIABLE = "GPUOPS_DEVICES"


class Unit(NamedTuple):
    main_pid: int = 0  # in the container
    active: bool = True  # starting, stopping and waiting to restart included
    kills_all: bool = True  # systemd ends every process in it once the main one is gone
    restarts: bool = False
    trigger: str = ""
    devices: tuple[str, ...] = ()  # UUIDs, for a job of ours that is confined to some GPUs


def job_unit(job_name: str, smoke: bool = False) -> UnitName:
    return UnitName(f"gpuops-{'smoke' if smoke else 'job'}-{job_name}.service")


def units_of_job(job_name: str) -> tuple[UnitName, UnitName]:
    """Names the units of a job and of its smoke test."""
    return job_unit(job_name), job_unit(job_name, smoke=True)


def is_ours(unit: UnitName) -> bool:
    return unit.uid is None and unit.name.startswith(("gpuops-job-", "gpuops-smoke-"))


def parse_unit(shown: str) -> Unit | None:
    """None unless this is the output of `systemctl show` for one unit."""
    properties = dict(line.partition("=")[::2] for line in shown.split("\n"))
    if "ActiveState" not in properties or not re.fullmatch(r"[0-9]{1,10}", properties.get("MainPID", "")):
        return None
    devices = re.search(rf"{DEVICES_VARIABLE}=([\w,-]+)", properties.get("Environment", ""))
    return Unit(
        main_pid=int(properties["MainPID"]),
        active=properties["ActiveState"] not in ("inactive", "failed"),
        kills_all=properties.get("KillMode") not in ("process", "none"),
        restarts=properties.get("Restart", "no") != "no",
        trigger=properties.get("TriggeredBy", ""),
        devices=tuple(devices[1].split(",")) if devices else (),
    )
