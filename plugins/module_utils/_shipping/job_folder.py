"""Lists and opens a job's files from the node, without following the container's links."""

from __future__ import annotations

import os
import posixpath
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import shared_paths
from .._jobs.accounts import find_account
from .._jobs.deployment import Release
from .._jobs.launch import context_of
from .._jobs.store import JobStore
from .._linux.files import list_folder
from .._linux.script import program
from .._target.container import Container
from .releases import Releases

_MOST_ENTRIES = 200_000
_GONE = (FileNotFoundError, NotADirectoryError)  # a running job removes its old checkpoints


class Entry(NamedTuple):
    """A file, folder or link in a job's folder."""

    name: str  # its path on the controller, below the job's folder there
    path: str  # its path in the container, with no link on the way
    status: os.stat_result

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file."""
        return stat.S_ISREG(self.status.st_mode)

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder, and not a link to one."""
        return stat.S_ISDIR(self.status.st_mode)


class JobFolder:
    """The folder of the deployment that ran last, or else of the current one.

    The only links that are followed are this folder's own path and the shared paths, and the container resolves those.
    `on_step` is called for each path that is reached, so that the caller can tell a long listing from one that hangs.
    """

    def __init__(self, container: Container, on_step: Callable[[], None]) -> None:
        self._container = container
        self._on_step = on_step
        name, asked = container.settings.job.name, container.settings.fetch.paths
        history = JobStore(container, name).history()
        deployment = history.numbered(history.last_started) or history.current
        if not deployment:
            raise GpuOpsError("no_job", f"job {name} has no deployment here")
        release = deployment.release
        shared = shared_paths(Releases(container, release.dest).contents(release.name).manifest) if release else []
        # A shared path that was deployed as a single file, such as .env, is no result and may hold secrets.
        sent = {file.dest for file in deployment.files}
        self.patterns = list(
            asked or (path for path in shared if release and f"{release.dest}/shared/{path}" not in sent)
        )
        if not self.patterns:
            raise GpuOpsError("no_results", f"job {name} has no shared paths, and gpu_fetch_paths is not set")
        self._shared = self._links_to_shared(release, shared) if release else {}
        if release and not asked:
            self.path = self._resolve(release.path)
        else:
            account = find_account(container.shell, deployment.job.user)
            self.path = self._resolve(context_of(deployment, account, [], {}).workdir)
        init = next(process for process in container.reader.scan() if process.ct_pid == 1)
        self._root = os.open(f"/proc/{init.pid}/root", os.O_PATH)

    def _resolve(self, path: str) -> str:
        return self._container.shell.read(program("readlink", "-m", "--", path), f"resolving {path}")[:-1]

    def _links_to_shared(self, release: Release, shared: Sequence[str]) -> dict[str, str]:
        """Maps the release's links to the shared paths that they lead to. The job may have repointed such a link."""
        top = self._resolve(release.path)
        links = {f"{top}/{path}": self._resolve(f"{release.dest}/shared/{path}") for path in shared}
        return {link: target for link, target in links.items() if self._resolve(link) == target}

    @contextmanager
    def _reach(self, path: str) -> Iterator[int]:
        """Opens a path name by name, since the kernel would resolve a link in it against the node's root."""
        self._on_step()
        handle = os.dup(self._root)
        try:
            for name in (name for name in path.split("/") if name not in ("", ".", "..")):
                above, handle = handle, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=handle)
                os.close(above)
            yield handle
        finally:
            os.close(handle)

    def _entry(self, name: str, path: str) -> Entry | None:
        path = self._shared.get(path, path)
        with suppress(*_GONE), self._reach(path) as handle:
            return Entry(name, path, os.fstat(handle))
        return None

    def _children(self, folder: Entry, pattern: str) -> Iterator[Entry]:
        names = []
        if folder.is_folder:
            with suppress(*_GONE), self._reach(folder.path) as handle:
                if stat.S_ISDIR(os.fstat(handle).st_mode):  # a link may have taken its place
                    names = sorted(os.listdir(f"/proc/self/fd/{handle}"))
        for name in (name for name in names if name == pattern or fnmatchcase(name, pattern)):
            if child := self._entry(posixpath.join(folder.name, name), posixpath.join(folder.path, name)):
                yield child

    def _matching(self, entry: Entry, parts: Sequence[str]) -> Iterator[Entry]:
        """Yields what the remaining parts of a glob match from this entry on, and all that lies below a match."""
        any_depth = bool(parts) and parts[0] == "**"
        if not parts:
            yield entry
        elif any_depth:
            yield from self._matching(entry, parts[1:])
        for child in self._children(entry, parts[0] if parts else "*"):
            yield from self._matching(child, parts if any_depth else parts[1:])

    def find(self, pattern: str) -> list[Entry]:
        """Lists what a path or glob stands for."""
        found: dict[str, Entry] = {}
        top = self._entry("", self.path)
        for entry in self._matching(top, [] if pattern == "." else pattern.split("/")) if top else ():
            found[entry.name] = entry
            if len(found) > _MOST_ENTRIES:
                advice = "Narrow gpu_fetch_paths, or pack the files with exec.yml and fetch the archive."
                raise GpuOpsError("bad_input", f"{pattern} has more than {_MOST_ENTRIES} files", advice)
        return list(found.values())

    def link_target(self, link: Entry) -> str | None:
        """Returns the path in the container that a link names, or None if the link has gone."""
        with suppress(*_GONE), self._reach(link.path) as handle:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(link.path), os.readlink("", dir_fd=handle)))
            # A job that links its newest checkpoint by an absolute path often names it through the release.
            through = next((each for each in self._shared if f"{target}/".startswith(f"{each}/")), None)
            return self._shared[through] + target.removeprefix(through) if through else target
        return None

    def open(self, entry: Entry) -> int | None:
        """Opens a file for reading, unless it has changed since it was listed."""
        with suppress(*_GONE), self._reach(entry.path) as handle:
            if is_unchanged(entry, handle):
                return os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
        return None

    def open_for_writing(self, files: Sequence[Entry]) -> set[str]:
        """Names those of the files that a process of the container has open for writing.

        It compares inodes, since a process under Docker sees the same file at another path.
        """
        base_names, inodes = {posixpath.basename(entry.path) for entry in files}, set()
        for process in self._container.reader.scan():
            for link in (f"/proc/{process.pid}/fd/{number}" for number in list_folder(f"/proc/{process.pid}/fd")):
                with suppress(OSError):
                    # The name comes first, because stat would hang on an unrelated file of a dead mount.
                    if os.lstat(link).st_mode & stat.S_IWUSR and posixpath.basename(os.readlink(link)) in base_names:
                        inodes.add(_inode(os.stat(link)))
        return {entry.name for entry in files if _inode(entry.status) in inodes}


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def is_unchanged(entry: Entry, handle: int) -> bool:
    """Whether an open file is the one that was listed, and has not been written to since."""
    now, then = (
        (*_inode(each), each.st_mode, each.st_size, each.st_mtime_ns) for each in (os.fstat(handle), entry.status)
    )
    return now == then
