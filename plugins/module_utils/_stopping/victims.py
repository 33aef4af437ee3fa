"""What planning a reset takes and gives, as plain values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from .._core.failure import Failure
from .._linux.kinds import Kind
from .._linux.process import Identity, Process, UnitName


class Victim(NamedTuple):
    """A process that the reset ends."""

    process: Process
    reason: str
    job: Identity  # the same for all of one job
    kind: Kind
    watched: bool = False  # systemd, Docker or a supervisor acts when it ends
    left_to_systemd: bool = False  # stopping its unit ends it, so it needs no signal of ours
    ignored_term: bool = False  # when it was first seen. One that is saving may ignore a second TERM
    unit_signal: str = "TERM"  # its unit's KillSignal
    job_signal: str | None = None  # its declared job's own gpu_reset_signal
    stopped_by_unit: bool = False  # its unit has a stop of its own, which takes the place of our signal


class Waiter(NamedTuple):
    """A script that waits for a spared parent of the job. It must not continue if that parent ends with the job."""

    script: Process
    child: Process


class Plan(NamedTuple):
    """Whom to stop."""

    victims: list[Victim]
    units: list[UnitName]  # to be stopped
    spared_parents: list[Process]  # they started a job, and keep running
    refusals: list[Failure]
    waiters: list[Waiter]
    job_of_unit: dict[UnitName, Identity]  # a unit is stopped once this job has saved
    hosts: Sequence[tuple[Process, Identity]] = ()  # spared parents of several workers, each with their job


class Answers(NamedTuple):
    """What Docker, Podman and the scripts' own text say, which a process table does not show. All by node PID."""

    clients: Mapping[int, int] = MappingProxyType({})  # the first process of the container that a client is attached to
    wrapping_units: Mapping[int, UnitName] = MappingProxyType({})  # the unit that runs a container, by its first one
    waiting_for_all: Collection[int] = ()  # scripts whose last command is `wait`


class ResetProgress(NamedTuple):
    """What a reset under way has already decided."""

    since: int  # clock ticks
    victims: Mapping[Identity, Victim] = MappingProxyType({})
    units: Collection[UnitName] = ()
    restarters: Collection[Identity] = ()
