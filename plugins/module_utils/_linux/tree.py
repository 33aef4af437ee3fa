"""One container's processes as a family tree."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .kinds import Kind, kind_of, operands_of
from .process import SUSPENDED, Process, UnitName


class Tree:
    """Finds a process's parent, children and kind among the processes of one scan."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._by_pid = {process.pid: process for process in processes}
        self._children: dict[int, list[Process]] = defaultdict(list)
        self._kinds: dict[int, Kind] = {}
        self.by_unit: dict[UnitName, list[Process]] = defaultdict(list)
        for process in self:
            if self.parent(process):
                self._children[process.ppid].append(process)
            unit = process.unit
            if unit:
                self.by_unit[unit].append(process)

    def __iter__(self) -> Iterator[Process]:
        return iter(self._by_pid.values())

    def find(self, pid: int) -> Process | None:
        """The process with this PID on the node."""
        return self._by_pid.get(pid)

    def kind(self, process: Process) -> Kind:
        """Tells what a process is. An unknown program that only runs a command counts as a script."""
        if process.pid not in self._kinds:
            kind = kind_of(process)
            self._kinds[process.pid] = Kind.SCRIPT if kind is Kind.OTHER and self._runs_a_command(process) else kind
        return self._kinds[process.pid]

    def _runs_a_command(self, process: Process) -> bool:
        """Whether it does nothing but wait for a child, or was given its only child's command, as a profiler is."""
        # An editor or an R prompt also waits for its child, and may hold unsaved work.
        interactive = process.has_terminal and (process.handles("WINCH") or not operands_of(process))
        if (process.waits_for_child and not interactive) or process.frozen_as == SUSPENDED:
            return True
        children = self.children(process)
        only = children[0] if len(children) == 1 else None
        return bool(
            only and only.exe != process.exe and only.argv[1:] and process.command.endswith(" ".join(only.argv[1:]))
        )

    def parent(self, process: Process) -> Process | None:
        """Its parent, if that is in the tree."""
        parent = self._by_pid.get(process.ppid)
        # A parent younger than its child is a stranger with a reused PID.
        return parent if parent and parent is not process and parent.start <= process.start else None

    def children(self, process: Process) -> list[Process]:
        """Its children."""
        return self._children.get(process.pid, [])

    def ancestors(self, process: Process) -> Iterator[Process]:
        """Its parent, then that one's, and so on."""
        seen = {process.pid}
        parent = self.parent(process)
        while parent and parent.pid not in seen:
            seen.add(parent.pid)
            yield parent
            parent = self.parent(parent)

    def descendants(self, process: Process, enter: Callable[[Process], bool] = lambda _child: True) -> list[Process]:
        """Lists all processes below it. A branch for which `enter` is false is left out."""
        found, seen, pending = [], {process.pid}, [process]
        while pending:
            for child in self.children(pending.pop()):
                if child.pid not in seen and enter(child):
                    seen.add(child.pid)
                    found.append(child)
                    pending.append(child)
        return found
