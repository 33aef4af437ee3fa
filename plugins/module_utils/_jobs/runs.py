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
from .._core.tracebacks import INTERRUPT
from .._linux.process import Process, UnitName
from .._linux.procfs import age_seconds
from .._linux.script import ShellFunction, in_turn, program
from .._linux.units import job_unit
from .._target.container import Container
from .._target.systemd import show_unit
from .checks import UNIT_FOLDER, ends_at_a_failure, may_hide_a_failure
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
    parse_exit,
    recorded_doubt,
    was_abandoned,
)
from .formats import run_of
from .oneoff import context_with_all_gpus
from .outputs import Outputs
from .store import APPEND_TO_FILE, MOST_RECORD_BYTES, PRINT_IF_THERE, JobStore

ALWAYS_RESTART = "Restart=always"
EVIDENCE = "evidence.txt"  # the ending of the file in which the watch keeps what it found
RECENT_RUNS = 10  # only their logs are searched for errors when runs are listed
_RUNS_PER_READ = 200
_MOST_EVENTS = 1000
_ANSWER_TO_A_SIGNAL = re.compile(f"{INTERRUPT}|SignalException")  # the second is torchrun's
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
    }""",
    PRINT_IF_THERE,
)
# Release 1.0.0 kept only the last run's status, in a file of its own.
_PRINT_OLD_EXIT = ShellFunction("""
    print_old_exit() {
      [ ! -s "$1" ] || echo "$(stat -c %Y "$1") ended $(cat "$1")"
    }""")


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
    despite_0: str = ""  # why it has crashed although it exited with 0. Completes "It exited with 0, ..."
    retrying: bool = False  # systemd is about to start it again
    doubt: str = ""  # why it may not have crashed after all, so that only a person should start it again
    attempts: Sequence[int] = ()  # how many seconds each of systemd's latest failed starts lasted


class _Records(NamedTuple):
    run: Run | None
    events: list[Event]
    findings: list[tuple[str, str]]  # the time and the summary of each, oldest first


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
            [store.beside_log(run_id, ending) for ending in ("json", "events", EVIDENCE)]
            for run_id in ids[first : first + _RUNS_PER_READ]
        )
        script = in_turn(_PRINT_RUN(record, events, _MOST_EVENTS, evidence) for record, events, evidence in files)
        parts += container.shell.read(script, "reading the runs", limit=MOST_RECORD_BYTES).split("\0")[:-1]
    found = []
    for run_id, record, events, evidence in zip(ids, parts[::3], parts[1::3], parts[2::3]):
        run = load_record(store.beside_log(run_id, "json"), record, run_of) if record else None
        remember_secrets(secret_values(run.env or {}) if run else [])
        found.append(_Records(run, parse_events(events), _FINDING.findall(evidence)))
    return found


def _old_events(container: Container, store: JobStore) -> list[Event]:
    """Makes events of what a unit of release 1.0.0 wrote. It cannot tell a stop from a TERM by someone else."""
    events = parse_events(container.shell.read(_PRINT_OLD_EXIT(f"{store.folder}/job.exit"), "reading the status"))
    if events and parse_exit(events[0].details).signal == "TERM":
        events.insert(0, Event(events[0].at, "stopping", "unknown"))
    return events


def _state(run_id: str, log: str, at: int, records: _Records, running: bool, rebooted: bool) -> RunState:
    run, events, findings = records
    ending = ending_of(events, running, rebooted, bool(run and run.failure), int(time.time()))
    restarts = max(0, sum(event.kind == "started" for event in events) - 1)
    # A run that has ended by itself has outlived any stall that a pass found earlier.
    since = iso_time(ending.at) if ending.at and ending.outcome != "stopped" else ""
    finding = next((summary for found_at, summary in findings if found_at >= since), "")
    state = RunState(run_id, log, at, run, ending.outcome, ending.exit, ending.at, ending.stop, restarts, finding)
    return state._replace(attempts=failed_attempts(events))


def _judge_term(container: Container, store: JobStore, state: RunState) -> RunState:
    """Finds a crash behind a TERM, which a script with `trap "kill 0" EXIT` sends to itself."""
    run, by_term = state.run, state.outcome == "crashed" and state.exit and state.exit.signal == "TERM"
    deployment = store.history().numbered(run.deployment) if run and by_term else None
    death = Outputs(container, state.log, state.ended_at).last_death() if deployment else None
    if not (run and deployment and death) or death.work_followed or _ANSWER_TO_A_SIGNAL.search(death.error):
        return state
    context = context_with_all_gpus(container, deployment, run.rank_env)
    if not may_hide_a_failure(container, context, deployment.job.command or ""):
        return state
    doubt = "a person may have sent that TERM. If the script runs kill 0, remove that: systemd ends what is left"
    return state._replace(doubt=doubt)


def _judge_success(container: Container, store: JobStore, state: RunState, events: Sequence[Event]) -> RunState:
    """Turns an exit with 0 into a crash if the job is a server, or a script whose program died."""
    run = state.run
    deployment = store.history().numbered(run.deployment) if run and state.outcome == "finished" else None
    if not run or not deployment:
        return state
    if run.service and deployment.proof.probe:
        return state._replace(outcome="crashed", despite_0="although a server has to stay up")
    if any(event.kind == "completed" for event in events):
        return state
    out_of_memory = bool(state.exit and state.exit.had_oom_kill)
    how = "was killed for lack of memory" if out_of_memory else "died of an uncaught error"
    crashed = state._replace(outcome="crashed", despite_0=f"but it is a script whose program {how}")
    death = Outputs(container, state.log, state.ended_at).last_death()
    if state.finding.startswith("crashed") and not death:  # a later run may have overwritten the log with the error
        return crashed
    if not (out_of_memory or death):
        return state
    context, command = context_with_all_gpus(container, deployment, run.rank_env), deployment.job.command or ""
    if not may_hide_a_failure(container, context, command):  # then the 0 comes from the program itself
        return state
    if death and death.work_followed and not out_of_memory:
        doubt = "its script did other work after that error. If the script expects it, begin it with set -eo pipefail"
        return state if ends_at_a_failure(container, context, command) else crashed._replace(doubt=doubt)
    if death and death.error == INTERRUPT and state.exit:
        return crashed._replace(exit=state.exit._replace(signal="INT"))
    return crashed


def _systemd_restarts(container: Container, unit: UnitName, state: RunState) -> bool:
    """Whether systemd starts a service again after this exit. A server of release 1.1.0 stays down after a 0."""
    always = program("grep", "-qx", ALWAYS_RESTART, f"{UNIT_FOLDER}/{unit.name}")
    return not state.despite_0 or not container.shell.run(always, "reading the unit").status


def last_run(container: Container, store: JobStore) -> RunState | None:
    """Reads the state of the run that was started last. The start, the watch and the status all use this function."""
    run, unit = store.run(), job_unit(store.name)
    if run is None:
        return None
    processes = container.reader.scan()
    running = bool(unit_processes(processes, unit))
    # Asked before the events are read, so that they are complete if the unit is found inactive.
    active = running or show_unit(container.shell, unit).active
    ((_copy, events, findings),) = _read_runs(container, store, [run.id])
    if run.boot is None:
        old = _old_events(container, store)
        events = sorted([*events, *old], key=lambda event: event.at)
        rebooted = any(process.ct_pid == 1 and age_seconds(process) < time.time() - run.at for process in processes)
    else:
        boots = [run.boot, *(event.details for event in events if event.kind == "started")]
        rebooted = not running and boots[-1] != current_boot(container)
    state = _state(run.id, run.log, run.at, _Records(run, events, findings), running, rebooted)
    state = _judge_term(container, store, _judge_success(container, store, state, events))
    if state.outcome == "crashed" and state.ended_at and not state.doubt:  # the log may have been rotated since
        state = state._replace(doubt=recorded_doubt(events, state.ended_at))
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
        state = _state(run_id, store.beside_log(run_id, "log"), started[run_id], records, False, rebooted)
        is_worth_a_search = len(states) < RECENT_RUNS or state.finding
        states.append(_judge_success(container, store, state, records.events) if is_worth_a_search else state)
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
        lines = "".join(f"{event.at} {event.kind} {event.details}\n" for event in _old_events(container, store))
        store.save_history(store.history())
        store.save_run(run)
        container.shell.write(APPEND_TO_FILE(store.beside_log(run.id, "events"), lines), "recording the last run")
