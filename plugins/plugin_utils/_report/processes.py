"""How the processes that were stopped, or that hold a GPU, are shown. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from ...module_utils._core.mask import shorten
from ...module_utils._core.results.common import ProcessResult
from ...module_utils._core.times import duration
from .blocks import Block, Table, Verbatim, cell, cut

Columns = Mapping[str, Callable[[ProcessResult], str]]

_STOPPED: Columns = {
    "SIGNAL": lambda process: "suspended" if process.get("suspended") else cell(process["signal"]),
    "WHY": lambda process: process["reason"],
}
_HOLDING: Columns = {
    "IN": lambda process: str(process["vmid"] or "node"),
    "STATE": lambda process: f"{process['state']} {process['wait_channel']}".strip(),
}
_BRIEF_WIDTH = 60
_FULL_WIDTH = 300


def _alike(processes: Sequence[ProcessResult], columns: Columns) -> list[list[ProcessResult]]:
    """Groups the processes that differ only in numbers, as the ranks of a job and their workers do."""
    groups: dict[tuple[object, ...], list[ProcessResult]] = {}
    for process in processes:
        command = "".join(character for character in process["command"] if not character.isdigit())
        shown = (column(process) for column in columns.values())
        groups.setdefault((process["user"], command, *shown), []).append(process)
    return list(groups.values())


def _row(group: Sequence[ProcessResult], columns: Columns, width: int) -> list[str]:
    first = group[0]
    memory = [process["memory_mib"] for process in group if process["memory_mib"] is not None]
    gpus = sorted({index for process in group for index in process["gpus"]})
    return [
        f"{first['pid']} and {len(group) - 1} more" if group[1:] else str(first["pid"]),
        first["user"],
        duration(max(process["age_seconds"] for process in group)),
        ",".join(map(str, gpus)) or "-",
        cell(sum(memory) if memory else None),
        *(column(first) for column in columns.values()),
        shorten(first["command"], width),
    ]


def _blocks(title: str, processes: Sequence[ProcessResult], columns: Columns, brief: bool) -> Iterator[Block]:
    groups = _alike(processes, columns) if brief else [[process] for process in processes]
    rows = [_row(group, columns, _BRIEF_WIDTH if brief else _FULL_WIDTH) for group in groups]
    if rows:
        yield Table(title, ["PID", "USER", "AGE", "GPU", "MiB", *columns, "COMMAND"], cut(rows, brief))
    for process in processes:
        if process.get("stack"):
            yield Verbatim(f"Stack of PID {process['pid']}", process["stack"].split("\n"))


def stopped_blocks(title: str, processes: Sequence[ProcessResult], brief: bool) -> Iterator[Block]:
    """Shows a reset's victims, with the signal that each got and why it was chosen."""
    return _blocks(title, processes, _STOPPED, brief)


def holder_blocks(title: str, processes: Sequence[ProcessResult], brief: bool) -> Iterator[Block]:
    """Shows the holders of GPUs, with where each runs and what it waits for."""
    return _blocks(title, processes, _HOLDING, brief)
