"""Holds, which keep every operator from stopping a container's jobs. docs/formats.md describes the stored format."""

from __future__ import annotations

import syslog
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._core.mask import mask
from .._core.records import dump_record, load_record
from .._core.results.hold import HoldResult
from .._core.times import iso_time
from .._gpu.reading import Reading
from .._linux.process import Process, UnitName
from .._linux.script import ShellFunction
from .._linux.tree import Tree
from .._linux.units import Unit, is_ours, units_of_job
from .container import Container
from .secrets import STATE_ROOT

HOLDS_FILE = f"{STATE_ROOT}/.holds.json"  # no job's name begins with a dot
_MOST_BYTES = 512 * 1024
_MOST_OVERRIDES = 20
_IF_UNREADABLE = (
    "Ask your colleagues whether they hold a job there. Then start afresh: "
    "hold.yml -e gpu_hold_for=0 -e gpu_hold_override=true."
)

# The first line tells an empty file, which is damaged, from none.
_READ = ShellFunction("""
    read_holds() {
      [ -e "$1" ] || [ -L "$1" ] || return 0
      echo found
      [ ! -f "$1" ] || head -c "$2" -- "$1"
    }""")
_WRITE = ShellFunction("""
    write_holds() {
      mkdir -p "${1%/*}"
      printf %s "$2" >"$1.new" || { rm -f "$1.new"; return 1; }
      sync "$1.new"
      [ ! -d "$1" ] || rmdir "$1"
      mv -f "$1.new" "$1"
      sync "${1%/*}"
    }""")


class Hold(NamedTuple):
    """One operator's claim on a container, or on some of its GPUs."""

    by: str
    reason: str
    at: int  # seconds since 1970, by the node's clock
    until: int
    gpus: dict[str, int]  # each one's index in the container, by UUID; empty for the whole container
    overrides: list[tuple[str, int]]  # who overrode the hold, and when
    job: str | None = None  # if it is only for this job. It then names no GPUs

    def covers(self, uuids: Collection[str]) -> bool:
        """Says whether the hold covers one of these GPUs. An empty list means the whole container."""
        return not self.gpus or not uuids or any(uuid in self.gpus for uuid in uuids)

    def __str__(self) -> str:
        what = f"GPU {', '.join(map(str, self.gpus.values()))}" if self.gpus else "the container"
        what = f"job {self.job}" if self.job else what
        return f"{self.by} holds {what} until {iso_time(self.until)}: {self.reason}"

    def as_result(self) -> HoldResult:
        """Describes the hold for the report."""
        return {
            "by": self.by,
            "reason": self.reason,
            "at": iso_time(self.at),
            "until": iso_time(self.until),
            "seconds_left": max(0, self.until - int(time.time())),
            "gpus": list(self.gpus.values()),
            "job": self.job,
            "overrides": [{"by": by, "at": iso_time(at)} for by, at in self.overrides],
        }


def _hold_of(data: Mapping[str, Any]) -> Hold:
    return Hold(
        by=str(data["by"]),
        reason=str(data["reason"]),
        at=int(data["at"]),
        until=int(data["until"]),
        gpus={uuid: int(index) for uuid, index in data["gpus"].items()},
        overrides=[(str(by), int(at)) for by, at in data["overrides"]],
        job=str(data["job"]) if data.get("job") else None,
    )


def _holds_of(data: Mapping[str, Any]) -> list[Hold]:
    return [_hold_of(hold) for hold in data["holds"]]


def read_holds(container: Container) -> list[Hold]:
    """Returns the holds that have not expired. A file that cannot be read fails as bad_record."""
    status, said = container.shell.run(_READ(HOLDS_FILE, _MOST_BYTES), f"reading {HOLDS_FILE}")
    if not status and not said:
        return []
    afresh = next_step("hold", gpu_hold_for="0", gpu_hold_override="true")
    holds = load_record(HOLDS_FILE, said.partition("\n")[2], _holds_of, if_damaged=_IF_UNREADABLE, steps=[afresh])
    return [hold for hold in holds if hold.until > time.time()]


def save_holds(container: Container, holds: Iterable[Hold]) -> None:
    """Replaces the holds, whole or not at all, and flushes the file to the disk."""
    text = dump_record({"holds": [hold._asdict() for hold in holds]})
    container.shell.write(_WRITE(HOLDS_FILE, text), f"writing {HOLDS_FILE}")


def holds_over(container: Container, uuids: Collection[str]) -> list[Hold]:
    """Returns the holds on the job gpu_job_name, and on any of these GPUs, or on any at all if none is given."""
    name = container.settings.job.name
    return [hold for hold in read_holds(container) if hold.covers(uuids) and hold.job in (None, name)]


def record_holds(container: Container) -> None:
    """Puts the holds into the container's result. A file that cannot be read is a failure there."""
    try:
        container.outcome.facts["holds"] = [hold.as_result() for hold in read_holds(container)]
    except GpuOpsError as error:
        if error.failure.code != "bad_record":
            raise
        container.outcome.failures.append(error.failure)


def write_journal(container: Container, event: str) -> None:
    """Says in the node's journal what the operator did about a hold."""
    syslog.openlog("gpuops")
    syslog.syslog(syslog.LOG_NOTICE, mask(f"hold by {container.operator}: container {container.vmid}: {event}"))


def _gpus_of_jobs(
    container: Container, reading: Reading, victims: Iterable[Process], units: Mapping[UnitName, Unit]
) -> dict[UnitName | int, set[str]]:
    """Maps each job among the victims to the UUIDs of its GPUs. An empty set stands for any GPU.

    `units` are those of our own units that the reset stops.
    """
    uuid_of = {card.minor: card.uuid for card in container.view.cards if card.uuid}
    uuid_of.update({gpu.minor: gpu.uuid for gpu in reading.gpus if gpu.minor is not None})
    tree = Tree(victims)
    jobs: dict[UnitName | int, list[Process]] = defaultdict(list)
    jobs.update({name: [] for name in units})  # a service between two restarts has no process
    for process in tree:
        unit, topmost = process.unit, [process, *tree.ancestors(process)][-1]
        jobs[unit if unit and is_ours(unit) else topmost.pid].append(process)
    found = {}
    for job, processes in jobs.items():
        minors = {minor for process in processes for minor in process.minors}
        given = units[job].devices if isinstance(job, UnitName) and job in units else ()
        # A job that is still loading may be about to take any GPU that the reset is for.
        uuids = {*given, *(uuid_of.get(minor, "") for minor in minors)} or set((reading.only_gpus or {}).values())
        found[job] = set() if "" in uuids else uuids
    return found


def _binding(holds: Iterable[Hold], jobs: Mapping[UnitName | int, set[str]]) -> list[Hold]:
    def binds(hold: Hold) -> bool:
        return (
            any(unit in jobs for unit in units_of_job(hold.job)) if hold.job else any(map(hold.covers, jobs.values()))
        )

    return [hold for hold in holds if binds(hold)]


def hold_obstacles(
    container: Container, reading: Reading, victims: Iterable[Process], units: Mapping[UnitName, Unit]
) -> list[Failure]:
    """Returns a failure for each hold that forbids stopping these processes, unless gpu_hold_override is set."""
    jobs = _gpus_of_jobs(container, reading, victims, units)
    try:
        obstacles = [failure("held", str(hold)) for hold in _binding(read_holds(container), jobs)] if jobs else []
    except GpuOpsError as error:
        if error.failure.code != "bad_record":
            raise
        obstacles = [failure("held", f"the job may be under a hold: {error.failure.seen}", error.failure.advice)]
    if not container.settings.hold.override:
        return obstacles
    for obstacle in obstacles:
        container.outcome.note(f"Overridden by gpu_hold_override: {obstacle.seen}")
    return []


def record_override(
    container: Container, reading: Reading, victims: Iterable[Process], units: Mapping[UnitName, Unit]
) -> None:
    """Records, in the journal and with each hold, that gpu_hold_override overrode it. Never fails the stop."""
    jobs = _gpus_of_jobs(container, reading, victims, units) if container.settings.hold.override else {}
    if not jobs:
        return
    try:
        holds = read_holds(container)
        passed = _binding(holds, jobs)
        for hold in passed:
            write_journal(container, f"overridden: {hold}")
            hold.overrides[:] = [*hold.overrides, (container.operator, int(time.time()))][-_MOST_OVERRIDES:]
        if passed:
            save_holds(container, holds)
    except GpuOpsError as error:
        write_journal(container, f"overridden, and not recorded in the container: {error.failure.seen}")
        container.outcome.note(f"The override is only in the node's journal: {error.failure.seen}.")
