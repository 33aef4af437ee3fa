"""Matches paths against globs, one name at a time, so that a walk can skip a whole folder. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import reduce


class Globs:
    """What is left to match of some globs, at one place in a tree. A match includes all that lies below it."""

    def __init__(self, rests: Iterable[tuple[str, ...]]) -> None:
        self._rests = set()
        for rest in rests:
            self._rests.add(rest)
            while rest[:1] == ("**",):  # it may stand for no name at all
                rest = rest[1:]
                self._rests.add(rest)
        self.matches = () in self._rests
        self.can_match = bool(self._rests)

    @classmethod
    def of(cls, patterns: Iterable[str]) -> Globs:
        """Starts at the top of the tree."""
        return cls(tuple(part for part in pattern.split("/") if part not in ("", ".")) for pattern in patterns)

    def below(self, name: str) -> Globs:
        """Goes down by one name."""
        if self.matches or not self.can_match:
            return self
        fitting = (rest for rest in self._rests if name == rest[0] or fnmatchcase(name, rest[0]))
        return Globs(rest if rest[0] == "**" else rest[1:] for rest in fitting)

    def cover(self, path: str) -> bool:
        """Whether a path below this place matches."""
        return reduce(Globs.below, path.split("/"), self).matches

    def plain_names(self) -> list[str] | None:
        """Lists the only names that can match here, or returns None if the folder has to be listed."""
        names = sorted({rest[0] if rest else "*" for rest in self._rests})
        return None if any(sign in name for name in names for sign in "*?[") else names
