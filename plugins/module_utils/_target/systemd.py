"""systemctl in a container."""

from __future__ import annotations

import posixpath
import time
from collections.abc import Iterable, Mapping

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._linux.process import UnitName
from .._linux.script import ShellFunction, program
from .._linux.units import PROPERTIES, Unit, parse_unit
from .shell import Shell

_POLL_SECONDS = 0.02

# Runs a command as the user with this ID, where that user's own daemons can be found.
AS_UID = ShellFunction("""
    as_uid() (
      uid=$1; shift
      [ "$uid" != 0 ] || exec "$@"
      home=$(getent passwd "$uid" | cut -d: -f6)
      exec chroot --userspec="$uid:$(id -g "$uid")" / env HOME="$home" XDG_RUNTIME_DIR="/run/user/$uid" "$@"
    )
""")
_LIST_ENABLED_JOBS = ShellFunction("""
    list_enabled_jobs() {
      for job_link in /etc/systemd/system/*.wants/gpuops-job-*.service; do
        [ ! -L "$job_link" ] || echo "$job_link"
      done
    }
""")
# The files are gone before the script ends. systemd keeps what it has read until its next reload.
_OVERRIDE = r"""
    folder=$1 scope=$2 status=0; shift 2
    for pair; do
      mkdir -p "$folder/${pair%% *}.d" && printf '[Service]\n%s' "${pair#* }" >"$folder/${pair%% *}.d/zz-gpuops.conf" ||
        status=1
    done
    systemctl "$scope" --no-ask-password daemon-reload || status=1
    for pair; do
      rm -f "$folder/${pair%% *}.d/zz-gpuops.conf"
      rmdir "$folder/${pair%% *}.d" 2>/dev/null
    done
    exit $status
"""


def _systemctl(shell: Shell, unit: UnitName, verb: str, *options: str) -> str:
    argv = ("systemctl", "--no-pager", "--no-ask-password", verb, *options)
    script = program(*argv, "--", unit.name) if unit.uid is None else AS_UID(unit.uid, *argv, "--user", "--", unit.name)
    status, text = shell.run(script, "systemctl")
    if status:
        raise GpuOpsError("systemd_failed", f"systemctl {verb} {unit} failed: {shorten(text, 200)}")
    return text


def show_unit(shell: Shell, name: UnitName) -> Unit:
    """Asks systemd about a unit."""
    unit = parse_unit(_systemctl(shell, name, "show", "-p", PROPERTIES))
    if unit is None:
        raise GpuOpsError("systemd_failed", f"cannot read what systemctl shows for {name}")
    return unit


def await_inactive(shell: Shell, name: UnitName, seconds: float) -> None:
    """Waits until systemd has run a unit's last hook. Between two hooks, a unit that is ending has no process."""
    deadline = time.monotonic() + seconds
    while show_unit(shell, name).active and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def enabled_jobs(shell: Shell) -> list[UnitName]:
    """Lists the units of our jobs that start at boot. They also restart, so they may be active without a process."""
    links = shell.read(_LIST_ENABLED_JOBS(), "listing the services").splitlines()
    return [UnitName(posixpath.basename(link)) for link in links]


def stop_units(shell: Shell, names: Iterable[UnitName]) -> None:
    """Tells systemd to stop these units, and not those that require them. It does not wait."""
    for name in names:
        try:
            _systemctl(shell, name, "stop", "--no-block", "--job-mode=ignore-dependencies")
        except GpuOpsError:
            if show_unit(shell, name).active:  # otherwise it was transient, and went with its last process
                raise


def override_units(shell: Shell, settings: Mapping[UnitName, str]) -> None:
    """Gives services these lines of settings, until systemd is next reloaded. An empty text undoes that."""
    for uid in {name.uid for name in settings}:
        where = ("/run/systemd/system", "--system") if uid is None else (f"/run/user/{uid}/systemd/user", "--user")
        pairs = [f"{name.name} {lines}" for name, lines in settings.items() if name.uid == uid]
        status, text = shell.run(AS_UID(uid or 0, "sh", "-c", _OVERRIDE, "sh", *where, *pairs), "systemctl")
        if status:
            raise GpuOpsError("systemd_failed", f"systemctl daemon-reload failed: {shorten(text, 200)}")


def start_unit(shell: Shell, name: UnitName) -> None:
    """Starts a unit, and waits until systemd has done so."""
    _systemctl(shell, name, "start")
