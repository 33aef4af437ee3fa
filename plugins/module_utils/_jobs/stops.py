"""Records that a job is stopped on purpose."""

from __future__ import annotations

from .._core.deadlines import longest_call
from .._core.failure import GpuOpsError
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .._target.container import Container
from .store import INTENT_FILE, JobStore

BOOT_FOLDER = "/etc/systemd/system/multi-user.target.wants"
APPEND_EVENT = ShellFunction("""
    append_event() (
      umask 077
      { read -r up _ </proc/uptime; } 2>/dev/null || up=
      printf '%s %s%s\\n' "$(date +%s)" "$2" "${up:+ up=${up%.*}}" >>"$1"
    )""")
_RECORD_RESET = ShellFunction(
    """
    record_reset() (
      latest_log=$1 event=$2
      shift 2
      # At a first boot, systemd enables every unit that no preset disables.
      presets=/etc/systemd/system-preset
      [ ! -L "$1" ] || { mkdir -p $presets && echo 'disable gpuops-job-*' >$presets/10-gpuops.preset; } || :
      rm -f "$@"
      log=$(readlink "$latest_log") || exit 0
      append_event "${latest_log%/*}/${log%.log}.events" "$event"
    )""",
    APPEND_EVENT,
)


def record_stop(container: Container, job_name: str, by_watch: bool, to_replace: bool) -> None:
    """Records that a job is being stopped on purpose, and keeps a service from starting at the next boot.

    Unless the job is stopped `to_replace` it, this also cancels a replacement that is under way.
    A full disk only leads to a note.
    """
    store, seconds = JobStore(container, job_name), int(longest_call("pct_gpu_reset", container.settings))
    event = f"reset {seconds} {'watch' if by_watch else 'person'} {' '.join(container.operator.split())}"
    outdated = [f"{BOOT_FOLDER}/{job_unit(job_name).name}", *([] if to_replace else [f"{store.folder}/{INTENT_FILE}"])]
    try:
        script = _RECORD_RESET(f"{store.logs}/latest.log", event, *outdated)
        container.shell.write(script, f"recording the stop of job {job_name}")
    except GpuOpsError as error:
        container.outcome.note(f"The stop is not on record: {error.failure.seen}.")
