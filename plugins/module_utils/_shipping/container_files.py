"""Reads a container's files from the node. The kernel never follows a link, since it would use the node's root."""

from __future__ import annotations

import errno
import os
import posixpath
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from .._core.copies import is_unchanged
from .._linux.files import list_folder
from .._target.container import Container

GONE = (FileNotFoundError, NotADirectoryError)  # a running job removes its old checkpoints
_MOST_LINKS = 40  # in one path, as in Linux


class ContainerFiles:
    """Takes absolute paths in the container. `on_step` is called for each, to tell slow work from work that hangs."""

    def __init__(self, container: Container, on_step: Callable[[], None]) -> None:
        self._container = container
        self._on_step = on_step
        init = next(process for process in container.reader.scan() if process.ct_pid == 1)
        self._root = os.open(f"/proc/{init.pid}/root", os.O_PATH)
        self._folder, self._handle = "", os.dup(self._root)

    def _enter(self, folder: str) -> None:
        """Opens a folder name by name. It stays open, so that the next path costs no more for being deep."""
        if not f"{folder}/".startswith(f"{self._folder}/"):
            self._folder = ""
            os.dup2(self._root, self._handle, inheritable=False)
        for name in folder[len(self._folder) :].split("/")[1:]:
            below = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_DIRECTORY, dir_fd=self._handle)
            os.close(self._handle)
            self._folder, self._handle = f"{self._folder}/{name}", below

    @contextmanager
    def _reach(self, path: str) -> Iterator[int]:
        self._on_step()
        if "/../" in f"{path}/":
            raise OSError(errno.EINVAL, "the path is not resolved", path)
        folder, _slash, name = path.rpartition("/")
        self._enter(folder)
        handle = os.open(name or ".", os.O_PATH | os.O_NOFOLLOW, dir_fd=self._handle)
        try:
            yield handle
        finally:
            os.close(handle)

    def status(self, path: str) -> os.stat_result | None:
        """Describes what is at a resolved path, if anything is."""
        with suppress(*GONE), self._reach(path) as handle:
            return os.fstat(handle)
        return None

    def names_in(self, folder: str) -> list[str]:
        """Lists a folder, unless it has gone or a link has taken its place."""
        with suppress(*GONE), self._reach(folder) as handle:
            if stat.S_ISDIR(os.fstat(handle).st_mode):
                return sorted(os.listdir(f"/proc/self/fd/{handle}"))
        return []

    def resolve(self, path: str, start: str = "/") -> str:
        """Follows every link in a path, as the container would. The path need not exist. `start` must be resolved."""
        done, left, links = start, path.split("/")[::-1], 0
        while left and links < _MOST_LINKS:
            above, done = done, posixpath.normpath(posixpath.join(done, left.pop()))
            with suppress(*GONE), self._reach(done) as handle:
                if stat.S_ISLNK(os.fstat(handle).st_mode):
                    target = os.readlink("", dir_fd=handle)
                    done, links = "/" if target.startswith("/") else above, links + 1
                    left += target.split("/")[::-1]
        if left:
            raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
        return done

    @contextmanager
    def reading(self, path: str, listed: os.stat_result) -> Iterator[int]:
        """Opens a file. It counts as gone if it has changed since it was listed, or changes before the block ends."""

        def require_unchanged(handle: int) -> None:
            if not is_unchanged(listed, os.fstat(handle)):
                raise FileNotFoundError(path)

        with self._reach(path) as reached:
            require_unchanged(reached)
            with open(f"/proc/self/fd/{reached}", "rb", buffering=0) as file:
                try:
                    yield file.fileno()
                finally:
                    require_unchanged(reached)

    def open_for_writing(self, paths: Iterable[str]) -> set[tuple[int, int]]:
        """Returns the inodes of the files with these base names that a process of the container has open for writing.

        A process under Docker sees the same file at another path.
        """
        base_names, inodes = set(map(posixpath.basename, paths)), set()
        for process in self._container.reader.scan():
            for link in (f"/proc/{process.pid}/fd/{number}" for number in list_folder(f"/proc/{process.pid}/fd")):
                with suppress(OSError):
                    # The name comes first, because stat would hang on an unrelated file of a dead mount.
                    if os.lstat(link).st_mode & stat.S_IWUSR and posixpath.basename(os.readlink(link)) in base_names:
                        inodes.add(inode(os.stat(link)))
        return inodes


def inode(status: os.stat_result) -> tuple[int, int]:
    """Identifies a file, whatever its names."""
    return status.st_dev, status.st_ino
