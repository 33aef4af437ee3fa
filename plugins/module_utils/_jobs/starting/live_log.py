"""Shows the operator a log's new lines while a start is waited for."""

from __future__ import annotations

import re
import time

from ..._core.progress import show_progress
from ..._core.text import encode
from ..logs import Log, fit_to_show, lines_of

_PAUSE_SECONDS = 0.5
_MOST_LINES = 20
_MOST_BYTES = 32 * 1024


class LiveLog:
    """Follows one log. Where it grows faster than anyone could read, only its newest lines are shown."""

    def __init__(self, vmid: int, log: Log) -> None:
        self._vmid = vmid
        self._log = log
        self._offset = 0
        self._next_look = time.monotonic() + _PAUSE_SECONDS

    def show_news(self) -> None:
        """Shows the lines that were finished since the last look, unless that was a moment ago."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = time.monotonic() + _PAUSE_SECONDS
        size = self._log.size()
        start = max(self._offset, size - _MOST_BYTES)
        text = self._log.read(start, size - start)[0] if size > start else ""
        # A part of a line may hold a part of a secret, which would not be recognised.
        finished = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        whole = re.sub(r"\A[^\r\n]*", "...", finished) if finished and start > self._offset else finished
        if finished:
            self._offset = start + len(encode(finished))
        for line in fit_to_show(lines_of(whole))[-_MOST_LINES:]:
            if line.strip():
                show_progress(self._vmid, line)
