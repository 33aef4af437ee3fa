"""What a process writes, as /proc shows it. No file of the process is touched, so a dead mount cannot block this."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from typing import NamedTuple

from .files import list_folder, read_file

_MOST_DESCRIPTORS = 5000
_NOT_STORAGE = ("/dev/", "/proc/", "/sys/", "/run/")


class OpenFile(NamedTuple):
    """A file that a process has open for writing."""

    number: int
    path: str  # as the process sees it
    position: int
    appends: bool


class Writes(NamedTuple):
    """The open files of a process, and its counters. Those include the children that it has waited for."""

    files: list[OpenFile]
    written: int  # bytes, also to pipes and terminals
    calls: int
    stored: int  # bytes for a disk or a file server, also through a memory map. Not every file system counts them


def read_writes(pid: int) -> Writes | None:
    """Reads what a process writes. None if it has ended."""
    files: list[OpenFile] = []
    with suppress(OSError):
        for number in list_folder(f"/proc/{pid}/fd")[:_MOST_DESCRIPTORS]:
            files += filter(None, [_open_file(pid, int(number))])
        counters = dict(re.findall(rb"(\w+): (\d+)", read_file(f"/proc/{pid}/io")))
        if counters:
            return Writes(files, *(int(counters[name]) for name in (b"wchar", b"syscw", b"write_bytes")))
    return None


def _open_file(pid: int, number: int) -> OpenFile | None:
    try:
        path = os.readlink(f"/proc/{pid}/fd/{number}")
    except OSError:
        return None
    if not path.startswith("/") or path.startswith(_NOT_STORAGE) or path.endswith(" (deleted)"):
        return None
    found = re.match(rb"pos:\s*(\d+)\nflags:\s*(\d+)", read_file(f"/proc/{pid}/fdinfo/{number}", 200))
    flags = int(found[2], 8) if found else os.O_RDONLY
    if not found or flags & os.O_ACCMODE == os.O_RDONLY:
        return None
    return OpenFile(number, path, int(found[1]), bool(flags & os.O_APPEND))
