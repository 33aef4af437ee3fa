"""Finds a known value in text, also where a program has printed it escaped. No I/O."""

from __future__ import annotations

import html
import re
from functools import cache

MOST_GROWTH = 16  # characters that one character of a value may become when it is escaped
# Each round of escaping doubles the backslashes, so their number says nothing.
_BACKSLASH = r"(?:\\|%(?:25)?5[Cc])"
_BACKSLASHES = _BACKSLASH + "{0,15}"
_LETTER_AFTER_BACKSLASH = {"\n": "n", "\r": "r", "\t": "t", "\b": "b", "\f": "f"}
_SHELL_QUOTES = r"""'\\*"'\\*"'|'\\+''"""  # a single quote inside single quotes
_PARTS = re.compile(r"(?P<plain>[A-Za-z0-9]+)|(?P<space>(?:\\*\s)+)|(?P<slashes>\\+)|.", re.ASCII | re.DOTALL)


def _spellings(character: str) -> str:
    """Returns a pattern for one character as Python, JSON, a shell, a URL or HTML may write it."""
    utf8 = character.encode("utf-8", "surrogatepass")
    utf16 = character.encode("utf-16-be", "surrogatepass")
    coded = [
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        r"\\+".join(f"x{byte:02x}" for byte in utf8),
        r"\\+".join(f"{byte:03o}" for byte in utf8),
        r"\\+".join(f"u{utf16[at : at + 2].hex()}" for at in range(0, len(utf16), 2)),
        f"x{ord(character):02x}",
        f"U{ord(character):08x}",
    ]
    literal = [html.escape(character), character, _LETTER_AFTER_BACKSLASH.get(character, character)]
    special = {"'": [_SHELL_QUOTES], " ": [r"\+"]}.get(character, [])
    return "|".join([*special, f"(?i:{'|'.join(dict.fromkeys(coded))})", *map(re.escape, dict.fromkeys(literal))])


def _pattern_of_part(part: re.Match[str]) -> str:
    if part["plain"]:
        return part[0]
    if part["slashes"]:
        # Before an escaped character, that character's own pattern takes the backslashes.
        following = part.string[part.end() : part.end() + 1]
        return rf"{_BACKSLASH}{{1,{MOST_GROWTH * len(part[0])}}}" if re.match(r"[A-Za-z0-9]|\Z", following) else ""
    if part["space"]:
        # Messages and tables put one blank for any run of white space.
        written = "|".join(map(_spellings, dict.fromkeys(part[0].replace("\\", ""))))
        return rf"(?:{_BACKSLASHES}(?:\s|(?!\s)(?:{written}))){{1,{2 * len(part[0])}}}"
    return f"{_BACKSLASHES}(?:{_spellings(part[0])})"


@cache
def _pattern(value: str) -> re.Pattern[str]:
    return re.compile("".join(map(_pattern_of_part, _PARTS.finditer(value))))


@cache
def _longest_plain_part(value: str) -> str:
    return max((part["plain"] or "" for part in _PARTS.finditer(value)), key=len)


def occurrences(value: str, text: str) -> list[tuple[int, int]]:
    """Finds where a value starts and ends in a text, as it is or escaped."""
    if _longest_plain_part(value) not in text:  # no escaping changes that part, and the pattern is slow to build
        return []
    return [found.span() for found in _pattern(value).finditer(text)]
