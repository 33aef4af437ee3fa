"""Tells a job that is saving from one that hangs or only writes its logs. No I/O.

A save shows in one of two ways. A file is opened during the stop and stays open. Or data is written in large pieces,
which also shows the shards that are opened and closed between two looks.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping

from .._core.settings import ResetSettings
from .._linux.process import Identity, Process
from .._linux.writes import OpenFile, Writes
from .victims import Victim

_BUFFER_BYTES = 8192  # a program prints its lines in pieces of at most this size
_LEAST_STORED_BYTES = 32 * 1024
_LEAST_PAUSE_SECONDS = 5.0
_DEAF_PAUSE_SECONDS = 1.0
_LOG = re.compile(r"(\.(log|out|err|wandb|lock|pid)(\.\d+)?|(tfevents|metrics)[^/]*|\.(db|sqlite3?)-\w+)$")
# The name matters only for a file that was open before the signal, or that is appended to.
_CHECKPOINT = re.compile(r"((ckpt|checkpoint)[^/]*(/[^/]*)?|\.(pth?|safetensors)(\.\w+)?)$")
_TEXT = re.compile(r"(\.(txt|csv|tsv|jsonl?)|\blogs?)$")


def _is_checkpoint(path: str) -> bool:
    return bool(_CHECKPOINT.search(path)) and not _TEXT.search(path)


class Saves:
    """Follows the writes of the victims from one look to the next. All times are seconds into the grace."""

    def __init__(self, settings: ResetSettings, sent: Mapping[Identity, str]) -> None:
        self._pause = max(_LEAST_PAUSE_SECONDS, min(settings.grace, settings.timeout))
        self._sent = sent
        self._last: dict[Identity, Writes] = {}
        self._old: set[str] = set()  # the files that were open before the signal
        self._logs: set[str] = set()
        self._seen_twice: set[str] = set()
        self._wrote_at: dict[Identity, float] = {}  # by job, as are the next two
        self._long_pause: set[Identity] = set()
        self._bytes: dict[Identity, int] = {}
        self._open_saves: dict[Identity, list[OpenFile]] = {}  # by process

    def look(self, seen: Iterable[tuple[Victim, Writes]], elapsed: float, in_kernel: Collection[Identity] = ()) -> None:
        """Takes in one look at the programs. Those `in_kernel` are in state D, as during an fsync."""
        last, self._last, self._open_saves, self._long_pause = self._last, {}, {}, set()
        for victim, now in seen:
            process, key = victim.process, victim.process.identity
            self._sort_files(process, now, is_first=not last)
            saves = self._open_saves[key] = [file for file in now.files if self._is_save(file)]
            self._last[key] = now
            before = last.get(key, now)
            is_deaf = victim.ignored_term and self._sent.get(key, "TERM") == "TERM"
            reacts = bool(process.minors) and key in self._sent and not is_deaf
            if amount := self._saved_bytes(before, now, saves, reacts, key in last) or bool(saves and key in in_kernel):
                self._wrote_at[victim.job] = elapsed
                self._bytes[victim.job] = self._bytes.get(victim.job, 0) + amount
            # A job that ignores the signal trains on, and is killed between two of its regular checkpoints.
            if saves or reacts or (key in self._sent and not is_deaf):
                self._long_pause.add(victim.job)

    def busy_until(self) -> dict[Identity, float]:
        """Says for each job that has saved until when it counts as saving, unless it writes more."""
        return {
            job: at + (self._pause if job in self._long_pause else _DEAF_PAUSE_SECONDS)
            for job, at in self._wrote_at.items()
        }

    def amount(self, jobs: Iterable[Identity]) -> int:
        """About how many bytes these jobs have saved."""
        return sum(self._bytes.get(job, 0) for job in jobs)

    def being_saved(self, process: Process) -> list[str]:
        """Lists the files that a process is saving."""
        return [file.path for file in self._open_saves.get(process.identity, ())]

    def unfinished(self, process: Process) -> list[str]:
        """Lists the files that the death of a process would cut off. A log loses no more than its last line."""
        files = self._last[process.identity].files if process.identity in self._last else []
        begun = [file.path for file in files if file.position and not file.appends and file.path not in self._logs]
        return list(dict.fromkeys([*self.being_saved(process), *begun]))

    def _sort_files(self, process: Process, now: Writes, is_first: bool) -> None:
        for file in now.files:
            # After an earlier reset's signal, any file with data in it may be the save.
            is_old = is_first and not (process.identity in self._sent and file.position)
            if is_old:
                self._old.add(file.path)
            is_output = file.number == 2 or (file.number == 1 and bool(process.minors))
            if is_output or _LOG.search(file.path) or (is_old and file.appends and not _is_checkpoint(file.path)):
                self._logs.add(file.path)

    def _is_save(self, file: OpenFile) -> bool:
        is_new = file.path not in self._old and not file.appends
        return file.path not in self._logs and (is_new or _is_checkpoint(file.path))

    def _saved_bytes(self, before: Writes, now: Writes, saves: list[OpenFile], reacts: bool, was_seen: bool) -> int:
        """Estimates what a process has saved between two looks. It is at least 1 if there is any sign of a save."""
        earlier = {file.path: file.position for file in before.files} if was_seen else {}
        moved = {file.path: abs(file.position - earlier[file.path]) for file in now.files if file.path in earlier}
        logged = sum(count for path, count in moved.items() if path in self._logs)
        written, stored = now.written - before.written - logged, now.stored - before.stored
        # Loaders send large pieces too, but through pipes.
        if written > _BUFFER_BYTES * (now.calls - before.calls) and (stored or reacts):
            return written
        # The position stands still during one long write, and with a memory map.
        if saves and stored - logged >= _LEAST_STORED_BYTES:
            return stored - logged
        # A status file that is rewritten at each step is open only for a moment.
        held = {file.path for file in saves if file.path in moved or _is_checkpoint(file.path)}
        begun = held - self._seen_twice
        self._seen_twice |= held
        return sum(moved.get(path, 0) for path in held) or len(begun)
