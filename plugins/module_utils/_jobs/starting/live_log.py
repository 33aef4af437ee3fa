"""Shows the operator a log's new lines while a start is waited for."""

from __future__ import annotations

import time

from ..._core.progress import show_progress
from ..._core.text import encode
from ..._target.container import Container
from ..logs import Log, fit_to_show, lines_of, without_torn_start

_PAUSE_SECONDS = 0.5
_MOST_LINES = 20
_MOST_BYTES = 32 * 1024


class LiveLog:
    """Follows one log. Where it grows faster than anyone could read, only its newest lines are shown."""

    def __init__(self, container: Container, log: Log, skipped: int = 0) -> None:
        self._container = container
        self._log = log
        self._offset = log.start
        self._skipped = skipped
        self._next_look = time.monotonic() + _PAUSE_SECONDS

    def news(self, most_bytes: int, ended: bool = False) -> list[str]:
        """Returns the lines that were finished since the last call, masked. Once the log has `ended`, all are."""
        size = self._log.size()
        if size < self._offset:  # truncated, as by logrotate
            self._offset = self._skipped = 0
        start = max(self._offset, self._skipped, size - most_bytes)
        text = self._log.read(start, size - start)[0] if size > start else ""
        # A part of a line may hold a part of a secret, which would not be recognised.
        finished = text if ended else text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        whole = without_torn_start(finished) if finished and start > self._offset else finished
        if finished:
            self._offset = start + len(encode(finished))
        return [line for line in fit_to_show(lines_of(whole)) if line.strip()]

    def show_news(self) -> None:
        """Shows the newest of those lines, unless the log was read a moment ago."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _PAUSE_SECONDS
            settings = self._container.settings
            label = f"{settings.job.name}: " if settings.declared[1:] or settings.spared else ""  # others may start too
            for line in self.news(_MOST_BYTES)[-_MOST_LINES:]:
                show_progress(self._container.vmid, label + line)
