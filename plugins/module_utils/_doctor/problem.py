"""What the doctor finds. No I/O."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.failure import Failure
from .._core.results.common import NextStep
from .._core.results.doctor import ProblemResult


class Problem(NamedTuple):
    """Something that is wrong, and how to fix it. docs/doctor.md lists the names."""

    name: str
    seen: str
    advice: str
    commands: Sequence[str] = ()  # for root on the node
    blocks_jobs: bool = True  # otherwise it is a warning
    needs_restart: bool = False  # of the container, after the commands
    needs_attach: bool = False
    steps: Sequence[NextStep] = ()


def problem_from(found: Failure, blocks_jobs: bool = True) -> Problem:
    """Makes a problem of a failure that a run would meet."""
    return Problem(found.code, found.seen, found.advice, blocks_jobs=blocks_jobs, steps=found.steps)


def for_attach(name: str, seen: str, blocks_jobs: bool = True) -> Problem:
    """Makes a problem that attach.yml fixes. The command is given once, after all problems."""
    return Problem(name, seen, "attach.yml fixes that: see below.", blocks_jobs=blocks_jobs, needs_attach=True)


def command(*argv: str | int) -> str:
    """Writes a command so that it can be pasted."""
    return shlex.join(map(str, argv))


def as_results(problems: Iterable[Problem]) -> list[ProblemResult]:
    """Lists problems in their order. Problems with the same name and advice are merged."""
    groups: dict[tuple[str, bool, str], list[Problem]] = {}
    for problem in problems:
        groups.setdefault((problem.name, problem.blocks_jobs, problem.advice), []).append(problem)
    return [
        {
            "name": name,
            "blocks_jobs": blocks_jobs,
            "seen": "; ".join(dict.fromkeys(problem.seen for problem in group)),
            "advice": advice,
            "commands": list(dict.fromkeys(line for problem in group for line in problem.commands)),
            "steps": list(group[0].steps),
        }
        for (name, blocks_jobs, advice), group in groups.items()
    ]
