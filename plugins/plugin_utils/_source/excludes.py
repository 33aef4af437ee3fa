"""Which paths the lines of gpu_deploy_exclude leave out."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Sequence
from fnmatch import fnmatchcase

_CLASSES = {
    b"alnum": rb"a-zA-Z0-9",
    b"alpha": rb"a-zA-Z",
    b"blank": rb" \t",
    b"cntrl": rb"\x00-\x1f\x7f",
    b"digit": rb"0-9",
    b"graph": rb"!-~",
    b"lower": rb"a-z",
    b"print": rb" -~",
    b"punct": re.escape(string.punctuation.encode()),
    b"space": rb" \t\n\r",
    b"upper": rb"A-Z",
    b"xdigit": rb"0-9a-fA-F",
}
_NOTHING = rb"(?!)"
# One member of a [set]: a named class, or a character with the end of its range if it has one.
_MEMBER = re.compile(rb"\[:([^]]*):\]|\\?(.)(?:-(?!\])\\?(.))?", re.DOTALL)


def _character_set(glob: bytes, start: int) -> tuple[bytes, int]:
    """The expression for the set whose [ lies before `start`, and where the glob goes on."""
    negated = glob[start : start + 1] in (b"!", b"^")
    first = at = start + negated
    members = b""
    while at == first or glob[at : at + 1] != b"]":
        member = _MEMBER.match(glob, at)
        if not member or (member[1] is not None and member[1] not in _CLASSES):
            return _NOTHING, len(glob)
        named, low, high = member.groups()
        members += _CLASSES[named] if named else re.escape(low) + b"-" + re.escape(max(low, high or low))
        at = member.end()
    return rb"(?!/)[" + (b"^" if negated else b"") + members + b"]", at + 1


def _expression(glob: bytes) -> bytes:
    """A glob as git reads it: only ** between slashes crosses folders."""
    pieces, at = [], 0
    while at < len(glob):
        stars = len(glob[at:]) - len(glob[at:].lstrip(b"*"))
        character, after = glob[at : at + 1], glob[at + stars : at + stars + 1]
        begins_name = at == 0 or glob[at - 1 : at] == b"/"
        if stars > 1 and begins_name and after in (b"/", b""):
            piece, at = (rb"(?:.*/)?" if after else rb".+"), at + stars + 1
        elif stars:
            piece, at = (rb"(?=[^/])[^/]*" if begins_name else rb"[^/]*"), at + stars
        elif character == b"[":
            piece, at = _character_set(glob, at + 1)
        elif character == b"\\":
            piece, at = re.escape(glob[at + 1 : at + 2]) or _NOTHING, at + 2
        else:
            piece, at = (rb"[^/]" if character == b"?" else re.escape(character)), at + 1
        pieces.append(piece)
    return b"".join(pieces)


def _gitignore_line(line: str) -> bytes:
    """An expression for the paths that the line ignores, where a folder's path ends in a slash."""
    if line.startswith(("#", "!")):
        return _NOTHING
    glob = os.fsencode(line.removesuffix("/"))
    start = b"" if b"/" in glob else rb"(?:.*/)?"
    end = b"/" if line.endswith("/") else rb"(?:/|\Z)"
    return start + _expression(glob.removeprefix(b"/")) + end


class Excludes:
    """Each line is read twice, as git would and as a plain glob, and leaves out what either reading fits."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._globs = [re.sub(r"^\./", "/", line).removeprefix("**/").rstrip("/") for line in lines]
        self._gitignore = re.compile(b"|".join([_NOTHING, *map(_gitignore_line, lines)]), re.DOTALL)

    def as_gitignore(self, name: str, is_folder: bool) -> bool:
        """Whether one of the lines, alone in a .gitignore, would ignore the path or a folder above it."""
        return bool(self._gitignore.match(os.fsencode(f"{name}/" if is_folder else name)))

    def as_globs(self, name: str) -> bool:
        """Whether a line fits the path as a plain glob, in which * crosses folders and a last slash is ignored."""
        parts = name.split("/")
        for glob in self._globs:
            candidates = ["/".join(parts[: depth + 1]) for depth in range(len(parts))] if "/" in glob else parts
            if any(fnmatchcase(candidate, glob.lstrip("/")) for candidate in candidates):
                return True
        return False
