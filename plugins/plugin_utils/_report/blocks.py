"""The pieces that a report is shown in, before they are formatted as terminal text or as Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Union

_BRIEF_ROWS = 20


class Table(NamedTuple):
    """Aligned columns."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


class Verbatim(NamedTuple):
    """Lines that are shown as they are: a log, a stack, or a command to paste."""

    title: str
    lines: Sequence[str]
    pasteable: bool = False


class FailureBlock(NamedTuple):
    """A failure and its next step."""

    seen: str
    advice: str
    commands: Sequence[str] = ()


class Remark(NamedTuple):
    """A line of prose, and the commands that it speaks of."""

    text: str
    commands: Sequence[str]


Block = Union[Table, Verbatim, FailureBlock, Remark, str]  # a string is one line of prose


def cell(value: object) -> str:
    """Writes a value for a table, with a dash where there is none."""
    return "-" if value is None else str(value)


def counted(count: int, one: str, many: str) -> str:
    """Writes a number with its noun."""
    return f"{count} {one if count == 1 else many}"


def cut(rows: list[list[str]], brief: bool) -> list[list[str]]:
    """Shortens a long table, unless all of it was asked for."""
    if not brief or len(rows) <= _BRIEF_ROWS:
        return rows
    return [*rows[:_BRIEF_ROWS], [""] * (len(rows[0]) - 1) + [f"and {len(rows) - _BRIEF_ROWS} more (-v lists all)"]]
