"""What pct_doctor_info returns."""

from __future__ import annotations

from typing import TypedDict

from .common import NextStep


class ProblemResult(TypedDict):
    """Something that is wrong, and how to fix it. The commands are for root on the node."""

    name: str
    blocks_jobs: bool  # otherwise it is a warning
    seen: str
    advice: str
    commands: list[str]
    steps: list[NextStep]


class DoctorFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    problems: list[ProblemResult]
    checked: list[str]


class DoctorNodeFacts(TypedDict, total=False):
    """What the module says about the node."""

    problems: list[ProblemResult]
