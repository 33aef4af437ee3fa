"""Whose turn it is to get TERM, so that a job can write its checkpoint while its workers live. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._linux.kinds import PLUMBING, Kind
from .._linux.process import Identity
from .plan import Victim


def is_program(victim: Victim) -> bool:
    return bool(victim.process.minors) or victim.kind not in PLUMBING


def jobs_at_work(victims: Sequence[Victim], first_seen: Collection[Identity]) -> set[Identity]:
    """The jobs in which a program from before the reset still runs."""
    return {each.job for each in victims if is_program(each) and each.process.identity in first_seen}


def due_for_term(victims: Sequence[Victim], first_seen: Collection[Identity]) -> list[Victim]:
    by_pid = {victim.process.pid: victim for victim in victims}
    at_work = jobs_at_work(victims, first_seen)

    def under_a_program(victim: Victim) -> bool:
        parent = by_pid.get(victim.process.ppid)
        for _step in victims:  # bounded, since a scan is no snapshot and may show a cycle
            if parent is None or is_program(parent):
                break
            parent = by_pid.get(parent.process.ppid)
        return parent is not None

    def must_wait(victim: Victim) -> bool:
        # Ended early, tee breaks the program's output, su kills it after 2 s, and an anchor takes its workers along.
        would_cut_short = victim.kind is not Kind.SCRIPT or victim.anchor
        return not is_program(victim) and would_cut_short and victim.job in at_work

    return [victim for victim in victims if not under_a_program(victim) and not must_wait(victim)]
