"""pct_fetch: sends the controller those of a job's files that it lacks. It changes nothing in the container."""

from __future__ import annotations

import hashlib
import stat
import time
from collections.abc import Callable, Mapping, Sequence

from .._core.failure import GpuOpsError, failure
from .._core.results.files import FetchResult
from .._core.stream import STALL_SECONDS, Stream
from .._core.text import byte_size, some_of
from .._core.threads import Task
from .._jobs.recorded import containers_with_job
from .._jobs.store import JobStore
from .._shipping.results import Entry, Results, is_unchanged
from .._target.container import Container
from .._target.node import Node

_PIECE_BYTES = 1 << 20
_QUIET_SECONDS = 2  # a file must have been left alone for so long
_BLOCK_BYTES = 4096  # the least that a file takes on a disk


def fetch(node: Node) -> None:
    """Lists the files of all containers, and sends them unless the controller lacks the room."""
    stream = None if node.check_mode else Stream(node.options["spool"])
    copies = {container.vmid: _Copy(container) for container in containers_with_job(node)}

    def plan(container: Container) -> None:
        had = node.options["had"].get(
            f"{container.settings.fetch.dest}/{container.vmid}/{container.settings.job.name}", {}
        )
        copies[container.vmid].watched(lambda: copies[container.vmid].plan(had))

    def send(container: Container) -> None:
        dest = container.settings.fetch.dest
        needed = sum(copies[each.vmid].needed for each in planned if each.settings.fetch.dest == dest)
        if needed > (free := node.options["free"][dest]):
            raise GpuOpsError("no_room", f"the files need {byte_size(needed)}, and {dest} has {byte_size(free)} free")
        copies[container.vmid].watched(lambda: copies[container.vmid].send(stream))

    node.each(plan, [container for container in node.containers if container.vmid in copies])
    planned = [container for container in node.healthy() if container.vmid in copies]
    node.each(send, planned)


class _Copy:
    """The copy of one container's files."""

    _results: Results

    def __init__(self, container: Container) -> None:
        self._container = container
        self.needed = 0  # bytes on the controller
        self._files: list[Entry] = []
        self._links: dict[str, str] = {}
        self._changing: list[str] = []
        self._unmatched: list[str] = []
        self._pieces = 0
        self._facts = FetchResult(job=container.settings.job.name, folder="", files=0, bytes=0, unchanged=0)

    def watched(self, work: Callable[[], None]) -> None:
        """Does the work for as long as it gets anywhere. A dead mount or a silent connection would block it for ever."""
        task, seen = Task(work), -1
        while task.is_alive():
            if seen == self._progress():
                raise GpuOpsError("timeout", f"the job's files, or the connection, stalled for {STALL_SECONDS} s")
            seen = self._progress()
            task.join(STALL_SECONDS)
        try:
            task.result()
        except OSError as error:
            raise GpuOpsError("read_failed", f"reading the job's files failed: {error}") from None

    def _progress(self) -> int:
        return self._pieces + (self._results.reached if hasattr(self, "_results") else 0)

    def plan(self, had: Mapping[str, Sequence[int] | str]) -> None:
        """Chooses what to send. `had` has the size and time of each file on the controller, and each link's target."""
        container = self._container
        self._results = Results(container, JobStore(container, container.settings.job.name))
        found = {pattern: self._results.find(pattern) for pattern in self._results.patterns}
        entries = {entry.name: entry for listed in found.values() for entry in listed}.values()
        files = [entry for entry in entries if stat.S_ISREG(entry.status.st_mode)]
        if container.settings.fetch.paths or not files:  # one shared path may well be empty
            names = {entry.name for entry in files}
            self._unmatched = [each for each, listed in found.items() if not any(e.name in names for e in listed)]
        written = self._results.being_written()
        self._changing = [entry.name for entry in files if entry.real in written]
        for entry in files:
            if list(had.get(entry.name, ())) == [entry.status.st_size, entry.status.st_mtime_ns // 1000]:
                self._facts["unchanged"] += 1
            elif entry.real not in written:
                self._files.append(entry)
        # An old copy stays until its new one is whole.
        old = [before[0] for entry in self._files if isinstance(before := had.get(entry.name), list)]
        new = sum(max(entry.status.st_size, _BLOCK_BYTES) for entry in self._files)
        self.needed = max(0, new - sum(old) + max(old, default=0))
        self._plan_links(list(entries), had)

    def _plan_links(self, entries: Sequence[Entry], had: Mapping[str, object]) -> None:
        """A link to something that is copied becomes a link to that copy."""
        plain = (stat.S_IFREG, stat.S_IFDIR)
        names = {entry.real: entry.name for entry in entries if stat.S_IFMT(entry.status.st_mode) in plain}
        left_out = []
        for entry in entries:
            target = self._results.target(entry) if stat.S_ISLNK(entry.status.st_mode) else None
            if target in names:
                if had.get(entry.name) != names[target]:
                    self._links[entry.name] = names[target]
            elif entry.real not in names:
                left_out.append(f"{entry.name} (a link to {target})" if target else f"{entry.name} (not a file)")
        if left_out:
            self._container.outcome.note(f"Not copied: {some_of(left_out, 5)}.")

    def send(self, stream: Stream | None) -> None:
        """Sends the files and links. Without a stream, as in check mode, it only counts them."""
        outcome, facts = self._container.outcome, self._facts
        outcome.facts["fetched"] = facts
        about = {"vmid": self._container.vmid, "job": facts["job"], "dest": self._container.settings.fetch.dest}
        if stream:
            stream.send({**about, "total": sum(entry.status.st_size for entry in self._files)})
            ages = (time.time() - entry.status.st_mtime for entry in self._files)
            stream.pause(max((_QUIET_SECONDS - age for age in ages if -1 < age < _QUIET_SECONDS), default=0))
        for entry in self._files:
            if not stream or self._send_file(stream, entry):
                facts["files"] += 1
                facts["bytes"] += entry.status.st_size
            else:
                self._changing.append(entry.name)
        for name, target in self._links.items():
            if stream:
                stream.send({"vmid": self._container.vmid, "link": name, "target": target})
            facts["files"] += 1
        outcome.changed = bool(facts["files"])
        if self._unmatched:
            seen = f"no file matches {some_of(self._unmatched)} in {self._results.folder}"
            outcome.failures.append(failure("no_results", seen))
        if self._changing:
            outcome.failures.append(failure("still_written", f"not copied: {some_of(self._changing, 5)}"))

    def _send_file(self, stream: Stream, entry: Entry) -> bool:
        """Sends a file, and its checksum only if it was the same from the listing to its last byte."""
        handle = self._results.open(entry)
        if handle is None:
            return False
        about, status = {"vmid": self._container.vmid}, entry.status
        checksum, left = hashlib.sha256(), status.st_size
        with open(handle, "rb", buffering=0) as file:
            stream.send({**about, "file": entry.name, "size": left, "time": status.st_mtime_ns, "mode": status.st_mode})
            while piece := file.read(min(left, _PIECE_BYTES)):
                checksum.update(piece)
                stream.send(about, piece)
                left -= len(piece)
                self._pieces += 1
            whole = not left and is_unchanged(entry, handle)
        stream.send({**about, "sha256": checksum.hexdigest() if whole else None})
        return whole
