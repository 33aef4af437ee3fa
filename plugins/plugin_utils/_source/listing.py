"""Chooses the paths of a source folder that are shipped, and refuses a folder with parts missing."""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Sequence

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import lies_in
from ...module_utils._core.text import some_of
from . import git
from .excludes import Excludes
from .fetched import is_results_folder

_NEVER_SHIPPED = (".git", "__pycache__")


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _unreadable(error: OSError) -> GpuOpsError:
    return GpuOpsError(
        "bad_source",
        f"{error.filename} cannot be read ({error.strerror})",
        "Make it readable, or list it in gpu_deploy_exclude.",
    )


class Listing:
    """The paths below `root`, less what is ignored, excluded, shared or in `secret_files`."""

    def __init__(self, root: str, exclude: Sequence[str], shared: Sequence[str], secret_files: Collection[str]) -> None:
        self.root = root
        self.by_git = git.lists_files_of(root)
        self._excludes = Excludes([*_NEVER_SHIPPED, *exclude])
        self._shared = shared
        self._secret_files = secret_files
        self.names: set[str] = set()
        self.withheld: list[str] = []  # left out, though 1.0.0 shipped them
        self.sparse: list[str] = []
        self._empty_submodules: list[str] = []
        try:
            self._add_folder("", self.by_git)
        except OSError as error:
            raise _unreadable(error) from None
        if self._empty_submodules:
            raise GpuOpsError(
                "bad_source",
                f"a submodule is not checked out: {some_of(self._empty_submodules)}",
                "Run git submodule update --init --recursive, or list it in gpu_deploy_exclude.",
            )

    def leaves_out(self, name: str) -> bool:
        """Whether the path stays behind, whatever git says of it."""
        return self._always_left_out(name) or self._is_withheld(name)

    def ignored_env_files(self) -> list[str]:
        """Lists the .env files beside shipped ones that stay behind only because git ignores them."""
        folders = {os.path.dirname(name) for name in self.names}
        unlisted = {os.path.join(folder, ".env") for folder in folders} - self.names
        present = (name for name in unlisted if os.path.isfile(os.path.join(self.root, name)))
        return sorted(name for name in present if not self.leaves_out(name))

    def _always_left_out(self, name: str) -> bool:
        return self._excludes.as_globs(name) or lies_in(name, self._shared)

    def _is_withheld(self, name: str) -> bool:
        is_folder = _is_folder(os.path.join(self.root, name))
        return name in self._secret_files or self._excludes.as_gitignore(name, is_folder)

    def _add_folder(self, below: str, by_git: bool) -> None:
        folder = os.path.join(self.root, below)
        if by_git:
            listed, warned = git.files(folder)
            if warned:
                self._open_every_folder(below)
        else:
            listed = [git.Listed(name) for name in os.listdir(folder)]
        for item in listed:
            name = os.path.join(below, item.name)
            if self._always_left_out(name):
                continue
            if self._is_withheld(name):
                self.withheld.append(name)
            else:
                self._add(name, item, by_git)

    def _add(self, name: str, item: git.Listed, by_git: bool) -> None:
        path = os.path.join(self.root, name)
        try:
            mode = os.lstat(path).st_mode
        except (FileNotFoundError, NotADirectoryError):  # tracked, and deleted since
            if item.is_sparse:
                self.sparse.append(name)
            return
        if stat.S_ISDIR(mode) and is_results_folder(path):
            return
        self.names.add(name)
        if not stat.S_ISDIR(mode):
            return
        if git.is_top(path):  # a submodule, or a clone inside the source
            self._add_folder(name, by_git=True)
        elif item.is_submodule:
            self._empty_submodules.append(name)
        elif not by_git:
            self._add_folder(name, by_git=False)

    def _open_every_folder(self, below: str) -> None:
        """Raises for a folder that git could not look into, unless it is left out anyway."""
        ignored = {os.path.join(below, name) for name in git.ignored(os.path.join(self.root, below))}
        waiting = [below]
        while waiting:
            folder = waiting.pop()
            for name in (os.path.join(folder, child) for child in os.listdir(os.path.join(self.root, folder))):
                path = os.path.join(self.root, name)
                if _is_folder(path) and not (name in ignored or self.leaves_out(name) or git.is_top(path)):
                    waiting.append(name)
