"""Compares the stacks of a job's ranks. The rank whose stack differs usually blocks the others. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .._core.results.watch import StackResult

_THREAD = re.compile(r"^Thread .*$", re.MULTILINE)


class Dump(NamedTuple):
    """What py-spy printed for one process."""

    pid: int
    rank: int | None
    text: str


def _place(dump: Dump) -> str:
    """The frames of the main thread. Other threads come and go, and the headings name the process."""
    headings = _THREAD.findall(dump.text)
    frames = _THREAD.split(dump.text)[1:]
    main = next((at for at, heading in enumerate(headings) if "MainThread" in heading), 0)
    return frames[main].strip() if frames else dump.text


def compare(dumps: Iterable[Dump]) -> list[StackResult]:
    """One stack for each place that processes are at, the rarest place first."""
    by_place: dict[str, list[Dump]] = {}
    for dump in sorted(dumps, key=lambda dump: (dump.rank or 0, dump.pid)):
        by_place.setdefault(_place(dump), []).append(dump)
    most = max(map(len, by_place.values()), default=0)
    return [
        {
            "pids": [dump.pid for dump in alike],
            "ranks": [dump.rank for dump in alike if dump.rank is not None],
            "differs": len(alike) < most,
            "lines": alike[0].text.split("\n"),
        }
        for alike in sorted(by_place.values(), key=len)
    ]
