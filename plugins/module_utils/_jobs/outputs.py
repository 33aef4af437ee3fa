"""Finds the files that a run prints to, from its processes' descriptors, and records them for after the run's end."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from .._core.failure import GpuOpsError
from .._core.records import dump_record, load_record
from .._core.results.common import LogExcerpt
from .._linux.files import read_file
from .._linux.process import Process
from .._target.container import Container
from .logs import Log
from .store import PRINT_IF_THERE, REPLACE_FILE

_MOST_FILES = 32
_NO_FILE = re.compile(r"/(dev/(?!shm/)|proc/|sys/|memfd:)")
_FLAGS = re.compile(rb"^flags:\s*([0-7]{1,12})$", re.MULTILINE)
_HAS_WRITTEN = re.compile(rb"pos:\s*[1-9]")
_DELETED = " (deleted)"


class _File(NamedTuple):
    start: int  # where this run's output begins, in a file that earlier runs have appended to
    # True if a GPU process writes to it. False if it was open beside one, as a monitor's log is. None if it was open
    # only while the job had no GPU process, as the log of an upload is.
    of_worker: bool | None = None
    preamble: int = 0  # as in Log


def _file_of(start: Any, of_worker: Any, preamble: Any = 0) -> _File:
    return _File(max(0, int(start)), None if of_worker is None else bool(of_worker), max(0, int(preamble)))


def _files_of(data: Mapping[str, Any]) -> dict[str, _File]:
    return {str(path): _file_of(*fields) for path, fields in data["files"].items()}


def _with_their_relays(workers: Sequence[Process], processes: Sequence[Process]) -> set[int]:
    """The PIDs of the workers and of whatever may pass on their output: their parents, and the readers of pipes."""
    found, new = set[int](), list(workers)
    while new:
        found |= {process.pid for process in new}
        parents, pipes = {process.ppid for process in new}, {pipe for process in new for pipe in process.writes}
        new = [each for each in processes if each.pid not in found and (each.pid in parents or each.reads in pipes)]
    return found


def _flags(process: Process, number: int) -> int:
    found = _FLAGS.search(read_file(f"/proc/{process.pid}/fdinfo/{number}"))
    return int(found[1], 8) if found else 0


def _has_written(process: Process, number: int) -> bool:
    """Whether a descriptor's position is past the start. Emptying the file does not move that position."""
    return bool(_HAS_WRITTEN.match(read_file(f"/proc/{process.pid}/fdinfo/{number}")))


def _is_file(link: str) -> bool:
    return link.startswith("/") and not _NO_FILE.match(link)


def _written_files(container: Container, process: Process) -> dict[int, str]:
    opened = container.view.procfs.open_files(process).items()
    return {number: link for number, link in opened if _is_file(link) and _flags(process, number) & os.O_WRONLY}


def open_for_writing(container: Container, processes: Sequence[Process]) -> list[str]:
    """Lists the files that these processes have opened only to write to them."""
    return sorted({path for process in processes for path in _written_files(container, process).values()})


class Outputs:
    """The log of one run, and the other files that its programs print to, as after `&> training.log`.

    A file that has changed since `ended_at` is left out, since a later run has taken it over.
    """

    def __init__(self, container: Container, log: str, ended_at: int | None = None) -> None:
        self._container = container
        self.own = Log(container, log)
        self._logs = {log: self.own}
        self._record = f"{log.removesuffix('.log')}.outputs.json"
        text = container.shell.read(PRINT_IF_THERE(self._record), f"reading {self._record}")
        self._files = load_record(self._record, text, _files_of) if text else {}
        for path in self._files.keys() - {log} if ended_at else ():
            stat = Log(container, path).stat()
            if not stat or stat.modified > (ended_at or 0) + 1:
                del self._files[path]
        self._saved = dict(self._files)
        self._has_workers = False

    def _printed_to(self, process: Process, is_relay: bool) -> dict[int, str]:
        """The files on a process's standard output and error. For `tee log >/dev/null`, all that it writes."""
        links = {}
        for number in (1, 2):
            with suppress(OSError):  # it may have closed the descriptor, or ended
                links[number] = os.readlink(f"/proc/{process.pid}/fd/{number}")
        if is_relay and links.get(1) == os.devnull:
            return _written_files(self._container, process)
        return {number: link for number, link in links.items() if _is_file(link)}

    def discover(self, processes: Sequence[Process], earlier: EarlierOutput | None = None) -> None:
        """Adds the files that these processes of the run have open now. Only a start can pass `earlier`."""
        working = _with_their_relays([process for process in processes if process.minors], processes)
        for process in processes:
            is_relay = process.pid in working and bool(process.reads) and not process.minors
            for number, link in self._printed_to(process, is_relay).items():
                path = link.removesuffix(_DELETED)
                if path not in self._files and len(self._files) >= _MOST_FILES:
                    continue
                # Only the descriptor leads to a file that was deleted, or that is in a nested container.
                if link != path or process.nested_pid:
                    self._log(path).source = f"/proc/{process.ct_pid}/fd/{number}"
                self._log(path).was_written |= _has_written(process, number)
                known = self._files.get(path)
                if known is None:
                    appended = path != self.own.path and _flags(process, number) & os.O_APPEND
                    known = _File(earlier.length_of(self._log(path)) if earlier and appended else 0)
                of_worker = (known.of_worker or process.pid in working) if working else known.of_worker
                self._files[path] = known._replace(of_worker=of_worker)
        self._has_workers = bool(working)
        if working:
            self._files[self.own.path] = self._files.get(self.own.path, _File(0))._replace(of_worker=True)

    def set_preambles(self, sizes: Mapping[str, int]) -> None:
        """Takes the sizes that the logs had when the job reached its GPU."""
        for path in self._files.keys() & sizes.keys():
            self._files[path] = self._files[path]._replace(preamble=sizes[path])

    def add(self, path: str) -> None:
        """Adds a file that is known in some other way to hold the run's output."""
        self._files.setdefault(path, _File(0))

    def save(self) -> None:
        """Records the files. A failure is ignored, since it only costs a part of a later explanation."""
        is_worth_it = any(path != self.own.path or file.preamble for path, file in self._files.items())
        if self._files != self._saved and is_worth_it:
            text, draft = dump_record({"files": self._files}), f"{self._record}.{os.getpid()}.new"
            with suppress(GpuOpsError):
                self._container.shell.write(REPLACE_FILE(self._record, text, "600", draft), "recording the output")
            self._saved = dict(self._files)

    def _log(self, path: str) -> Log:
        log = self._logs.setdefault(path, Log(self._container, path))
        log.start, _of_worker, log.preamble = self._files.get(path, _File(0))
        return log

    def all_logs(self) -> list[Log]:
        """The run's own log, then every other file."""
        return [self._log(path) for path in dict.fromkeys([self.own.path, *self._files])]

    def logs(self) -> list[Log]:
        """The run's own log, then the files of its GPU processes. While it has none, also those of its other steps."""
        wanted = (True,) if self._has_workers else (True, None)
        return [log for log in self.all_logs() if log is self.own or self._files[log.path].of_worker in wanted]

    def latest(self) -> Log:
        """The log that was written to last."""
        logs = self.logs()
        written = [(stat.modified, log) for log in logs if logs[1:] and (stat := log.stat()) and stat.size]
        return max(reversed(written), key=lambda pair: pair[0])[1] if written else self.own

    def with_traceback(self) -> tuple[Log, list[str]]:
        """The log that says why the run crashed, and those lines. The run's own log may have only a launcher's."""
        own, *others = self.all_logs()
        found = ((log, log.cause()) for log in (*others, own))
        return next((pair for pair in found if pair[1]), None) or (self.latest(), [])

    def excerpt(self, tail_lines: int, traceback: bool) -> LogExcerpt:
        """Returns the lines that a report shows of the run."""
        log, lines = self.with_traceback() if traceback else (self.latest(), [])
        return {"path": log.path, "traceback": lines, "tail": log.tail(tail_lines)}


class EarlierOutput(NamedTuple):
    """Tells a start how much of a file was written before it, so that an old ready line proves nothing."""

    started_at: int
    lengths: Mapping[str, int]  # of the previous run's files, at the launch

    def length_of(self, log: Log) -> int:
        """Counts the bytes that earlier runs wrote to a file. For an old file without a record, that is its size."""
        if log.path in self.lengths:
            return self.lengths[log.path]
        stat = log.stat()
        return stat.size if stat and stat.born < self.started_at else 0
