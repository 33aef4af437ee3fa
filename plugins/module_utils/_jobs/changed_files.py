"""Finds the files in a container that have changed since some time."""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Iterable
from typing import NamedTuple

from .._linux.script import ShellFunction, in_turn
from .._target.container import Container

_SEARCH_SECONDS = 10
_MOST_PER_GLOB = 8
_CLOCK_SLACK_SECONDS = 300  # a file server's clock may be ahead. A file that is further ahead would always look new
_LINE = re.compile(r"^([0-9]{1,12})\.[0-9]* (/.*)$", re.MULTILINE)
_TIMED_OUT = "timed out"

# The shell expands the glob up to its first **, and find matches the rest.
_LIST_CHANGED = ShellFunction(r"""
    list_changed_files() (
      IFS='' below=$2 since=$3 until=$4 seconds=$5 most=$6 notice=$7
      # shellcheck disable=SC2086
      set -- $1
      {
        {
          status=0
          timeout "$seconds" find -L "$@" -type f \( -path "$below" -o -path "$below/*" \) \
            -newermt "@$since" ! -newermt "@$until" -printf '%T@ %p\n' 2>/dev/null || status=$?
          [ "$status" != 124 ] || echo "$notice" >&3
        } | sort -n | tail -n "$most"
      } 3>&1
    )""")


class Changes(NamedTuple):
    """The files that changed last."""

    files: dict[str, int]  # the time of each, newest first
    complete: bool  # False if the search ran out of time


def escape_glob(path: str) -> str:
    """Makes a glob that matches only this path."""
    return re.sub(r"[*?[]", r"[\g<0>]", path)


def changed_files(container: Container, folder: str, globs: Iterable[str], since: float) -> Changes:
    """Searches globs, which may be relative to the folder. A folder that matches stands for all files below it."""
    until, scripts = int(time.time()) + _CLOCK_SLACK_SECONDS, []
    for glob in globs:
        top, _stars, rest = posixpath.join(escape_glob(folder), glob).partition("**")
        below = f"*{rest.rstrip('/').replace('**/', '*')}"
        scripts.append(_LIST_CHANGED(top, below, int(since), until, _SEARCH_SECONDS, _MOST_PER_GLOB, _TIMED_OUT))
    seconds = len(scripts) * _SEARCH_SECONDS + container.settings.probe_timeout
    said = container.shell.read(in_turn(scripts), "searching for changed files", seconds)
    found = sorted(((int(at), posixpath.normpath(path)) for at, path in _LINE.findall(said)), reverse=True)
    return Changes({path: at for at, path in found}, _TIMED_OUT not in said.split("\n"))
