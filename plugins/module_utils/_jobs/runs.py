"""A job's runs, each with its record and how it ended."""

from __future__ import annotations

import calendar
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.deadlines import longest_call
from .._core.failure import GpuOpsError
from .._core.mask import remember_secrets, secret_values
from .._core.records import load_record
from .._linux.process import Process, UnitName
from .._linux.procfs import age_seconds
from .._linux.script import ShellFunction, in_turn
from .._linux.units import job_unit
from .._target.container import Container
from .._target.systemd import show_unit
from .deployment import Run
from .events import BY_HAND, Event, Exit, RunOutcome, Stop, ending_of, parse_events, parse_exit
from .formats import run_of
from .store import APPEND_TO_FILE, INTENT_FILE, MOST_RECORD_BYTES, PRINT_IF_THERE, JobStore

BOOT_FOLDER = "/etc/systemd/system/multi-user.target.wants"
_MOST_RUNS = 500
_MOST_EVENTS = 1000
_RUN_ID = re.compile(r"/((20[0-9]{2})(0[1-9]|1[0-2])([0-9]{2})T([0-9]{2})([0-9]{2})([0-9]{2})Z-job-\w+)\.log$", re.M)

# The kernel's id may be the node's, so the start time of the container's init is added.
PRINT_BOOT = ShellFunction("""
    print_boot() (
      read -r id </proc/sys/kernel/random/boot_id
      read -r stat </proc/1/stat
      # shellcheck disable=SC2086
      set -- ${stat##*) }
      echo "$id:${20}"
    )""")
APPEND_EVENT = ShellFunction("""
    append_event() (
      umask 077
      printf '%s %s\\n' "$(date +%s)" "$2" >>"$1"
    )""")
_LIST_LOGS = ShellFunction("""
    list_job_logs() (
      for file in "$1"/*-job-*.log; do [ ! -e "$file" ] || echo "$file"; done
    )""")
_PRINT_RUN = ShellFunction(
    r"""
    print_run() {
      print_if_there "$1"; printf '\0'
      [ ! -e "$2" ] || tail -n "$3" "$2"; printf '\0'
    }""",
    PRINT_IF_THERE,
)
# Release 1.0.0 kept only the last run's status, in a file of its own.
_PRINT_OLD_EXIT = ShellFunction("""
    print_old_exit() {
      [ ! -s "$1" ] || echo "$(stat -c %Y "$1") ended $(cat "$1")"
    }""")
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


class RunState(NamedTuple):
    """A run as it is now."""

    id: str
    log: str
    started_at: int
    run: Run | None  # release 1.0.0 kept a record only of the last one
    outcome: RunOutcome
    exit: Exit | None
    ended_at: int | None
    stop: Stop | None
    restarts: int  # by systemd, or by hand with systemctl


def unit_processes(processes: Iterable[Process], unit: UnitName) -> list[Process]:
    """Picks the processes that run in a unit."""
    return [process for process in processes if process.unit == unit]


def current_boot(container: Container) -> str:
    """Reads an id that changes whenever the container boots."""
    return container.shell.read(PRINT_BOOT(), "reading the boot id").strip()


def _read_runs(container: Container, store: JobStore, ids: Sequence[str]) -> list[tuple[Run | None, list[Event]]]:
    script = in_turn(
        _PRINT_RUN(store.beside_log(run_id, "json"), store.beside_log(run_id, "events"), _MOST_EVENTS) for run_id in ids
    )
    parts = container.shell.read(script, "reading the runs", limit=MOST_RECORD_BYTES).split("\0")
    found = []
    for run_id, record, events in zip(ids, parts[::2], parts[1::2]):
        run = load_record(store.beside_log(run_id, "json"), record, run_of) if record else None
        remember_secrets(secret_values(run.env or {}) if run else [])
        found.append((run, parse_events(events)))
    return found


def _old_events(container: Container, store: JobStore) -> list[Event]:
    """Makes events of what a unit of release 1.0.0 wrote. It cannot tell a stop from a TERM by someone else."""
    events = parse_events(container.shell.read(_PRINT_OLD_EXIT(f"{store.folder}/job.exit"), "reading the status"))
    if events and parse_exit(events[0].details).signal == "TERM":
        events.insert(0, Event(events[0].at, "stopping", "unknown"))
    return events


def _state(
    run_id: str, log: str, at: int, run: Run | None, events: Sequence[Event], running: bool, rebooted: bool
) -> RunState:
    ending = ending_of(events, running, rebooted, bool(run and run.failure), int(time.time()))
    restarts = max(0, sum(event.kind == "started" for event in events) - 1)
    return RunState(run_id, log, at, run, ending.outcome, ending.exit, ending.at, ending.stop, restarts)


def last_run(container: Container, store: JobStore) -> RunState | None:
    """Reads the state of the run that was started last."""
    run, unit = store.run(), job_unit(store.name)
    if run is None:
        return None
    processes = container.reader.scan()
    running = bool(unit_processes(processes, unit))
    # Asked before the events are read, so that they are complete if the unit is found inactive.
    active = running or show_unit(container.shell, unit).active
    ((_copy, events),) = _read_runs(container, store, [run.id])
    if run.boot is None:
        old = _old_events(container, store)
        events = sorted([*events, *old], key=lambda event: event.at)
        rebooted = any(process.ct_pid == 1 and age_seconds(process) < time.time() - run.at for process in processes)
    else:
        boots = [run.boot, *(event.details for event in events if event.kind == "started")]
        rebooted = not running and boots[-1] != current_boot(container)
    state = _state(run.id, run.log, run.at, run, events, running, rebooted)
    if active and state.outcome == "unknown":  # between its last process and systemd's note of that
        return state._replace(outcome="running")
    if run.service and state.outcome == "crashed" and not (active or rebooted or run.failure or state.stop):
        # systemd never gives a service up, and runs no hook for one that is stopped between two attempts.
        return state._replace(stop=Stop(BY_HAND, state.ended_at or run.at))
    return state


def list_runs(container: Container, store: JobStore) -> list[RunState]:
    """Lists the runs whose logs are kept, newest first."""
    last = last_run(container, store)
    listed = container.shell.read(_LIST_LOGS(store.logs), "listing the logs", limit=MOST_RECORD_BYTES)
    started = {run_id: calendar.timegm(tuple(map(int, moment))) for run_id, *moment in _RUN_ID.findall(listed)}
    ids = sorted((run_id for run_id in started if not last or run_id != last.id), reverse=True)[:_MOST_RUNS]
    earlier = [
        # A unit records every end but the container's own.
        _state(run_id, store.beside_log(run_id, "log"), started[run_id], run, events, False, bool(run and run.boot))
        for run_id, (run, events) in zip(ids, _read_runs(container, store, ids))
    ]
    return [last, *earlier] if last else earlier


def recorded_run(container: Container, store: JobStore, run_id: str) -> Run:
    """Reads one run's record, or fails as no_deployment."""
    last = store.run()
    run = last if last and last.id == run_id else _read_runs(container, store, [run_id])[0][0]
    if run is None:
        raise GpuOpsError("no_deployment", f"no run {run_id} is recorded for job {store.name}")
    return run


def archive_last_run(container: Container, store: JobStore) -> None:
    """Completes the records of a run of release 1.0.0, before the next start replaces what is known of that run."""
    run = store.run()
    if run and run.boot is None:
        lines = "".join(f"{event.at} {event.kind} {event.details}\n" for event in _old_events(container, store))
        store.save_history(store.history())
        store.save_run(run)
        container.shell.write(APPEND_TO_FILE(store.beside_log(run.id, "events"), lines), "recording the last run")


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
