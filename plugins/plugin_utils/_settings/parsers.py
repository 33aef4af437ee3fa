"""Parsers for values as inventories and -e deliver them. Each raises ValueError with what it expected."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

from ...module_utils._core.settings import FileSpec
from ...module_utils._core.values import (
    Command,
    absolute_path,
    command,
    items,
    path,
    pattern,
    text,
    texts,
    unquoted,
    user,
)

MOST_LINES = 10_000
_LONGEST_REASON = 500
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_YEAR_SECONDS = 365 * _SECONDS_IN["d"]
_CARD = re.compile(r"all|0|[1-9][0-9]{0,2}|gpu-[0-9a-f-]{8,}|([0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?")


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


def mapping(value: object) -> Mapping[Any, Any]:
    """Parses a mapping."""
    value = unquoted(value)
    if not isinstance(value, Mapping):
        raise ValueError("expected a mapping")
    return value


def patterns(value: object) -> tuple[str, ...]:
    """Parses one regular expression, or a list of them."""
    value = unquoted(value)
    if isinstance(value, (list, tuple)):
        return tuple(map(pattern, value))
    if re.search(r"\s[#;]", text(value)):  # an INI file keeps a comment as a part of the value
        raise ValueError('a comment would be a part of the pattern; move it to a line of its own, or write ["a #b"]')
    # Read as one pattern, "a,b" would protect nothing and "[a]" would match almost anything.
    if re.fullmatch(r"\[[^]]*\]", text(value)) or "," in re.sub(r"\{[0-9,]*\}", "", text(value)):
        raise ValueError('this could be one pattern or a list; write a|b, or a quoted list such as ["a", "b"]')
    return (pattern(value),)


def shared_paths(value: object) -> tuple[str, ...]:
    """Parses paths inside a release. No path may be inside another."""
    paths = sorted(set(map(path, items(value))))
    if any(each.startswith("/") or each == "." for each in paths):
        raise ValueError("expected paths relative to the release, such as checkpoints")
    if any(inner.startswith(outer + "/") for inner in paths for outer in paths):
        raise ValueError("one shared path lies inside another; keep the outer one")
    return tuple(paths)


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


def container(value: object) -> int | str:
    """Parses a VMID or a container's name."""
    given = text(value)
    if re.fullmatch(r"[1-9][0-9]{2,8}", given):
        return int(given)
    if re.fullmatch(r"[0-9.-]+", given) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", given):
        raise ValueError("expected a VMID (100 or more) or a container's name")
    return given


def containers(value: object) -> list[int | str]:
    """Parses gpu_only."""
    if not items(value):
        raise ValueError("expected at least one container; leave it unset to work on all")
    return [container(item) for item in items(value)]


def job_names(value: object) -> tuple[str, ...]:
    """Parses one or more names of jobs, or globs for them."""
    names = tuple(dict.fromkeys(texts(value)))
    if not names or not all(re.fullmatch(r"[\w*?\[][\w.*?\[\]!-]{0,62}", name, re.ASCII) for name in names):
        raise ValueError("expected names of letters, digits, '.', '_' and '-', or globs such as lr-*")
    return names


def is_glob(name: str) -> bool:
    """Whether a value of gpu_job_name is a glob."""
    return not set(name).isdisjoint("*?[")


def arguments(value: object) -> Command:
    """Parses arguments for a command. There may be none."""
    return [] if value in ([], "", "[]") else command(value)


def hold_reason(value: object) -> str:
    """Parses a short text, and puts it on one line."""
    if len(text(value)) > _LONGEST_REASON:
        raise ValueError(f"expected at most {_LONGEST_REASON} characters")
    return " ".join(text(value).split())


def line_count(value: object) -> int:
    """Parses how many lines of a log are shown."""
    if whole(0)(value) > MOST_LINES:
        raise ValueError(f"expected at most {MOST_LINES}; for more, save the log with gpu_logs_dest")
    return whole(0)(value)


def relative_globs(value: object) -> tuple[str, ...]:
    """Parses paths or globs below a job's folder."""
    globs = tuple(dict.fromkeys(map(path, items(value))))
    if any(glob.startswith("/") for glob in globs):
        raise ValueError("expected paths or globs relative to the job's folder, such as checkpoints/*.pt")
    return globs


def cards(value: object) -> tuple[str, ...]:
    """Parses the node's names for its cards."""
    if not all(_CARD.fullmatch(card.lower()) for card in texts(value)):
        raise ValueError("expected all, or the node's indexes, UUIDs or PCI addresses, such as 1 or '0000:18:00.0'")
    return texts(value)
