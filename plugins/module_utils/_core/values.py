"""Parsers for the values that both variables and stored records hold. Each raises ValueError with what it expected."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Mapping
from typing import Any, Union

Command = Union[str, list[str]]

_UNRELATED_COMMANDS = ("/sbin/init", "-bash", "sleep 5", "tmux", "X")
_NESTED_REPEAT = re.compile(r"(?<!\\)[+*]\??\)[+*]")
_SYSTEM_FOLDERS = re.compile(
    r"/(bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys)(/.*)?|/(usr(/[^/]+)?|var(/lib)?|home|tmp)?"
)


def text(value: object) -> str:
    """Parses text that is not empty, without the white space around it."""
    if isinstance(value, bool) or not isinstance(value, (str, int)) or not str(value).strip() or "\0" in str(value):
        raise ValueError("expected text that is not empty")
    return str(value).strip()


def name(value: object) -> str:
    """Parses a name that is safe in a path and in a unit's name."""
    if not re.fullmatch(r"\w[\w.-]{0,62}", text(value), re.ASCII):
        raise ValueError("expected a name of letters, digits, '.', '_' and '-'")
    return text(value)


def user(value: object) -> str:
    """Parses the name of a user or a group."""
    if not re.fullmatch(r"\w[\w.@-]{0,62}", text(value), re.ASCII):
        raise ValueError("expected a user or group name, or its number")
    return text(value)


def unquoted(value: object) -> object:
    """Reads a list or mapping from its source text, which is how INI variables and -e key=value deliver one."""
    if isinstance(value, str) and value.strip()[:1] in ("[", "{"):
        try:
            return ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return value
    return value


def items(value: object) -> list[Any]:
    """Parses a list, one item, or items between commas."""
    value = unquoted(value)
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, str):
        listed = text(value)
        if listed.startswith("[") and listed.endswith("]"):
            listed = listed[1:-1]
        return [item.strip() for item in listed.split(",")]
    return [value]


def texts(value: object) -> tuple[str, ...]:
    """Parses a list of texts."""
    return tuple(text(item) for item in items(value))


def devices(value: object) -> tuple[str, ...]:
    """Parses auto, or GPU indexes or UUIDs, and drops repeated ones."""
    chosen = texts(value)
    if chosen != ("auto",) and not all(
        re.fullmatch(r"0|[1-9][0-9]{0,2}|GPU-[0-9a-fA-F-]{8,}", device) for device in chosen
    ):
        raise ValueError("expected auto, or GPU indexes or UUIDs, such as [0, 1] or GPU-6800c78a")
    return tuple(dict.fromkeys(chosen))


def pattern(value: object) -> str:
    """Parses a regular expression. Refuses one that matches everything, or whose search could take for ever."""
    source = text(value)
    try:
        compiled = re.compile(source)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error})") from None
    if compiled.search("") or all(map(compiled.search, _UNRELATED_COMMANDS)):
        raise ValueError("the pattern matches everything; make it narrower")
    if _NESTED_REPEAT.search(source):
        raise ValueError("a repeat inside a repeat can take for ever to match; drop one of them")
    return source


def path(value: object) -> str:
    """Parses and normalises a path that means the same to a shell as to Python."""
    given = text(value)
    if ".." in given.split("/") or "\n" in given or given.startswith("~"):
        raise ValueError("expected a path without '~', '..' or line breaks")
    return posixpath.normpath(re.sub("/+", "/", given))


def absolute_path(value: object) -> str:
    """Parses such a path, which must be absolute."""
    if not path(value).startswith("/"):
        raise ValueError("expected an absolute path")
    return path(value)


def deploy_folder(value: object) -> str:
    """Parses an absolute path that is not one of the system's own folders."""
    if _SYSTEM_FOLDERS.fullmatch(absolute_path(value)):
        raise ValueError("that folder belongs to the system; use one of its own, such as /opt/train")
    return absolute_path(value)


def _argument(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)) or "\0" in str(value):
        raise ValueError("expected text or numbers; put quotes around words such as true and no")
    return str(value)


def command(value: object) -> Command:
    """Parses a command: a string is shell code, and a list is argv."""
    listed = unquoted(value)
    if isinstance(listed, (list, tuple)):
        if not listed:
            raise ValueError("expected a command that is not empty")
        return [_argument(argument) for argument in listed]
    return text(value).replace("\r\n", "\n")


def environment(value: object) -> dict[str, str]:
    """Parses a mapping of environment variables, with every value as text."""
    value = unquoted(value)
    if not isinstance(value, Mapping) or not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(key)) for key in value):
        raise ValueError("expected a mapping from variable names to values")
    return {str(key): str(each).lower() if isinstance(each, bool) else _argument(each) for key, each in value.items()}


def digest(value: object) -> str:
    """Parses a hash or a git revision."""
    if not re.fullmatch(r"[0-9a-f]{40,64}", text(value)):
        raise ValueError("expected a hash")
    return text(value)
