"""pct_fetch: sends the controller those of a job's files that it lacks. It changes nothing in the container."""

from __future__ import annotations

import hashlib
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from .._core.failure import GpuOpsError, failure
from .._core.results.files import FetchResult
from .._core.stream import STALL_SECONDS, Copies, FileCopy, Stream
from .._core.text import byte_size, some_of
from .._core.threads import Task
from .._jobs.recorded import containers_with_job
from .._shipping.job_folder import Entry, JobFolder, is_unchanged
from .._target.container import Container
from .._target.node import Node

T = TypeVar("T")

_PIECE_BYTES = 1 << 20
_QUIET_SECONDS = 2  # a file is sent no sooner than this after its last write
_BLOCK_BYTES = 4096  # the least that a file takes on a disk
_MOST_NAMED = 5


def fetch(node: Node) -> None:
    """Lists the files of all containers, and sends them unless the controller lacks the room."""
    stream = None if node.check_mode else Stream(node.options["spool"])
    transfers = node.each(lambda container: _Transfer(container, node.options["copies"]), containers_with_job(node))

    def send(container: Container) -> None:
        dest = container.settings.fetch.dest
        needed = sum(each.needed_bytes for each in transfers.values() if each.dest == dest)
        if needed > (free := node.options["free"][dest]):
            raise GpuOpsError("no_room", f"the files need {byte_size(needed)}, and {dest} has {byte_size(free)} free")
        transfers[container].carry_out(stream)

    node.each(send, node.healthy())


def _is_copied(entry: Entry, copy: FileCopy) -> bool:
    """Whether the controller's copy is up to date.

    Some file systems round the mtime. The ctime shows a change after which the old mtime was put back.
    """
    status = entry.status
    same_time = abs(status.st_mtime - copy.modified) < _QUIET_SECONDS
    return status.st_size == copy.size and same_time and status.st_ctime <= copy.made


class _Transfer:
    """Chooses what to send of one container, and sends it."""

    def __init__(self, container: Container, copies_by_folder: Mapping[str, Copies]) -> None:
        self._container = container
        self._job = container.settings.job.name
        self.dest = container.settings.fetch.dest
        self._steps = 0
        self._folder = JobFolder(container, self._count_step)
        self._files: list[Entry] = []
        self._links: dict[str, str] = {}
        self._unchanged = 0
        self._changing: list[str] = []
        self._unmatched: list[str] = []
        self.needed_bytes = 0  # on the controller
        copies = copies_by_folder.get(f"{self.dest}/{container.vmid}/{self._job}", Copies(files={}, links={}))
        self._unless_stalled(lambda: self._plan(copies))

    def _count_step(self) -> None:
        self._steps += 1

    def _unless_stalled(self, work: Callable[[], T]) -> T:
        """Does the work for as long as it makes progress. A dead mount or connection would block it for ever."""
        task, steps_before = Task(work), -1
        while task.is_alive():
            if self._steps == steps_before:
                raise GpuOpsError("timeout", f"the job's files, or the connection, stalled for {STALL_SECONDS} s")
            steps_before = self._steps
            task.join(STALL_SECONDS)
        try:
            return task.result()
        except OSError as error:
            raise GpuOpsError("read_failed", f"reading the job's files failed: {error}") from None

    def _plan(self, copies: Copies) -> None:
        found = {pattern: self._folder.find(pattern) for pattern in self._folder.patterns}
        entries = list({entry.name: entry for listed in found.values() for entry in listed}.values())
        files = [entry for entry in entries if entry.is_file]
        if self._container.settings.fetch.paths or not files:  # one of several shared paths may well be empty
            self._unmatched = [pattern for pattern in found if not any(entry.is_file for entry in found[pattern])]
        self._plan_files(files, {name: FileCopy(*copy) for name, copy in copies["files"].items()})
        self._plan_links(entries, copies["links"])

    def _plan_files(self, files: Sequence[Entry], copies: Mapping[str, FileCopy]) -> None:
        being_written = self._folder.open_for_writing(files)
        for entry in files:
            if entry.name in being_written:
                self._changing.append(entry.name)
            elif entry.name in copies and _is_copied(entry, copies[entry.name]):
                self._unchanged += 1
            else:
                self._files.append(entry)
        new = sum(max(entry.status.st_size, _BLOCK_BYTES) for entry in self._files)
        old = [copies[entry.name].size for entry in self._files if entry.name in copies]
        # An old copy stays until its replacement is complete, so one file at a time exists twice.
        self.needed_bytes = max(0, new - sum(old) + max(old, default=0))

    def _plan_links(self, entries: Sequence[Entry], copied_links: Mapping[str, str]) -> None:
        """Turns a link to something that is copied into a link to that copy. A note names all other links."""
        name_of = {entry.path: entry.name for entry in entries if entry.is_file or entry.is_folder}
        left_out = []
        for entry in (entry for entry in entries if entry.path not in name_of):
            target = self._folder.link_target(entry) if stat.S_ISLNK(entry.status.st_mode) else None
            if not target or not name_of.get(target):
                left_out.append(f"{entry.name} (a link to {target})" if target else f"{entry.name} (not a file)")
            elif copied_links.get(entry.name) != name_of[target]:
                self._links[entry.name] = name_of[target]
        if left_out:
            self._container.outcome.note(f"Not copied: {some_of(left_out, _MOST_NAMED)}.")

    def carry_out(self, stream: Stream | None) -> None:
        """Sends the files and links, and records the result. Without a stream, as in check mode, it only counts."""
        sent = self._unless_stalled(lambda: self._send(stream)) if stream else self._files
        outcome = self._container.outcome
        outcome.changed = bool(sent or self._links)
        outcome.facts["fetched"] = FetchResult(
            job=self._job,
            folder="",
            files=len(sent) + len(self._links),
            bytes=sum(entry.status.st_size for entry in sent),
            unchanged=self._unchanged,
        )
        if self._unmatched:
            seen = f"no file matches {some_of(self._unmatched)} in {self._folder.path}"
            outcome.failures.append(failure("no_results", seen))
        if self._changing:
            seen = f"still being written, and so not copied: {some_of(self._changing, _MOST_NAMED)}"
            outcome.failures.append(failure("still_written", seen))

    def _send(self, stream: Stream) -> list[Entry]:
        """Returns the files that were sent whole."""
        vmid, total = self._container.vmid, sum(entry.status.st_size for entry in self._files)
        stream.send({"vmid": vmid, "job": self._job, "dest": self.dest, "total": total})
        # A program that opens its file for each write has it closed most of the time.
        ages = [time.time() - entry.status.st_mtime for entry in self._files]
        time.sleep(max((_QUIET_SECONDS - age for age in ages if -1 < age < _QUIET_SECONDS), default=0))
        sent = []
        for entry in self._files:
            if self._send_file(stream, entry):
                sent.append(entry)
            else:
                self._changing.append(entry.name)
        for name, target in self._links.items():
            stream.send({"vmid": vmid, "link": name, "target": target})
        return sent

    def _send_file(self, stream: Stream, entry: Entry) -> bool:
        """Sends a file. Its checksum follows only if the file stayed the same from the listing to its last byte."""
        handle = self._folder.open(entry)
        if handle is None:
            return False
        about, status = {"vmid": self._container.vmid}, entry.status
        checksum, left = hashlib.sha256(), status.st_size
        with open(handle, "rb", buffering=0) as file:
            stream.send({**about, "file": entry.name, "size": left, "time": status.st_mtime_ns, "mode": status.st_mode})
            while is_unchanged(entry, handle) and (piece := file.read(min(left, _PIECE_BYTES))):
                checksum.update(piece)
                stream.send(about, piece)
                left -= len(piece)
                self._count_step()
            is_whole = not left and is_unchanged(entry, handle)
        stream.send({**about, "sha256": checksum.hexdigest() if is_whole else None})
        return is_whole
