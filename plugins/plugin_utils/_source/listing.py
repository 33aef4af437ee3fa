"""Chooses the paths of a source folder that are shipped, and refuses a folder with parts missing."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import and_above, lies_in
from ...module_utils._core.text import some_of
from . import git
from .fetched import Saved

MOST_PATHS = 200_000
_PATHS_AT_ONCE = 20_000
_NEVER_SHIPPED = {".git", "__pycache__"}


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _unreadable(error: OSError) -> GpuOpsError:
    return GpuOpsError(
        "bad_source",
        f"{error.filename} cannot be read ({error.strerror})",
        "Make it readable, or list it in gpu_deploy_exclude.",
    )


def _fits_as_glob(name: str, lines: Sequence[str]) -> bool:
    """Whether an exclude line left the path out before 2.0.0, when * crossed folders and a last slash meant nothing."""
    globs = (line.removeprefix("**/").rstrip("/") for line in lines)
    return any(
        fnmatchcase(part, glob.lstrip("/"))
        for glob in globs
        for part in (and_above(name) if "/" in glob else name.split("/"))
    )


class Listing:
    """The paths below `root`, less what is ignored, excluded, shared, saved by us, or among `play_files`."""

    def __init__(self, root: str, exclude: Sequence[str], shared: Sequence[str], play_files: Collection[str]) -> None:
        self.root = root
        self.by_git = git.lists_files_of(root)
        self._exclude = exclude
        self._shared = shared
        self._saved = Saved(root)
        self._has_gitignore = False
        self.names: set[str] = set()
        self.home = set(play_files)  # these, and the saved paths that were found
        self.held_back: set[str] = set()  # the play's files that nothing else leaves out
        self.disputed: list[str] = []  # what releases before 2.0.0 chose otherwise
        self.sparse: list[str] = []
        self._play_files = set(play_files)
        self._empty_submodules: list[str] = []
        try:
            self._add_all()
        except OSError as error:
            raise _unreadable(error) from None
        if self._empty_submodules:
            raise GpuOpsError(
                "bad_source",
                f"a submodule is not checked out: {some_of(self._empty_submodules)}",
                "Run git submodule update --init --recursive, or list it in gpu_deploy_exclude.",
            )

    def wanted(self, names: Iterable[str]) -> set[str]:
        """Those of these paths that are shipped unless a .gitignore ignores them."""
        ours = {name for name in names if self._is_code(name) and self._play_files.isdisjoint(and_above(name))}
        return ours - self._excluded(ours)

    def ignored_env_files(self) -> list[str]:
        """Lists the .env files beside shipped ones that stay behind only because git ignores them."""
        folders = {os.path.dirname(name) for name in self.names}
        unlisted = {os.path.join(folder, ".env") for folder in folders} - self.names
        return sorted(self.wanted(name for name in unlisted if os.path.isfile(os.path.join(self.root, name))))

    def _is_code(self, name: str) -> bool:
        if lies_in(name, self._shared) or not _NEVER_SHIPPED.isdisjoint(name.split("/")):
            return False
        saved = next(filter(self._saved.holds, and_above(name)), None)
        if saved:
            self.home.add(saved)
        return not saved

    def _excluded(self, names: Collection[str]) -> set[str]:
        folders = [name for name in names if self._exclude and _is_folder(os.path.join(self.root, name))]
        return git.matching(self._exclude, names, folders)

    def _add_all(self) -> None:
        """Goes from the top down, so that a folder which is left out is never opened."""
        waiting = self._children("", self.by_git)
        while waiting:
            batch = {item.name: item for item in waiting[:_PATHS_AT_ONCE] if self._is_code(item.name)}
            del waiting[:_PATHS_AT_ONCE]
            plain = [name for name, item in batch.items() if not item.by_git and self._has_gitignore]
            left_out = self._excluded(batch) | git.ignored_without_checkout(self.root, plain)
            for name, item in batch.items():
                if (name in left_out) != _fits_as_glob(name, self._exclude):
                    self.disputed.append(name)
                if name in left_out:
                    continue
                if of_play := next((path for path in and_above(name) if path in self._play_files), None):
                    self.held_back.add(of_play)
                else:
                    waiting += self._add(item)
            if len(self.names) > MOST_PATHS:
                seen = f"the source has more than {MOST_PATHS:,} files and folders"
                raise GpuOpsError("source_too_large", seen, "List data and environments in gpu_deploy_exclude.")

    def _children(self, below: str, by_git: bool) -> list[git.Listed]:
        folder = os.path.join(self.root, below)
        if not by_git:
            names = os.listdir(folder)
            self._has_gitignore |= ".gitignore" in names
            return [git.Listed(os.path.join(below, name), by_git=False) for name in names]
        listed, warned = git.files(folder)
        ignored = {os.path.join(below, name) for name in git.ignored(folder)}
        self.home.update(filter(self._saved.holds, ignored))
        if warned:
            self._open_every_folder(below, ignored)
        return [item._replace(name=os.path.join(below, item.name)) for item in listed]

    def _add(self, item: git.Listed) -> list[git.Listed]:
        """Takes a path, and returns what it holds that is not listed yet."""
        path = os.path.join(self.root, item.name)
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):  # tracked, and deleted since
            if item.is_sparse:
                self.sparse.append(item.name)
            return []
        self.names.add(item.name)
        if not stat.S_ISDIR(mode):
            return []
        if git.is_top(path):  # a submodule, or a clone inside the source
            return self._children(item.name, by_git=True)
        if item.is_submodule:
            self._empty_submodules.append(item.name)
        return [] if item.by_git else self._children(item.name, by_git=False)

    def _open_every_folder(self, below: str, ignored: set[str]) -> None:
        """Raises for a folder that git could not look into, unless it is left out anyway."""
        folders = {below}
        while folders:
            paths = (entry.path for folder in folders for entry in os.scandir(os.path.join(self.root, folder)))
            inner = {os.path.relpath(path, self.root) for path in paths if _is_folder(path) and not git.is_top(path)}
            folders = self.wanted(inner - ignored)
