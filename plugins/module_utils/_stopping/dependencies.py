"""Follows the dependencies between units: what stops with a job's unit, and what can start it again. No I/O."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Collection, Iterable, Mapping

from .._linux.process import UnitName
from .._linux.units import Unit, is_ours

_MOST_FOLLOWED = 50


def _reachable(first: Iterable[UnitName], neighbours: Callable[[UnitName], Iterable[str]]) -> list[UnitName]:
    found: list[UnitName] = []
    pending = list(first)
    while pending and len(found) < _MOST_FOLLOWED:
        name = pending.pop(0)
        if name not in found:
            found.append(name)
            pending += [name._replace(name=other) for other in neighbours(name)]
    return found


def stopped_along_with(name: UnitName, units: Mapping[UnitName, Unit]) -> list[UnitName]:
    """Lists the active units that systemd stops however this one ends: those bound to it, and all that need those.

    A unit that is not in `units` is listed, so that the caller can ask about it.
    """

    def dependants(other: UnitName) -> tuple[str, ...]:
        unit = units.get(other, Unit())
        if other == name:
            return unit.bound_by
        return unit.bound_by + unit.needed_by if unit.active else ()

    return [other for other in _reachable([name], dependants)[1:] if units.get(other, Unit()).active]


def _command(verb: str, name: UnitName) -> str:
    command = f"systemctl {'' if name.uid is None else '--user '}{verb} {shlex.quote(name.name)}"
    return command if name.uid is None else f"{command}, as that user"


def notes_on_units(stopped: Collection[UnitName], show: Callable[[UnitName], Unit]) -> list[str]:
    """Names what is left alone and can start these units again, however indirectly, and other side effects."""
    notes = []
    for name in stopped:
        if show(name).starts_at_boot and not is_ours(name):
            notes.append(f"{name} starts again at boot. To prevent that: {_command('disable', name)}.")
        for starter in _reachable([name], lambda other: show(other).started_by):
            way = "" if starter == name else f", through {starter}"
            for trigger in (name._replace(name=other) for other in show(starter).triggers):
                if trigger not in stopped and show(trigger).active:
                    notes.append(
                        f"{trigger} may start {name} again{way}. To prevent that: {_command('stop', trigger)}."
                    )
        for dependant in (name._replace(name=other) for other in show(name).needed_by if other.endswith(".service")):
            if dependant not in stopped and show(dependant).active:
                notes.append(f"{dependant} depends on {name}, and is left running.")
    return notes
