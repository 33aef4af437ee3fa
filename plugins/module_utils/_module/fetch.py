"""pct_fetch: sends the controller those of a job's files that it lacks. It changes nothing in the container."""

from __future__ import annotations

import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from .._core.copies import (
    FOLDER,
    LINK,
    Checksum,
    Copies,
    Copy,
    data_bytes,
    hints,
    is_unchanged,
    pieces,
    some_paths,
    stamp,
)
from .._core.failure import GpuOpsError, failure, next_step
from .._core.results.files import FetchResult
from .._core.stream import STALL_SECONDS, Stream
from .._core.text import byte_size
from .._core.threads import Task
from .._jobs.recorded import containers_with_job
from .._shipping.container_files import GONE, inode
from .._shipping.fetched_run import FetchedRun, masked_pieces
from .._shipping.job_folder import Entry, JobFolder
from .._target.container import Container
from .._target.node import Node

T = TypeVar("T")

_QUIET_SECONDS = 2  # a file is read no sooner than this after its last write
_BLOCK_BYTES = 4096  # the least that a file takes on a disk
_LINK_ADVICE = (
    "All other files were copied. To fetch what such a link leads to, put those files in the link's place."
    " To leave the link out, add its path to gpu_fetch_paths with a ! before it."
)


def fetch(node: Node) -> None:
    """Lists the files of all jobs, and sends those of each job for which the controller has room."""
    stream = None if node.check_mode else Stream(node.options["spool"])
    transfers = node.each(lambda each: _Transfer(each, node.options["copies"], stream), containers_with_job(node))
    free = dict(node.options["free"])
    for container, transfer in sorted(transfers.items(), key=lambda pair: pair[1].needed_bytes):
        dest, needed = container.settings.fetch.dest, transfer.needed_bytes
        if needed > free[dest]:
            seen = f"the files need {byte_size(needed)}, and {dest} has {byte_size(free[dest])} left for them"
            container.outcome.failures.append(failure("no_room", seen))
        else:
            free[dest] -= needed
    node.each(lambda container: transfers[container].carry_out(), node.healthy())


class _Transfer:
    """Chooses what to send of one job, and sends it. Without a stream, as in check mode, it only counts."""

    def __init__(self, container: Container, copies_by_job: Mapping[str, Copies], stream: Stream | None) -> None:
        self._container = container
        self._stream = stream
        self._key = f"{container.vmid}/{container.settings.job.name}"
        nothing = Copies(newest=None, checksums=[], originals={}, hints=[])
        self._copies = copies_by_job.get(f"{container.settings.fetch.dest}/{self._key}", nothing)
        self._steps = 0
        self._changing: list[str] = []
        self._checksums = dict(self._copies["originals"])  # of the files that the controller has, by stamp
        self._unsent: dict[str, int] = {}  # the bytes of each other file, by stamp
        self._unless_stalled(self._plan)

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

    @contextmanager
    def _or_left_out(self, entry: Entry) -> Iterator[None]:
        try:
            yield
        except GONE:
            self._changing.append(entry.name)
        except OSError as error:
            self._folder.unreadable[entry.name] = str(error.strerror)

    @property
    def _missing(self) -> list[str]:
        return [*self._changing, *self._folder.unreadable, *self._folder.leading_out]

    def _plan(self) -> None:
        self._run = FetchedRun(self._container)  # first, so that the files of a run that has ended are its last ones
        self._record = self._run.record()
        self._folder = JobFolder(self._container, self._run.deployment, self._count_step)
        self._files = self._compared([entry for entry in self._folder.entries.values() if entry.is_file])
        contents = self._contents()
        newest = self._copies["newest"]
        self._extends = newest if newest and self._can_extend(newest, contents) else None
        there = self._extends["contents"] if self._extends else {}
        self._new = {name: content for name, content in contents.items() if name not in there}
        saved = self._extends["record"]["logs"] if self._extends else {}
        self._logs = {
            name: found
            for name, found in self._run.logs.items()
            if not (self._extends and name in self._extends["logs"] and saved.get(name) == self._record["logs"][name])
        }
        self._total = sum(self._unsent.values()) + sum(stat.size for _log, stat in self._logs.values())
        self.needed_bytes = self._total + _BLOCK_BYTES * len(self._unsent)  # on the controller

    def _compared(self, files: list[Entry]) -> list[Entry]:
        """Finds out which files the controller has, and returns all that can be copied."""
        disk, had, likely = self._folder.disk, set(self._copies["checksums"]), set(self._copies["hints"])
        being_written = disk.open_for_writing(entry.path for entry in files)
        self._changing += [entry.name for entry in files if inode(entry.status) in being_written]
        files = [entry for entry in files if inode(entry.status) not in being_written]
        if self._stream:  # a program that opens its file for each write has it closed most of the time
            ages = [time.time() - entry.status.st_mtime for entry in files]
            time.sleep(max((_QUIET_SECONDS - age for age in ages if -1 < age < _QUIET_SECONDS), default=0))
        for entry in (entry for entry in files if stamp(entry.status) not in self._checksums):
            checksum, size = None, entry.status.st_size
            with self._or_left_out(entry):
                with disk.reading(entry.path, entry.status) as handle:
                    room = data_bytes(handle, size)
                    if likely.intersection(hints(entry.name, entry.status)):
                        checksum = Checksum(self._pieces(entry, handle)).of_size(size)
                if checksum and checksum in had:
                    self._checksums[stamp(entry.status)] = checksum
                    self._unsent.pop(stamp(entry.status), None)  # under another of its names
                else:
                    self._unsent[stamp(entry.status)] = room
        missing = set(self._missing)
        return [entry for entry in files if entry.name not in missing]

    def _pieces(self, entry: Entry, handle: int) -> Iterator[tuple[int, bytes]]:
        for piece in pieces(handle, entry.status.st_size):
            self._count_step()
            if not is_unchanged(entry.status, os.fstat(handle)):
                return
            yield piece

    def _contents(self) -> dict[str, str]:
        """Describes what the copy has to hold. The content of a file that the controller lacks is empty."""
        contents = {entry.name: FOLDER for entry in self._folder.entries.values() if entry.is_folder}
        contents.update({entry.name: self._checksums.get(stamp(entry.status), "") for entry in self._files})
        contents.update({name: LINK + target for name, target in self._folder.links.items()})
        for name in list(contents):
            while (name := posixpath.dirname(name)) and name not in contents:
                contents[name] = FOLDER
        return contents

    def _can_extend(self, copy: Copy, contents: Mapping[str, str]) -> bool:
        """Whether adding to a copy makes it equal to the original. Nothing in a copy is ever replaced or deleted."""
        record, there = copy["record"], copy["contents"]
        if not record or any(record[key] != self._record[key] for key in ("run", "deployment")):
            return False
        if any(self._record["logs"].get(name, log)["bytes"] < log["bytes"] for name, log in record["logs"].items()):
            return False
        # What a running job adds may be half of a checkpoint.
        if record["complete"] and (self._missing or (self._run.is_running and contents.keys() - there.keys())):
            return False
        return not any(
            contents[name] != content if name in contents else self._folder.covers(name)
            for name, content in there.items()
        )

    def carry_out(self) -> None:
        """Makes the copy, unless it would have no file, and records the result."""
        outcome, folder = self._container.outcome, self._folder
        if self._files:
            self._unless_stalled(self._send)
        if self._run.is_running:
            note = "The job still runs, so this copy may hold half of a checkpoint. Fetch again when the job has ended."
            outcome.note(note if self._files else None, next_step("wait"), next_step("fetch"))
        for doubt in self._run.doubts({entry.name: entry.status.st_mtime for entry in self._files}):
            outcome.note(doubt)
        if folder.unmatched:
            seen = f"no file matches {some_paths(folder.unmatched)} in {folder.path}"
            outcome.failures.append(failure("no_results", seen))
        if self._changing:
            seen = f"not copied, because the job is writing or removing them: {some_paths(self._changing)}"
            outcome.failures.append(failure("still_written", seen))
        if folder.unreadable:
            named = some_paths([f"{name} ({why})" for name, why in folder.unreadable.items()])
            outcome.failures.append(failure("read_failed", f"not copied: {named}"))
        if folder.leading_out:
            named = some_paths([f"{name} (a link to {target})" for name, target in folder.leading_out.items()])
            seen = f"not copied, because they lead out of the job's folder: {named}"
            outcome.failures.append(failure("read_failed", seen, _LINK_ADVICE))

    def _say(self, message: Mapping[str, Any], data: bytes = b"") -> None:
        self._count_step()
        if self._stream:
            self._stream.send({"job": self._key, **message}, data)

    def _send(self) -> None:
        settings, outcome = self._container.settings, self._container.outcome
        record = {**self._record, "paths": list(settings.fetch.paths or self._folder.patterns)}
        extends = self._extends and self._extends["name"]
        self._say({"begin": record, "dest": settings.fetch.dest, "extends": extends, "total": self._total})
        result = FetchResult(
            job=settings.job.name,
            run=self._run.id,
            running=self._run.is_running,
            folder="",
            copy="",
            files=0,
            bytes=0,
            unchanged=0,
        )
        for name in sorted(name for name, content in self._new.items() if content == FOLDER):
            self._say({"folder": name})
        for entry in self._files:
            with self._or_left_out(entry):
                self._send_file(entry, result)
        for name in self._folder.links.keys() & self._new.keys():
            self._say({"link": name, "target": self._folder.links[name]})
            result["files"] += 1
        for name, (log, stat) in self._logs.items() if self._stream else ():
            self._say({"log": name, "room": stat.size, "mode": 0o600, "time": stat.modified * 10**9})
            checksum, size = self._send_pieces(masked_pieces(log, stat.size))
            self._say({"checksum": checksum.of_size(size), "size": size})
        if self._run.was_replaced():
            seen = "another run of the job was started during the fetch, so the copy is not complete"
            raise GpuOpsError("superseded", seen, "Fetch again to get the files of the new run.", [next_step("fetch")])
        self._say({"end": self._missing})
        outcome.changed = bool(self._new or self._logs)
        outcome.facts["fetched"] = result

    def _send_file(self, entry: Entry, result: FetchResult) -> None:
        """Its checksum follows a file only if that stayed the same from the listing to its last byte."""
        status, version = entry.status, stamp(entry.status)
        about = {"mode": status.st_mode, "time": status.st_mtime_ns, "stamp": version}
        if version in self._checksums:
            if entry.name in self._new or version not in self._copies["originals"]:
                self._say({"same": entry.name, "as": self._checksums[version], **about})
            result["unchanged"] += 1
            return
        checksum = ""
        if self._stream:
            with self._folder.disk.reading(entry.path, status) as handle:
                self._say({"file": entry.name, "room": self._unsent[version], **about})
                checksum = self._send_pieces(self._pieces(entry, handle))[0].of_size(status.st_size)
            self._say({"checksum": checksum, "size": status.st_size})
        self._checksums[version] = checksum  # for its other hard links
        result["files"] += 1
        result["bytes"] += self._unsent[version]

    def _send_pieces(self, found: Iterable[tuple[int, bytes]]) -> tuple[Checksum, int]:
        """Returns their checksum, and where the last one ends."""
        checksum, end = Checksum(), 0
        for offset, piece in found:
            checksum.add(offset, piece)
            self._say({"at": offset}, piece)
            end = offset + len(piece)
        return checksum, end
