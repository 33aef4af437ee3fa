"""Lists the files of a job that a fetch is to copy."""

from __future__ import annotations

import glob
import itertools
import os
import posixpath
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import lies_in, shared_paths
from .._core.text import some_of
from .._jobs.accounts import find_account
from .._jobs.deployment import Deployment, Release
from .._jobs.launch import context_of
from .._jobs.store import all_stores
from .._target.container import Container
from .container_files import ContainerFiles, inode
from .globs import Globs
from .releases import Releases

_MOST_ENTRIES = 200_000
_MOST_DEPTH = 500
_MOST_SEARCHED = 1000  # entries, for results that are no longer shared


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
    """What gpu_fetch_paths, or else the shared paths, stand for in the folder that a deployment runs in.

    A shared path may lead anywhere. Any other link is followed only within this folder and the shared paths.
    """

    def __init__(self, container: Container, deployment: Deployment, on_step: Callable[[], None]) -> None:
        self._container = container
        self.disk = ContainerFiles(container, on_step)
        given, release = container.settings.fetch.paths, deployment.release
        self._asked = [pattern for pattern in given if not pattern.startswith("!")]
        self._excluded = Globs.of(pattern[1:] for pattern in given if pattern.startswith("!"))
        shared = shared_paths(Releases(container, release.dest).contents(release.name).manifest) if release else []
        self.patterns = self._asked or shared
        if not self.patterns:
            seen = f"job {container.settings.job.name} has no shared paths, and gpu_fetch_paths names no path"
            raise GpuOpsError("no_results", seen)
        if release and not self._asked:
            self.path = self.disk.resolve(release.path)
        else:
            account = find_account(container.shell, deployment.job.user)
            self.path = self.disk.resolve(context_of(deployment, account, [], {}).workdir)
        self.entries: dict[str, Entry] = {}  # the files and folders, by name
        self.links: dict[str, str] = {}  # the name of each link's target
        self.unreadable: dict[str, str] = {}  # why, by name
        self.leading_out: dict[str, str] = {}  # the target of each link that is not followed
        self._shared: dict[str, str] = {}  # where each of the release's links to a shared path leads
        self._elsewhere: set[str] = set()  # those targets that someone has linked to another place
        self._deployed = self._deployed_files()
        if release:
            self._find_shared(release, shared)
        self.unmatched = [pattern for pattern in self.patterns if not self._add(pattern)]
        if not self._asked and len(self.unmatched) < len(self.patterns):  # one of several may well be empty
            self.unmatched = []
        if release and not self._asked:
            self._note_unshared(release, shared)

    def covers(self, name: str) -> bool:
        """Whether the fetch asks for this name."""
        return Globs.of(self.patterns).cover(name) and not self._excluded.cover(name)

    def _deployed_files(self) -> set[str | tuple[int, int]]:
        """Finds the paths and inodes of gpu_deploy_files, which may hold secrets. Any job may have put one here."""
        dests: set[str] = set()
        for store in all_stores(self._container):
            try:
                dests.update(file.dest for deployment in store.history().deployments for file in deployment.files)
            except GpuOpsError as error:
                if error.failure.code != "bad_record":  # another job's damage must not hold up this one
                    raise
        found: set[str | tuple[int, int]] = set()
        for dest in dests:
            with suppress(OSError):
                found.add(path := self.disk.resolve(dest))
                if status := self.disk.status(path):
                    found.add(inode(status))
        return found

    def _is_withheld(self, entry: Entry) -> bool:
        """The inode shows a hard link to a deployed file, and the path shows one that a deploy has just replaced."""
        is_draft = entry.name.endswith(".gpuops-new")
        is_deployed = is_draft or entry.path in self._deployed or inode(entry.status) in self._deployed
        return entry.is_file and is_deployed and entry.name not in self._asked

    def _find_shared(self, release: Release, shared: list[str]) -> None:
        top, dest = self.disk.resolve(release.path), self.disk.resolve(release.dest)
        for path in shared:
            with suppress(OSError):  # it is then an ordinary link, and fails as one
                target = self.disk.resolve(f"shared/{path}", dest)
                if self.disk.resolve(path, top) == target:  # the job may have repointed the link
                    self._shared[f"{top}/{path}"] = target
                if target != f"{dest}/shared/{path}":
                    self._elsewhere.add(target)

    def _walk(self, top: str, wanted: Globs, excluded: Globs) -> Iterator[Entry]:
        """Yields what matches, with the entries of one folder in a row."""
        folders = [("", top, wanted, excluded)]
        while folders:
            folder, path, wanted, excluded = folders.pop()
            for name in wanted.plain_names() or self._names_in(folder, path):
                wanted_below, excluded_below = wanted.below(name), excluded.below(name)
                if not wanted_below.can_match or excluded_below.matches:
                    continue
                entry = self._entry(posixpath.join(folder, name), posixpath.join(path, name))
                if entry and entry.is_folder:
                    folders.append((entry.name, entry.path, wanted_below, excluded_below))
                if entry and wanted_below.matches and not self._is_withheld(entry):
                    yield entry

    def _names_in(self, folder: str, path: str) -> list[str]:
        try:
            if folder.count("/") < _MOST_DEPTH:
                return self.disk.names_in(path)
            self.unreadable[folder] = f"more than {_MOST_DEPTH} folders deep"
        except OSError as error:
            self.unreadable[folder or "."] = str(error.strerror)
        return []

    def _entry(self, name: str, path: str) -> Entry | None:
        path = self._shared.get(path, path)
        try:
            if status := self.disk.status(path):
                return Entry(name, path, status)
            if path in self._elsewhere:
                self.unreadable[name] = f"a link to {path}, which does not exist"
        except OSError as error:
            self.unreadable[name] = str(error.strerror)
        return None

    def _add(self, pattern: str) -> bool:
        """Adds what a glob stands for, and what the links in it lead to. Says whether that includes a file."""
        patterns, followed, has_file = [pattern], set[str](), False
        while patterns:
            links = []
            for entry in self._walk(self.path, Globs.of([patterns.pop()]), self._excluded):
                has_file |= entry.is_file
                if entry.is_file or entry.is_folder:
                    self.entries[entry.name] = entry
                elif stat.S_ISLNK(entry.status.st_mode) and entry.name not in followed:
                    links.append(entry)
                if len(self.entries) + len(self.links) + len(links) > _MOST_ENTRIES:
                    advice = "Narrow gpu_fetch_paths, or pack the files with exec.yml and fetch the archive."
                    raise GpuOpsError("bad_input", f"{pattern} has more than {_MOST_ENTRIES} files", advice)
            followed.update(link.name for link in links)
            targets = {target for link in links if (target := self._add_link(link))}
            has_file |= any(self.entries[target].is_file for target in targets & self.entries.keys())
            patterns += map(glob.escape, targets - self.entries.keys())
        return has_file

    def _add_link(self, link: Entry) -> str | None:
        """Returns the name of the link's target, if that is to be copied."""
        try:
            target = self.disk.resolve(posixpath.basename(link.path), posixpath.dirname(link.path))
        except OSError as error:
            self.unreadable[link.name] = str(error.strerror)
            return None
        # A shared path is reached through the release's link, if that link is in this folder.
        through = (each + target[len(top) :] for each, top in self._shared.items() if lies_in(target, [top]))
        inside = next((path for path in (*through, target) if lies_in(path, [self.path.rstrip("/")])), None)
        if inside is None:
            self.leading_out[link.name] = target
            return None
        self.links[link.name] = posixpath.relpath(inside, self.path)
        return self.links[link.name]

    def _note_unshared(self, release: Release, shared: list[str]) -> None:
        top, unreadable = self.disk.resolve(f"{release.dest}/shared"), dict(self.unreadable)
        others = itertools.islice(self._walk(top, Globs.of(["."]), Globs.of(shared)), _MOST_SEARCHED)
        if names := [entry.name for entry in others if entry.is_file and not self._excluded.cover(entry.name)]:
            self._container.outcome.note(
                f"Not fetched, because gpu_deploy_shared does not list them: {some_of(names)} in {top}."
            )
        self.unreadable = unreadable
