"""Shell code as named functions, which take their data as arguments. No I/O."""

from __future__ import annotations

import shlex
import textwrap
from collections.abc import Iterable, Sequence


class Script:
    """Commands for /bin/sh, and the definitions of the functions that they call. `a + b` runs one after the other."""

    def __init__(self, commands: Sequence[str] = (), definitions: Sequence[str] = ()) -> None:
        self.commands = tuple(commands)
        self.definitions = tuple(dict.fromkeys(definitions))

    def __add__(self, other: Script) -> Script:
        return in_turn([self, other])

    def __str__(self) -> str:
        return "\n".join([*self.definitions, *(self.commands or [":"])])


class ShellFunction:
    """One POSIX shell function, `name() { ... }`, and the functions that it calls.

    Calling it gives a script. Its arguments are quoted, and show in no process's command line.
    """

    def __init__(self, source: str, *needs: ShellFunction) -> None:
        source = textwrap.dedent(source).strip()
        self.name = source.partition("(")[0]
        self.definitions: tuple[str, ...] = (*(found for needed in needs for found in needed.definitions), source)

    def __call__(self, *arguments: str | int) -> Script:
        return Script(program(self.name, *arguments).commands, self.definitions)


def program(*argv: str | int) -> Script:
    """A script that runs one program."""
    return Script([shlex.join(map(str, argv))])


def in_turn(scripts: Iterable[Script]) -> Script:
    """One script that runs all of these."""
    parts = list(scripts)
    return Script(
        [command for part in parts for command in part.commands],
        [definition for part in parts for definition in part.definitions],
    )
