"""What the operator asked a reset to stop and to spare."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .kinds import HOSTS, Kind, runs_inline_code
from .process import UNKNOWN_MINOR, Process, UnitName
from .tree import Tree


class Policy(NamedTuple):
    vmid: int
    scope: str = "gpu"
    match: tuple[str, ...] = ()
    protect: tuple[str, ...] = ()
    only_gpus: dict[int, str] | None = None  # UUID by minor, when gpu_devices names some
    only_units: tuple[UnitName, ...] = ()  # under scope job, that job's units

    def holds_ours(self, process: Process) -> bool:
        if self.only_gpus is None:
            return bool(process.minors)
        return any(minor in self.only_gpus or minor == UNKNOWN_MINOR for minor in process.minors)

    def holds_others(self, process: Process) -> bool:
        return self.only_gpus is not None and any(minor not in self.only_gpus for minor in process.minors)


def first_match(patterns: Iterable[str], process: Process) -> str | None:
    return next((each for each in patterns if re.search(each, process.command)), None)


def protected_pids(tree: Tree, patterns: tuple[str, ...]) -> set[int]:
    """Protection covers a process's workers, whatever their titles, but not the jobs that it merely hosts."""
    protected = set()
    for process in tree if patterns else ():
        # Without a command line there is no telling that it is not the protected one.
        if process.opaque or first_match(patterns, process) or any(re.search(each, process.title) for each in patterns):
            protected.add(process.pid)
            kind = tree.kind(process)
            if kind not in HOSTS and not (kind is Kind.SCRIPT and runs_inline_code(process)):
                protected.update(child.pid for child in tree.descendants(process))
    return protected
