"""What pct_exec returns."""

from __future__ import annotations

from typing import TypedDict


class ExecResult(TypedDict):
    """One command, and its result."""

    command: str
    deployment: int
    user: str
    folder: str
    status: int | None  # None in check mode, and when the command ran out of time
    output: list[str] | None  # None in check mode


class ExecFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    exec: ExecResult
