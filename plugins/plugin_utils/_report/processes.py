"""How the processes that were stopped, or that hold a GPU, are shown. No I/O."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...module_utils._core.mask import shorten
from ...module_utils._core.results.common import ProcessResult
from ...module_utils._core.times import duration
from .blocks import Block, Table, Verbatim, cell, cut

Columns = Mapping[str, Callable[[ProcessResult], str]]

_STOPPED: Columns = {"SIGNAL": lambda process: cell(process["signal"]), "WHY": lambda process: process["reason"]}
_HOLDING: Columns = {"CONTAINER": lambda process: cell(process["vmid"])}
_IN_THE_KERNEL: Columns = {
    "STATE": lambda process: process["state"],
    "WAITS IN": lambda process: process["wait_channel"] or "-",
}
# The numbers that a launcher gives to the processes of one run.
_NUMBERING = re.compile(r"\b(local[-_]rank|tracker_fd|pipe_handle)=\d+")
_BRIEF_WIDTH = 60
_FULL_WIDTH = 300


def _alike(processes: Sequence[ProcessResult], columns: Columns) -> list[list[ProcessResult]]:
    """Groups the processes that have one command, as the ranks of a job and their workers do."""
    groups: dict[tuple[object, ...], list[ProcessResult]] = {}
    for process in processes:
        command = _NUMBERING.sub("", process["command"])
        shown = (column(process) for column in columns.values())
        groups.setdefault((process["user"], command, *shown), []).append(process)
    return list(groups.values())


def _told_apart(command: str, others: Sequence[str], width: int) -> str:
    """Shortens a command. If another begins in the same way, the part in which they differ is kept."""
    short = shorten(command, width)
    alike = [other for other in others if other != command and shorten(other, width) == short]
    if not alike:
        return short
    same = max(len(os.path.commonprefix([command, other])) for other in alike)  # noqa: RUF071
    before = command[:same].split(" ")
    start = max(same - len(" ".join(before[-2:])), same - width // 2)  # with the option that the value belongs to
    return f"{command[: width // 3]}... {shorten(command[start:], width)}"


def _row(group: Sequence[ProcessResult], columns: Columns, command: str) -> list[str]:
    first = group[0]
    memory = [process["memory_mib"] for process in group if process["memory_mib"] is not None]
    gpus = sorted({index for process in group for index in process["gpus"]})
    return [
        str(first["pid"]),
        str(len(group)),
        first["user"],
        duration(max(process["age_seconds"] for process in group)),
        ",".join(map(str, gpus)) or "-",
        cell(sum(memory) if memory else None),
        *(column(first) for column in columns.values()),
        command,
    ]


def _blocks(title: str, processes: Sequence[ProcessResult], columns: Columns, brief: bool) -> Iterator[Block]:
    groups = _alike(processes, columns) if brief else [[process] for process in processes]
    commands = [group[0]["command"] for group in groups]
    shown = [_told_apart(each, commands, _BRIEF_WIDTH) if brief else shorten(each, _FULL_WIDTH) for each in commands]
    rows = [_row(group, columns, command) for group, command in zip(groups, shown)]
    if rows:
        yield Table(title, ["PID", "COUNT", "USER", "AGE", "GPU", "MiB", *columns, "COMMAND"], cut(rows, brief))
    for process in processes:
        if process.get("stack"):
            yield Verbatim(f"Stack of PID {process['pid']}", process["stack"].split("\n"))


def stopped_blocks(title: str, processes: Sequence[ProcessResult], brief: bool) -> Iterator[Block]:
    """Shows a reset's victims, with the signal that each got and why it was chosen."""
    return _blocks(title, processes, _STOPPED, brief)


def holder_blocks(title: str, processes: Sequence[ProcessResult], brief: bool) -> Iterator[Block]:
    """Shows the holders of GPUs, with where each runs. What a holder waits for is shown only with -v."""
    return _blocks(title, processes, _HOLDING if brief else {**_HOLDING, **_IN_THE_KERNEL}, brief)
