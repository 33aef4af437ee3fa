"""Reads a log in a container, in pieces of bounded size."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import mask, shorten, shorten_end, without_colour
from .._core.results.common import LogExcerpt
from .._core.text import decode, encode
from .._core.tracebacks import SIGNS, cause_of_crash, first_traceback
from .._linux.script import ShellFunction
from .._target.container import Container

PIECE_BYTES = 512 * 1024
_MOST_PIECES = 32  # for a search that must answer soon
_FIRST_TAIL_BYTES = 32 * 1024
_LINE_WIDTH = 400
_SEARCHED_WIDTH = 4096  # of a line: a user's pattern may be slow on a long one
_LONGEST_LINE_BYTES = 64 * 1024
_LONGEST_SECRET = 16 * 1024
_LINE_BREAK = re.compile(rb"[\r\n]")

_STAT = ShellFunction("""log_stat() { [ ! -f "$1" ] || stat -L -c '%s %Y %i %W' -- "$1"; }""")
_READ = ShellFunction("""log_read() { [ ! -f "$1" ] || tail -c "+$(($2 + 1))" -- "$1" 2>/dev/null | head -c "$3"; }""")


class LogStat(NamedTuple):
    """What the file system says of a log."""

    size: int
    modified: int  # seconds since 1970
    inode: int
    born: int = 0  # 0 where the file system does not tell


def lines_of(text: str) -> list[str]:
    """Splits text into the lines that a terminal would leave on the screen: a progress bar counts once."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip("\n").split("\n")] if text else []


def fit_to_show(lines: Sequence[str], width: int = _LINE_WIDTH) -> list[str]:
    """Masks lines as one text, since a secret may span several, and then cuts each to a width."""
    return [line[:width] for line in lines_of(mask("\n".join(lines)))]


def without_torn_start(text: str) -> str:
    """Drops the start of a text that begins in the middle of a line, since half a secret would not be recognised.

    If that line is longer than any secret, its end is kept.
    """
    torn = re.split(r"[\r\n]", text, maxsplit=1)[0]
    kept = shorten_end(torn[-_LONGEST_LINE_BYTES:], _LINE_WIDTH) if len(torn) >= _LONGEST_SECRET else ""
    return (kept if kept.startswith("...") else "...") + text[len(torn) :]


class Log:
    """One log file. A file that does not exist reads as an empty one."""

    def __init__(self, container: Container, path: str) -> None:
        self._container = container
        self.path = path
        self.source = path  # where it is read: a descriptor in /proc, once it has been deleted
        self.start = 0  # what comes before is from earlier runs
        self.preamble = 0  # what comes before was printed before the job reached its GPU
        self.was_written = False  # a process of the run is known to have written to it, whatever it holds now
        self._offset = 0
        self._unfinished_line = ""

    def stat(self) -> LogStat | None:
        """Returns the log's size, time and inode, or None if there is no such file."""
        said = self._container.shell.read(_STAT(self.source), f"looking at {self.path}")
        found = re.fullmatch(r"([0-9]{1,20}) (-?[0-9]{1,20}) ([0-9]{1,20}) (?:([0-9]{1,20})|\S{1,2})\n", said)
        if said and not found:
            raise GpuOpsError("read_failed", f"stat says of {self.path}: {shorten(said, 200)}")
        return LogStat(*map(int, found.groups("0"))) if found else None

    def begin(self, size: int) -> int:
        """Returns the offset of the run's first output, in a log that has this size and may have been truncated."""
        return self.start if self.start <= size else 0

    def size(self) -> int:
        """Returns the log's length in bytes."""
        found = self.stat()
        return found.size if found else 0

    def read(self, offset: int, most_bytes: int = PIECE_BYTES) -> tuple[str, int]:
        """Returns the text from an offset on, not masked, and how many bytes it takes."""
        script = _READ(self.source, offset, most_bytes)
        text = self._container.shell.read(script, f"reading {self.path}", limit=most_bytes + PIECE_BYTES)
        return text, len(encode(text))

    def pieces(self, start: int, end: int) -> Iterator[bytes]:
        """Yields the bytes between two offsets, not masked."""
        for offset in range(start, end, PIECE_BYTES):
            yield encode(self.read(offset, min(PIECE_BYTES, end - offset))[0])

    def _pieces_backwards(self, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        for stop in range(end, start, -PIECE_BYTES):
            offset = max(start, stop - PIECE_BYTES)
            yield offset, encode(self.read(offset, stop - offset)[0])

    def shows(self, pattern: str) -> bool:
        """Says whether a line that was written since the last call matches."""
        self._offset = max(self._offset, self.start)
        for _piece in range(_MOST_PIECES):
            text, size = self.read(self._offset)
            self._offset += size
            lines = re.split(r"[\r\n]", without_colour(self._unfinished_line + text))
            self._unfinished_line = lines[-1][-_SEARCHED_WIDTH:]
            if any(re.search(pattern, line[:_SEARCHED_WIDTH]) for line in lines):
                return True
            if size < PIECE_BYTES:
                break
        return False

    def matches(self, pattern: str, start: int, end: int) -> Iterator[str]:
        """Yields the lines between two offsets that match, newest first and not masked. Each redraw is a line."""
        search, rest_of_line = re.compile(pattern).search, b""
        for offset, piece in self._pieces_backwards(start, end):
            whole = piece + rest_of_line
            if offset > start:  # its first line began in the piece before
                first, *others = _LINE_BREAK.split(whole, 1)
                rest_of_line, whole = first[:_LONGEST_LINE_BYTES], b"".join(others)
            lines = without_colour(decode(whole)).replace("\r", "\n").split("\n")
            yield from (line for line in reversed(lines) if line and search(line[:_SEARCHED_WIDTH]))

    def end_of_finished_lines(self, start: int, end: int) -> int:
        """Returns the offset up to which a search sees no line that is still being written."""
        window = max(start, end - _LONGEST_LINE_BYTES)
        last = b"".join(self.pieces(window, end))
        unfinished = len(_LINE_BREAK.split(last)[-1])
        return end if unfinished == _LONGEST_LINE_BYTES else window + len(last) - unfinished

    def tail(self, count: int, most_bytes: int = PIECE_BYTES, width: int = _LINE_WIDTH) -> list[str]:
        """Returns the last lines, masked. The first is "..." if fewer than that many fit into `most_bytes`."""
        size, window = self.size(), _FIRST_TAIL_BYTES
        while True:
            text = self.read(max(0, size - window), min(size, window))[0]
            lines = lines_of(without_torn_start(text) if size > window else text)
            if len(lines) > count or window >= min(size, most_bytes):
                return fit_to_show(lines, width)[-count:] if count else []
            window = min(4 * window, most_bytes)

    def traceback(self) -> list[str]:
        """Returns the first real traceback of the crash that is nearest to the log's end, masked."""
        size = self.size()
        return self._search_backwards(first_traceback, self.begin(size), size)

    def cause(self) -> list[str]:
        """Returns the traceback that says why a run ended, masked. One in the preamble is the last choice."""
        size = self.size()
        later = self._search_backwards(cause_of_crash, self.preamble, size) if self.preamble > self.start else []
        return later or self._search_backwards(cause_of_crash, self.begin(size), size)

    def _search_backwards(self, find: Callable[[Sequence[str]], list[str]], start: int, end: int) -> list[str]:
        pieces = itertools.islice(self._pieces_backwards(start, end), _MOST_PIECES)
        later = b""
        for _offset, piece in pieces:
            if any(sign.encode() in piece + later[: len(sign)] for sign in SIGNS):
                earlier = next(pieces, (0, b""))[1]  # other ranks may have failed there first
                found = find(lines_of(without_colour(decode(earlier + piece + later))))
                if found:
                    return fit_to_show(found)
                piece = earlier
            later = piece
        return []

    def excerpt(self, tail_lines: int, traceback: bool) -> LogExcerpt:
        """Returns the lines that a report shows of this log."""
        return {
            "path": self.path,
            "traceback": self.traceback() if traceback else [],
            "tail": self.tail(tail_lines),
        }
