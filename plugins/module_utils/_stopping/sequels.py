"""Keeps a prompt or a unit from going on to its next command. Neither can be suspended and ended, as a script is."""

from __future__ import annotations

import os
import termios
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from .._linux.kinds import Kind
from .._linux.pipes import borrow
from .._linux.process import Identity, Process, UnitName
from .._linux.tree import Tree
from .._linux.units import is_ours
from .._target.container import Container
from .._target.signals import send_signal
from .._target.systemd import override_units
from .suspend import LONGEST_SAVE_SECONDS

# systemd drops the rest of a unit's commands if the one that runs has vanished from the unit's settings.
_NO_MORE_LINES = "ExecStart=\nExecStart=/bin/false\nExecStartPost=\n"
_NO_TIME_LIMIT = f"TimeoutStopSec={LONGEST_SAVE_SECONDS}\n"
_NO_RESTART = "Restart=no\nRestartForceExitStatus=\n"


def _waiting_prompt(tree: Tree, victim: Process) -> Process | None:
    """Finds the prompt that may go on once a victim has ended. A job in the background leaves its prompt alone."""
    child = victim
    for parent in tree.ancestors(victim):
        kind = tree.kind(parent)
        if kind is Kind.PROMPT:
            waits = parent.foreground == child.group or (parent.foreground == parent.group and parent.waits_for_child)
            return parent if waits and parent.handles("INT") else None
        if kind not in (Kind.WRAPPER, Kind.SCRIPT, Kind.OTHER):  # these may end with their child
            return None
        child = parent
    return None


class Sequels:
    """Acts on the prompts and units of one container, for the length of one stop."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._interrupted: set[Identity] = set()
        self._overrides: dict[UnitName, str] = {}

    def interrupt_prompts(self, victims: Sequence[Process], processes: Iterable[Process]) -> None:
        """Does what Ctrl-C would to each prompt that waits for a victim, and nothing to the prompt's children."""
        tree, pids = Tree(processes), {victim.pid for victim in victims}
        found = {prompt.pid: prompt for victim in victims if (prompt := _waiting_prompt(tree, victim))}
        prompts = [each for each in found.values() if each.pid not in pids and each.identity not in self._interrupted]
        for prompt in send_signal(self._container.shell, "INT", prompts):
            self._interrupted.add(prompt.identity)
            with suppress(OSError, ValueError, termios.error), os.fdopen(borrow(prompt.pid, 0), "rb", 0) as terminal:
                termios.tcflush(terminal, termios.TCIFLUSH)  # the lines that were typed ahead

    def hold_units(self, with_stages: Collection[UnitName], with_own_stop: Collection[UnitName]) -> None:
        """Takes the later lines from some units, and from others the time limit after which systemd sends KILL."""
        for name in {*with_stages, *with_own_stop}:
            self._overrides[name] = _NO_MORE_LINES * (name in with_stages) + _NO_TIME_LIMIT * (name in with_own_stop)
        override_units(self._container.shell, self._overrides)

    def leave_units(self, restarting: Iterable[UnitName]) -> None:
        """Keeps the units held for a job that is left running, and keeps these from starting that job again."""
        held, self._overrides = self._overrides, {}
        held.update({name: held.get(name, "") + _NO_RESTART for name in restarting})
        override_units(self._container.shell, held)
        for name in held:
            if not is_ours(name):
                reload = f"systemctl {'' if name.uid is None else '--user '}daemon-reload"
                self._container.outcome.note(f"Before you start {name} again, run this in the container: {reload}")

    def release_units(self) -> None:
        """Gives the units their own settings back."""
        held, self._overrides = self._overrides, {}
        override_units(self._container.shell, dict.fromkeys(held, ""))
