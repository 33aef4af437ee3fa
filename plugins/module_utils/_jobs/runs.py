"""Reads a job's runs, each with its record and how it ended."""

from __future__ import annotations

import calendar
import re
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import remember_secrets, secret_values
from .._core.records import load_record
from .._core.times import iso_time
from .._linux.process import Process, UnitName
from .._linux.procfs import age_seconds
from .._linux.script import ShellFunction, in_turn, program
from .._linux.units import job_unit
from .._target.container import Container
from .._target.systemd import show_unit
from .checks import UNIT_FOLDER
from .deployment import Run
from .events import (
    BY_HAND,
    Event,
    Exit,
    RunOutcome,
    Stop,
    ending_of,
    failed_attempts,
    parse_events,
    was_abandoned,
)
from .formats import run_of
from .old_records import old_events
from .programs import EXITS_FOLDER, PRINT_PROGRAMS, TABLE, Programs, judge_programs
from .store import APPEND_TO_FILE, MOST_RECORD_BYTES, PRINT_IF_THERE, JobStore

ALWAYS_RESTART = "Restart=always"
EVIDENCE = "evidence.txt"  # the ending of the file in which the watch keeps what it found
_RUNS_PER_READ = 200
_MOST_EVENTS = 1000
_FINDING = re.compile(r"^== (\S+): job \S+ (.*)", re.MULTILINE)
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
_LIST_LOGS = ShellFunction("""
    list_job_logs() (
      for file in "$1"/*-job-*.log; do [ ! -e "$file" ] || echo "$file"; done
    )""")
_PRINT_RUN = ShellFunction(
    r"""
    print_run() {
      print_if_there "$1"; printf '\0'
      [ ! -e "$2" ] || tail -n "$3" "$2"; printf '\0'
      [ ! -e "$4" ] || sed -n '/^== /p' "$4" | head -n 100; printf '\0'
      print_programs "$5" "$6"; printf '\0'
    }""",
    PRINT_IF_THERE,
    PRINT_PROGRAMS,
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
    finding: str = ""  # what the watch said of its failure
    programs: Programs = Programs()
    must_stay_up: bool = False  # it is a server, and has failed only by exiting with 0
    retrying: bool = False  # systemd is about to start it again
    attempts: Sequence[int] = ()  # how many seconds each of systemd's latest failed starts lasted

    @property
    def asked_to_end_by(self) -> str | None:
        """TERM or INT, if that signal ended its command or its GPU program."""
        # After a command has died of another signal, systemd itself sends TERM to the rest.
        return self.exit.asked_by if self.exit and self.exit.signal else self.programs.asked_to_end_by


class _Records(NamedTuple):
    run: Run | None
    events: list[Event]
    findings: list[tuple[str, str]]  # the time and the summary of each, oldest first
    programs: str  # their table


def unit_processes(processes: Iterable[Process], unit: UnitName) -> list[Process]:
    """Picks the processes that run in a unit."""
    return [process for process in processes if process.unit == unit]


def current_boot(container: Container) -> str:
    """Reads an id that changes whenever the container boots."""
    return container.shell.read(PRINT_BOOT(), "reading the boot id").strip()


def _read_runs(container: Container, store: JobStore, ids: Sequence[str]) -> list[_Records]:
    parts = []
    for first in range(0, len(ids), _RUNS_PER_READ):
        files = (
            [store.beside_log(run_id, ending) for ending in ("json", "events", EVIDENCE, TABLE)]
            for run_id in ids[first : first + _RUNS_PER_READ]
        )
        script = in_turn(
            _PRINT_RUN(record, events, _MOST_EVENTS, *more, EXITS_FOLDER) for record, events, *more in files
        )
        parts += container.shell.read(script, "reading the runs", limit=MOST_RECORD_BYTES).split("\0")[:-1]
    found = []
    for run_id, record, events, evidence, table in zip(ids, *(parts[at::4] for at in range(4))):
        run = load_record(store.beside_log(run_id, "json"), record, run_of) if record else None
        remember_secrets(secret_values(run.env or {}) if run else [])
        found.append(_Records(run, parse_events(events), _FINDING.findall(evidence), table))
    return found


def _state(store: JobStore, run_id: str, at: int, records: _Records, now: Event | None, rebooted: bool) -> RunState:
    """Judges a run by its records. `now` is None unless it runs."""
    run, events, findings, table = records
    ending = ending_of(events, now, rebooted, bool(run and run.failure))
    restarts = max(0, sum(event.kind == "started" for event in events) - 1)
    # A run that has ended by itself has outlived any stall that a pass found earlier.
    since = iso_time(ending.at) if ending.at and ending.outcome != "stopped" else ""
    finding = next((summary for found_at, summary in findings if found_at >= since), "")
    log = run.log if run else store.beside_log(run_id, "log")
    state = RunState(run_id, log, at, run, ending.outcome, ending.exit, ending.at, ending.stop, restarts, finding)
    programs = judge_programs(table, had_oom_kill=bool(ending.exit and ending.exit.had_oom_kill))
    state = state._replace(programs=programs, attempts=failed_attempts(events))
    if state.outcome != "finished":
        return state
    # Where the kernel has not told, what a pass has found still stands.
    was_found = not programs.succeeded and finding.startswith(("crashed at", "may have crashed"))
    if programs.failure or (was_found and not (run and run.service)):
        return state._replace(outcome="crashed")
    deployment = store.history().numbered(run.deployment) if run and run.service else None
    return state._replace(outcome="crashed", must_stay_up=True) if deployment and deployment.proof.probe else state


def _systemd_restarts(container: Container, unit: UnitName, state: RunState) -> bool:
    """Whether systemd starts a service again after this exit. A server of release 1.1.0 stays down after a 0."""
    always = program("grep", "-qx", ALWAYS_RESTART, f"{UNIT_FOLDER}/{unit.name}")
    return not (state.exit and state.exit.succeeded) or not container.shell.run(always, "reading the unit").status


def last_run(container: Container, store: JobStore) -> RunState | None:
    """Reads the state of the run that was started last. The start, the watch and the status all use this function."""
    run, unit = store.run(), job_unit(store.name)
    if run is None:
        return None
    processes = container.reader.scan()
    running = bool(unit_processes(processes, unit))
    # Asked before the events are read, so that they are complete if the unit is found inactive.
    active = running or show_unit(container.shell, unit).active
    (records,) = _read_runs(container, store, [run.id])
    events = records.events
    if run.boot is None:
        events = sorted([*events, *old_events(container, store)], key=lambda event: event.at)
        rebooted = any(process.ct_pid == 1 and age_seconds(process) < time.time() - run.at for process in processes)
    else:
        boots = [run.boot, *(event.details for event in events if event.kind == "started")]
        rebooted = not running and boots[-1] != current_boot(container)
    now = Event(int(time.time()), "now", "", container.shell.expiry(0) if container.shell.has_clock else None)
    state = _state(store, run.id, run.at, records._replace(run=run, events=events), now if running else None, rebooted)
    if active and state.outcome == "unknown":  # its last process has exited, and systemd has not recorded that yet
        return state._replace(outcome="running")
    start_failed = run.failure or was_abandoned(events)  # a module may be killed before it records the failure
    is_service_down = run.service and state.outcome == "crashed" and not (rebooted or start_failed or state.stop)
    if is_service_down and _systemd_restarts(container, unit, state):
        # systemd retries a service for ever, so an inactive one was stopped between two attempts. That runs no hook.
        return state._replace(retrying=True) if active else state._replace(stop=Stop(BY_HAND, state.ended_at or run.at))
    return state


def list_runs(
    container: Container, store: JobStore, last: RunState | None, most: int | None = None
) -> tuple[list[RunState], int]:
    """Lists the last run and `most` earlier runs that still have a log, newest first. Also counts all runs."""
    listed = container.shell.read(_LIST_LOGS(store.logs), "listing the logs", limit=MOST_RECORD_BYTES)
    started = {run_id: calendar.timegm(tuple(map(int, moment))) for run_id, *moment in _RUN_ID.findall(listed)}
    ids = sorted((run_id for run_id in started if not last or run_id != last.id), reverse=True)
    states = [last] if last else []
    for run_id, records in zip(ids, _read_runs(container, store, ids[:most])):
        rebooted = bool(records.run and records.run.boot)  # a run lacks a recorded end only if its container went down
        states.append(_state(store, run_id, started[run_id], records, None, rebooted))
    return states, len(ids) + bool(last)


def recorded_run(container: Container, store: JobStore, run_id: str) -> Run:
    """Reads one run's record, or fails as no_deployment."""
    last = store.run()
    run = last if last and last.id == run_id else _read_runs(container, store, [run_id])[0].run
    if run is None:
        raise GpuOpsError("no_deployment", f"no run {run_id} is recorded for job {store.name}")
    return run


def archive_last_run(container: Container, store: JobStore) -> None:
    """Completes the records of a run of release 1.0.0, before the next start replaces what is known of that run."""
    run = store.run()
    if run and run.boot is None:
        lines = "".join(f"{event.at} {event.kind} {event.details}\n" for event in old_events(container, store))
        store.save_history(store.history())
        store.save_run(run)
        container.shell.write(APPEND_TO_FILE(store.beside_log(run.id, "events"), lines), "recording the last run")
