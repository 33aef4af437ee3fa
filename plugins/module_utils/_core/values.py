"""Parsers for values as inventories and -e deliver them. Each raises ValueError with what it expected."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Union

Command = Union[str, list[str]]

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_YEAR_SECONDS = 365 * _SECONDS_IN["d"]
_UNRELATED_COMMANDS = ("/sbin/init", "-bash", "sleep 5", "tmux", "X")
_NESTED_REPEAT = re.compile(r"(?<!\\)[+*]\??\)[+*]")
_SYSTEM_FOLDERS = re.compile(
    r"/(bin|boot|dev|etc|lib|lib64|proc|run|sbin|sys)(/.*)?|/(usr(/[^/]+)?|var(/lib)?|home|tmp)?"
)


class FileSpec(NamedTuple):
    """An entry of gpu_deploy_files."""

    src: str
    dest: str
    mode: str | None
    owner: str | None


def text(value: object) -> str:
    """Parses text that is not empty, without the white space around it."""
    if isinstance(value, bool) or not isinstance(value, (str, int)) or not str(value).strip() or "\0" in str(value):
        raise ValueError("expected text that is not empty")
    return str(value).strip()


def flag(value: object) -> bool:
    """Parses true or false, in any of YAML's spellings."""
    word = str(value).strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("expected true or false")
    return word in ("true", "yes", "on", "1")


def seconds(value: object) -> float:
    """Parses a duration, as seconds or as 90s, 15m, 72h or 3d."""
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", str(value).strip())
    if not found:
        raise ValueError("expected a number of seconds, 0 or more, or a duration such as 90s, 15m, 72h or 3d")
    duration = float(found[1]) * _SECONDS_IN[found[2] or "s"]
    if duration > _YEAR_SECONDS:
        raise ValueError("expected at most a year")
    return duration


def time_limit(value: object) -> float:
    """Parses a duration above 0."""
    if seconds(value) == 0:
        raise ValueError("expected a duration above 0")
    return seconds(value)


def batch(value: object) -> int | str:
    """Parses a number of nodes, or a percentage of them."""
    return str(value).strip() if re.fullmatch(r"([1-9][0-9]?|100)%", str(value).strip()) else whole(1)(value)


def whole(least: int) -> Callable[[object], int]:
    """Makes a parser of whole numbers from `least` up."""

    def parse(value: object) -> int:
        if not re.fullmatch(r"[0-9]{1,12}", str(value).strip()) or int(str(value)) < least:
            raise ValueError(f"expected a whole number, {least} or more")
        return int(str(value))

    return parse


def choice(*allowed: str) -> Callable[[object], str]:
    """Makes a parser of one of these words."""

    def parse(value: object) -> str:
        if str(value).strip() not in allowed:
            raise ValueError(f"expected one of {', '.join(allowed)}")
        return str(value).strip()

    return parse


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


def _unquoted(value: object) -> object:
    """Reads a list or mapping from its source text, which is how INI variables and -e key=value deliver one."""
    if isinstance(value, str) and value.strip()[:1] in ("[", "{"):
        try:
            return ast.literal_eval(value.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return value
    return value


def items(value: object) -> list[Any]:
    """Parses a list, one item, or items between commas."""
    value = _unquoted(value)
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, str):
        listed = text(value)
        if listed.startswith("[") and listed.endswith("]"):
            listed = listed[1:-1]
        return [item.strip() for item in listed.split(",")]
    return [value]


def mapping(value: object) -> Mapping[Any, Any]:
    """Parses a mapping."""
    value = _unquoted(value)
    if not isinstance(value, Mapping):
        raise ValueError("expected a mapping")
    return value


def texts(value: object) -> tuple[str, ...]:
    """Parses a list of texts."""
    return tuple(text(item) for item in items(value))


def devices(value: object) -> tuple[str, ...]:
    """Parses GPU indexes or UUIDs, and drops repeated ones."""
    chosen = texts(value)
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,2}|GPU-[0-9a-fA-F-]{8,}", device) for device in chosen):
        raise ValueError("expected GPU indexes or UUIDs, such as [0, 1] or GPU-6800c78a")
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


def patterns(value: object) -> tuple[str, ...]:
    """Parses one regular expression, or a list of them."""
    value = _unquoted(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(pattern, value))
    # Read as one pattern, "a,b" would protect nothing and "[a]" would match almost anything.
    if re.fullmatch(r"\[[^]]*\]", text(value)) or "," in re.sub(r"\{[0-9,]*\}", "", text(value)):
        raise ValueError('this could be one pattern or a list; write a|b, or a quoted list such as ["a", "b"]')
    return (pattern(value),)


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


def shared_paths(value: object) -> tuple[str, ...]:
    """Parses paths inside a release. No path may be inside another."""
    paths = sorted(set(map(path, items(value))))
    if any(each.startswith("/") or each == "." for each in paths):
        raise ValueError("expected paths relative to the release, such as checkpoints")
    if any(inner.startswith(outer + "/") for inner in paths for outer in paths):
        raise ValueError("one shared path lies inside another; keep the outer one")
    return tuple(paths)


def _argument(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, float)) or "\0" in str(value):
        raise ValueError("expected text or numbers; put quotes around words such as true and no")
    return str(value)


def command(value: object) -> Command:
    """Parses a command: a string is shell code, and a list is argv."""
    listed = _unquoted(value)
    if isinstance(listed, (list, tuple)):
        if not listed:
            raise ValueError("expected a command that is not empty")
        return [_argument(argument) for argument in listed]
    return text(value).replace("\r\n", "\n")


def environment(value: object) -> dict[str, str]:
    """Parses a mapping of environment variables, with every value as text."""
    value = _unquoted(value)
    if not isinstance(value, Mapping) or not all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(key)) for key in value):
        raise ValueError("expected a mapping from variable names to values")
    return {str(key): str(each).lower() if isinstance(each, bool) else _argument(each) for key, each in value.items()}


def _mode(value: object) -> str:
    # YAML reads 0644 as 420 and 644 as 644, and the two cannot be told apart here.
    if not isinstance(value, str) or not re.fullmatch(r"0?[0-7]{3,4}", value.strip()):
        raise ValueError('expected mode in octal and in quotes, such as "0644"')
    return f"{int(value, 8):04o}"


def _file(entry: object) -> FileSpec:
    if not isinstance(entry, Mapping) or not {"src", "dest"} <= set(entry) <= set(FileSpec._fields):
        raise ValueError("expected entries with src and dest, and optionally mode and owner")
    if text(entry["dest"]).endswith("/"):
        raise ValueError("dest must name the file, not its folder")
    owner = entry.get("owner")
    return FileSpec(
        src=text(entry["src"]),
        dest=absolute_path(entry["dest"]),
        mode=None if entry.get("mode") is None else _mode(entry["mode"]),
        owner=None if owner is None else ":".join(map(user, text(owner).split(":", 1))),
    )


def files(value: object) -> tuple[FileSpec, ...]:
    """Parses the entries of gpu_deploy_files."""
    specs = tuple(map(_file, items(value)))
    if len({spec.dest for spec in specs}) < len(specs):
        raise ValueError("two entries have the same dest")
    return specs


def digest(value: object) -> str:
    """Parses a hash or a git revision."""
    if not re.fullmatch(r"[0-9a-f]{40,64}", text(value)):
        raise ValueError("expected a hash")
    return text(value)
