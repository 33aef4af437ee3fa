"""Lists and opens a job's files from the node, without following the container's links."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import shared_paths
from .._jobs.accounts import find_account
from .._jobs.launch import context_of
from .._jobs.store import JobStore
from .._linux.files import list_folder, read_link
from .._linux.script import program
from .._target.container import Container
from .releases import Releases

_MOST_ENTRIES = 200_000


class Entry(NamedTuple):
    """Something in a job's folder."""

    name: str  # the path that it gets on the controller
    real: str  # its path in the container, with no link on the way
    status: os.stat_result


class Results:
    """The files of the deployment that ran last, or else of the current one.

    The only links that are followed are the job's folder and its shared paths, and the container resolves those.
    """

    def __init__(self, container: Container, store: JobStore) -> None:
        self._container = container
        self.reached = 0  # paths so far, by which a caller can tell a long listing from one that hangs
        history = store.history()
        deployment = history.numbered(history.last_started) or history.current
        if not deployment:
            raise GpuOpsError("no_job", f"job {store.name} has no deployment here")
        release, asked = deployment.release, container.settings.fetch.paths
        shared = shared_paths(Releases(container, release.dest).contents(release.name).manifest) if release else []
        self.patterns = list(asked or shared)
        if not self.patterns:
            raise GpuOpsError("no_results", f"job {store.name} has no shared paths, and gpu_fetch_paths is not set")
        top = self._resolve(release.path) if release else ""
        self._shared = {f"{top}/{path}": self._resolve(f"{top}/{path}") for path in shared}
        if asked:
            top = self._resolve(
                context_of(deployment, find_account(container.shell, deployment.job.user), [], {}).workdir
            )
        self.folder = top
        init = next(process for process in container.reader.scan() if process.ct_pid == 1)
        self._root = os.open(f"/proc/{init.pid}/root", os.O_PATH)

    def _resolve(self, path: str) -> str:
        return self._container.shell.read(program("readlink", "-m", "--", path), f"resolving {path}")[:-1]

    @contextmanager
    def _reach(self, real: str) -> Iterator[int]:
        """Walks to a path name by name. The kernel would take a link in it for a path on the node."""
        names = [name for name in real.split("/") if name not in ("", ".", "..")]
        self.reached += 1
        handle = os.dup(self._root)
        try:
            for name in names:
                above, handle = handle, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle)
                os.close(above)
            yield handle
        finally:
            os.close(handle)

    def _entry(self, name: str, real: str) -> Iterator[Entry]:
        real = self._shared.get(real, real)
        try:
            with self._reach(real) as handle:
                status = os.fstat(handle)
        except (FileNotFoundError, NotADirectoryError):  # a running job removes its old checkpoints
            return
        yield Entry(name, real, status)

    def _children(self, folder: Entry, pattern: str) -> Iterator[Entry]:
        names = []
        if stat.S_ISDIR(folder.status.st_mode):
            with suppress(FileNotFoundError, NotADirectoryError), self._reach(folder.real) as handle:
                if stat.S_ISDIR(os.fstat(handle).st_mode):
                    names = sorted(os.listdir(f"/proc/self/fd/{handle}"))
        for name in names:
            if name == pattern or fnmatchcase(name, pattern):
                yield from self._entry(posixpath.join(folder.name, name), posixpath.join(folder.real, name))

    def _matching(self, entry: Entry, parts: Sequence[str]) -> Iterator[Entry]:
        """Yields what the rest of a glob matches from here, and all that lies below a match."""
        if not parts:
            yield entry
        elif parts[0] == "**":
            yield from self._matching(entry, parts[1:])
        for child in self._children(entry, parts[0] if parts else "*"):
            yield from self._matching(child, parts if parts and parts[0] == "**" else parts[1:])

    def find(self, pattern: str) -> list[Entry]:
        """Lists what a path or glob stands for."""
        found: dict[str, Entry] = {}
        for top in self._entry("", self.folder):
            for entry in self._matching(top, [] if pattern == "." else pattern.split("/")):
                found[entry.name] = entry
                if len(found) > _MOST_ENTRIES:
                    advice = "Narrow gpu_fetch_paths, or pack the files with exec.yml and fetch the archive."
                    raise GpuOpsError("bad_input", f"{pattern} has more than {_MOST_ENTRIES} files", advice)
        return list(found.values())

    def target(self, link: Entry) -> str:
        """The path in the container that a link names."""
        with self._reach(link.real) as handle:
            text = os.readlink("", dir_fd=handle)
        return posixpath.normpath(posixpath.join(posixpath.dirname(link.real), text))

    def open(self, entry: Entry) -> int | None:
        """Opens a file to read it, unless something else has taken its place since it was listed."""
        with suppress(FileNotFoundError, NotADirectoryError), self._reach(entry.real) as handle:
            if is_unchanged(entry, handle):
                return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
        return None

    def being_written(self) -> set[str]:
        """The paths that the container's processes have open for writing."""
        paths = set()
        for process in self._container.reader.scan():
            for number in list_folder(f"/proc/{process.pid}/fd"):
                link = f"/proc/{process.pid}/fd/{number}"
                with suppress(OSError):
                    if os.lstat(link).st_mode & stat.S_IWUSR:
                        paths.add(read_link(link))
        return paths


def is_unchanged(entry: Entry, handle: int) -> bool:
    """Whether an open file is the one that was listed, and has not been written to since."""
    now, then = (
        (each.st_dev, each.st_ino, each.st_mode, each.st_size, each.st_mtime_ns)
        for each in (os.fstat(handle), entry.status)
    )
    return now == then
