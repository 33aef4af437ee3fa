"""A log in a container, read in bounded pieces."""

from __future__ import annotations

import re
from shlex import quote

from .._core.mask import mask
from .._core.results.common import LogExcerpt
from .._target.container import Container

HIDDEN_CRASH = "exited with 0, but its log holds a traceback"
LEFT_RUNNING = "exited with 0, but left work running in the background"
_PIECE_BYTES = 512 * 1024
_MOST_PIECES = 32
_TAIL_BYTES = 32 * 1024
_LINE_WIDTH = 400
_TRACEBACK_LINES = 60
_TRACEBACK = "Traceback (most recent call last)"


def lines_of(text: str) -> list[str]:
    """As a terminal would leave them: a progress bar counts once."""
    return [line.rstrip("\r").rpartition("\r")[2] for line in text.rstrip("\n").split("\n")] if text else []


def first_traceback(text: str) -> list[str]:
    lines = lines_of(text)
    start = next((at for at, line in enumerate(lines) if _TRACEBACK in line), None)
    if start is None:
        return []
    prefix = lines[start].partition(_TRACEBACK)[0]  # torchrun puts "[rank0]: " before each line
    ends = (
        at
        for at in range(start + 1, len(lines))
        if lines[at].startswith(prefix) and lines[at][len(prefix) :][:1].strip()
    )
    found = lines[start : next(ends, len(lines)) + 1]
    return found if len(found) <= _TRACEBACK_LINES else [found[0], "  ...", *found[2 - _TRACEBACK_LINES :]]


class Log:
    def __init__(self, container: Container, path: str) -> None:
        self._container = container
        self.path = path
        self._offset = 0
        self._unfinished_line = ""

    def _piece(self, offset: int) -> tuple[str, int]:
        script = f"tail -c +{offset + 1} {quote(self.path)} 2>/dev/null | head -c {_PIECE_BYTES}"
        text = self._container.shell.run(script, "reading the log").text
        return text, len(text.encode("utf-8", "surrogateescape"))

    def shows(self, pattern: str) -> bool:
        """Looks at what was written since the last call."""
        for _piece in range(_MOST_PIECES):
            text, size = self._piece(self._offset)
            self._offset += size
            lines = re.split(r"[\r\n]", self._unfinished_line + text)
            self._unfinished_line = lines[-1][-4096:]
            if any(re.search(pattern, line[:4096]) for line in lines):
                return True
            if size < _PIECE_BYTES:
                break
        return False

    def traceback(self) -> list[str]:
        for piece in range(_MOST_PIECES):
            offset = piece * (_PIECE_BYTES - _TAIL_BYTES)
            text, size = self._piece(offset)
            if size < _PIECE_BYTES or _TRACEBACK in text:
                # It may go on in the next piece.
                more = self._piece(offset + size)[0] if size == _PIECE_BYTES else ""
                return first_traceback(text + more)
        return []

    def excerpt(self, tail_lines: int, traceback: bool) -> LogExcerpt:
        def shown(lines: list[str]) -> list[str]:
            # Masked as one text, since a secret may span lines.
            return [line[:_LINE_WIDTH] for line in lines_of(mask("\n".join(lines), self._container.outcome.secrets))]

        tail = self._container.shell.run(
            f"tail -c {_TAIL_BYTES} {quote(self.path)} 2>/dev/null", "reading the log"
        ).text
        if len(tail.encode("utf-8", "surrogateescape")) == _TAIL_BYTES:  # half a secret would not be recognised
            tail = re.sub(r"\A[^\r\n]*", "...", tail)
        return {
            "path": mask(self.path),
            "traceback": shown(self.traceback()) if traceback else [],
            "tail": shown(lines_of(tail))[-tail_lines:],
        }
