"""How both ends of a fetch describe files, so that the node can tell which of them the controller has."""

from __future__ import annotations

import errno
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict

from .text import some_of

FILES = "files"  # the folder of a copy that has the job's own files. Its record and its logs lie beside that folder
# The content of a path is one of these, or a file's checksum.
FOLDER = "/"
LINK = "->"  # followed by the name of its target

_PIECE_BYTES = 1 << 20


class Copy(TypedDict):
    """One folder that a fetch has made."""

    name: str
    record: dict[str, Any]  # empty if it cannot be read
    logs: list[str]
    contents: dict[str, str]  # by name


class Copies(TypedDict):
    """What the controller has of one job."""

    newest: Copy | None
    checksums: list[str]
    originals: dict[str, str]  # the checksum of each file that was fetched, by its stamp in the container
    hints: list[str]


def stamp(status: os.stat_result) -> str:
    """Identifies one version of one file. The ctime shows a change after which the old mtime was put back."""
    return f"{status.st_dev}:{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def is_unchanged(then: os.stat_result, now: os.stat_result) -> bool:
    """Whether it is the same file, and was not written to. The ctime is left out, since a new hard link changes it."""
    return stamp(then).rpartition(":")[0] == stamp(now).rpartition(":")[0]


def hints(name: str, status: os.stat_result) -> tuple[str, str]:
    """Two files that share one of these may well be equal, so it pays to compare their checksums."""
    return f"{status.st_size}/{name}", f"{status.st_size}@{int(status.st_mtime)}"


def _next_data(handle: int, offset: int, size: int) -> int:
    try:
        return os.lseek(handle, offset, os.SEEK_DATA)
    except OSError as error:
        return size if error.errno == errno.ENXIO else offset  # not every file system knows its holes


def data_bytes(handle: int, size: int) -> int:
    """Counts a file's bytes without its holes. st_blocks is too low for that on a disk that compresses."""
    count = end = 0
    while (start := _next_data(handle, end, size)) < size:
        try:
            end = max(start + 1, os.lseek(handle, start, os.SEEK_HOLE))
        except OSError:
            end = size
        count += end - start
    return count


def pieces(handle: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Yields a file's pieces with their offsets. A piece of zeros is empty, and most of a hole is not even read."""
    offset = 0
    while (offset := _next_data(handle, offset, size)) < size:
        offset -= offset % _PIECE_BYTES
        wanted = min(_PIECE_BYTES, size - offset)
        piece = os.pread(handle, wanted, offset)
        if len(piece) < wanted:
            raise OSError(errno.EIO, "it is shorter than its size says")
        yield offset, b"" if piece[:1] == b"\0" and piece == bytes(wanted) else piece
        offset += wanted


class Checksum:
    """The SHA-256 of a file's pieces and size. It is the same whether zeros are stored or are a hole."""

    def __init__(self, first: Iterable[tuple[int, bytes]] = ()) -> None:
        self._hash = hashlib.sha256()
        for offset, piece in first:
            self.add(offset, piece)

    def add(self, offset: int, piece: bytes) -> None:
        """Takes the next piece."""
        if piece:
            self._hash.update(b"%d:" % offset)
            self._hash.update(piece)

    def of_size(self, size: int) -> str:
        """Returns the checksum, once all pieces have been added."""
        return f"{size}:{self._hash.hexdigest()}"


def some_paths(paths: Sequence[str]) -> str:
    """Names a few paths for a message, without the middle of a very long one."""
    return some_of([path if len(path) <= 250 else f"{path[:100]}...{path[-150:]}" for path in paths], 5)
