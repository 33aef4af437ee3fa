"""What the operator asked a reset to stop and to spare."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .kinds import NEVER_PART_OF_A_JOB, Kind, runs_inline_code
from .process import UNKNOWN_MINOR, Process, UnitName
from .tree import Tree


class Policy(NamedTuple):
    """The settings that decide whom a reset stops."""

    vmid: int
    scope: str = "gpu"
    match: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    only_gpus: dict[int, str] | None = None  # UUID by minor, when gpu_devices names some
    only_indexes: tuple[int, ...] = ()  # the same GPUs, as the container numbers them
    only_units: tuple[UnitName, ...] = ()  # under scope job, that job's units
    spare: tuple[str, ...] = ()
    other_units: tuple[UnitName, ...] = ()  # of other declared jobs, which are never stopped
    named_units: tuple[UnitName, ...] = ()  # of the declared job that the run is for, on whichever GPUs it runs
    job_signals: Mapping[UnitName, str] = {}  # the gpu_reset_signal of each declared job
    signal_is_chosen: bool = False  # the operator has said which signal, or to whom

    def covers_job(self, unit: UnitName, devices: Iterable[str]) -> bool:
        """Whether the reset is about one of our own jobs, which was given the GPUs with these UUIDs."""
        if self.only_units:
            return unit in self.only_units
        if unit in (*self.other_units, *self.named_units):
            return unit in self.named_units
        return self.only_gpus is None or any(uuid in self.only_gpus.values() for uuid in devices)

    def holds_ours(self, process: Process) -> bool:
        """Whether the process holds a GPU that the reset is about."""
        if self.only_gpus is None:
            return bool(process.minors)
        return any(minor in self.only_gpus or minor == UNKNOWN_MINOR for minor in process.minors)

    def holds_others(self, process: Process) -> bool:
        """Whether the process holds a GPU outside gpu_devices."""
        return self.only_gpus is not None and any(minor not in self.only_gpus for minor in process.minors)


def first_match(patterns: Iterable[str], process: Process) -> str | None:
    """The first pattern that is found in the process's command line."""
    return next((pattern for pattern in patterns if re.search(pattern, process.command)), None)


def is_inline_script(tree: Tree, process: Process) -> bool:
    """Whether it is `sh -c '...'`, whose command line holds those of all that it runs."""
    return tree.kind(process) is Kind.SCRIPT and runs_inline_code(process)


def named_by(tree: Tree, patterns: tuple[str, ...]) -> list[Process]:
    """Finds the processes that the patterns mean. In `sh -c 'board & train'`, "board" does not mean the job's shell."""

    def matches(process: Process) -> bool:
        return any(re.search(pattern, text) for pattern in patterns for text in (process.command, process.title))

    def only_mentions(process: Process) -> bool:
        below = tree.descendants(process) if is_inline_script(tree, process) else []
        others = tree.descendants(process, lambda child: not matches(child) or is_inline_script(tree, child))
        return any(map(matches, below)) and any(child.minors for child in others)

    return [process for process in tree if matches(process) and not only_mentions(process)]


def protected_pids(tree: Tree, patterns: tuple[str, ...]) -> set[int]:
    """Finds the protected processes. That covers a process's workers, but not the jobs that it merely hosts."""
    if not patterns:
        return set()
    protected = set()
    # A process without a readable command line may be the protected one.
    for process in (*named_by(tree, patterns), *(process for process in tree if process.opaque)):
        protected.add(process.pid)
        if tree.kind(process) not in NEVER_PART_OF_A_JOB and not is_inline_script(tree, process):
            protected.update(child.pid for child in tree.descendants(process))
    return protected


def spared_pids(tree: Tree, patterns: tuple[str, ...]) -> set[int]:
    """Finds the processes that gpu_reset_spare keeps. A fork of one that took a GPU is a job, despite its name."""
    if not patterns:
        return set()
    named = {process.pid: process for process in named_by(tree, patterns)}

    def is_job(process: Process) -> bool:
        parent = named.get(process.ppid)
        took_gpu = parent is not None and (process.listed_mib or process.minors - parent.minors)
        return bool(process.forked_without_exec and took_gpu)

    jobs = [process for process in named.values() if is_job(process)]
    return set(named) - {process.pid for job in jobs for process in (job, *tree.descendants(job))}


def kept_pids(tree: Tree, policy: Policy) -> set[int]:
    """Finds the processes that the operator wants alive afterwards."""
    return protected_pids(tree, policy.protect) | spared_pids(tree, policy.spare)
