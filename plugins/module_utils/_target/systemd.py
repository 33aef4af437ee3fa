"""systemctl in a container."""

from __future__ import annotations

import shlex
from collections.abc import Iterable

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._linux.process import UnitName
from .._linux.units import PROPERTIES, Unit, parse_unit
from .shell import Shell


def systemctl(unit: UnitName, arguments: str) -> str:
    """The shell command that applies these arguments to the unit."""
    command = f"systemctl --no-pager --no-ask-password {arguments}"
    if unit.uid is not None:
        as_user = f"chroot --userspec={unit.uid}:$(id -g {unit.uid}) / env XDG_RUNTIME_DIR=/run/user/{unit.uid}"
        command = f"{as_user} {command} --user"
    return f"{command} -- {shlex.quote(unit.name)}"


def _run(shell: Shell, unit: UnitName, arguments: str) -> str:
    status, text = shell.run(systemctl(unit, arguments), "systemctl")
    if status:
        raise GpuOpsError("systemd_failed", f"systemctl {arguments.split()[0]} {unit} failed: {shorten(text, 200)}")
    return text


def show_unit(shell: Shell, name: UnitName) -> Unit:
    unit = parse_unit(_run(shell, name, f"show -p {PROPERTIES}"))
    if unit is None:
        raise GpuOpsError("systemd_failed", f"cannot read what systemctl shows for {name}")
    return unit


def stop_units(shell: Shell, names: Iterable[UnitName]) -> None:
    for name in names:
        try:
            _run(shell, name, "stop --no-block")
        except GpuOpsError as error:
            if "not loaded" not in error.failure.seen:  # a transient unit goes with its last process
                raise


def start_unit(shell: Shell, name: UnitName) -> None:
    _run(shell, name, "start")
