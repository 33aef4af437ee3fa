"""What a source folder on the controller consists of."""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import SourceTree, and_above, as_git_sees, lies_in, release_id, shared_link
from ...module_utils._core.settings import Settings
from ...module_utils._core.text import some_of
from . import git
from .listing import Listing
from .play_files import PlayFiles

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize [0-9]+\s*"
)
_LFS_POINTER_BYTES = range(120, 1024)


class Entry(NamedTuple):
    """A file, link or folder that is shipped."""

    name: str  # in the archive
    kind: str  # f, l or d
    mode: int
    content: str = ""  # a file's hash or a link's target
    path: str = ""  # on the controller
    size: int = 0
    modified: int = 0

    @property
    def in_manifest(self) -> str:
        """Its value in the manifest."""
        return f"l:{self.content}" if self.kind == "l" else f"{self.kind}:{self.mode:04o}:{self.content}".rstrip(":")


def resolve(src: str) -> str:
    """The real path of a source. A relative one starts where Ansible was run, not beside an installed playbook."""
    return os.path.realpath(os.path.expanduser(src))


def sha256_of(path: str) -> str:
    """The hash of a file's content."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _entry(name: str, path: str, by_git: bool = False) -> Entry | None:
    """Describes a path, unless it is a device, pipe or socket."""
    found = os.lstat(path)
    # Git records no modes, so write access for others is only the umask of whoever checked out.
    mode = found.st_mode & (0o755 if by_git else 0o777)
    if stat.S_ISLNK(found.st_mode):
        return Entry(name, "l", 0o777, os.readlink(path))
    if stat.S_ISDIR(found.st_mode):
        return Entry(name, "d", mode)
    return Entry(name, "f", mode, "", path, found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


def _is_lfs_pointer(entry: Entry) -> bool:
    if entry.size not in _LFS_POINTER_BYTES:
        return False
    with open(entry.path, "rb") as file:
        return bool(_LFS_POINTER.fullmatch(file.read()))


def _hashed(entries: Sequence[Entry], max_mib: int) -> list[Entry]:
    """Adds the files' hashes. The size is checked first, so that a stray checkpoint is not read at all."""
    total = sum(entry.size for entry in entries)
    if total > max_mib << 20:
        largest = sorted((entry for entry in entries if entry.size), key=lambda entry: -entry.size)[:5]
        named = ", ".join(f"{entry.name} ({entry.size / 2**20:.1f} MiB)" for entry in largest)
        raise GpuOpsError(
            "source_too_large", f"the source is {total / 2**20:.1f} MiB, over the limit of {max_mib}; largest: {named}"
        )
    pointers = [entry.name for entry in entries if _is_lfs_pointer(entry)]
    if pointers:
        raise GpuOpsError(
            "bad_source",
            f"a Git LFS pointer stands where the content should be: {some_of(pointers)}",
            "Run git lfs pull, or list it in gpu_deploy_exclude.",
        )
    return [entry._replace(content=sha256_of(entry.path)) if entry.kind == "f" else entry for entry in entries]


def _with_parents(names: Iterable[str]) -> set[str]:
    return {path for name in names for path in and_above(name)}


def _entries(listing: Listing, shared: Sequence[str], output_folders: Sequence[str]) -> list[Entry]:
    """What is listed, the folders above it, and a link for each shared path."""
    # A folder that has nothing but the play's files or its output is not part of the code.
    names = _with_parents(listing.names - _with_parents([*listing.home, *output_folders]))
    found = (_entry(name, os.path.join(listing.root, name), listing.by_git) for name in names)
    entries = {entry.name: entry for entry in found if entry}
    if all(entry.kind == "d" for entry in entries.values()):
        raise GpuOpsError(
            "bad_source",
            f"{listing.root} holds no file to deploy, apart from ignored, excluded and Ansible's own files",
        )
    for name in _with_parents(set(shared)):
        link = Entry(name, "l", 0o777, shared_link(name))
        entries.setdefault(name, link if name in shared else Entry(name, "d", 0o755))
    for name in entries:
        parent = entries.get(os.path.dirname(name))
        if parent and parent.kind != "d":
            raise GpuOpsError("bad_source", f"{name} lies below {parent.name}, which is not a folder in the source")
    return [entries[name] for name in sorted(entries)]


def _leaves_source(link: Entry) -> bool:
    target = os.path.normpath(os.path.join(os.path.dirname(link.name), link.content))
    return os.path.isabs(target) or target.split("/")[0] == ".."


def _has_content(path: str) -> bool:
    return os.path.isfile(path) or any(files for _folder, _folders, files in os.walk(path))


def _within(root: str, paths: Iterable[str]) -> list[str]:
    return [os.path.relpath(path, root) for path in paths if path.startswith(f"{root}/")]


def describe_tree(settings: Settings, play: PlayFiles | None = None) -> tuple[SourceTree, list[Entry]]:
    """What the node is told about gpu_deploy_src, and what its archive would hold."""
    deploy = settings.deploy
    root = resolve(deploy.src or "")
    if not os.path.isdir(root):
        raise GpuOpsError("bad_source", f"gpu_deploy_src is {root}, which is not a folder")
    for line in deploy.exclude:
        if line.startswith("./"):  # it would ship what the user meant to keep back
            seen = f"gpu_deploy_exclude has {line}, and to git a line that begins with ./ matches nothing"
            raise GpuOpsError("bad_input", seen, f"Write {line[1:]} instead.")
    play_files, output_folders = (_within(root, paths) for paths in play or ((), ()))
    listing = Listing(root, deploy.exclude, deploy.shared, play_files)
    entries = _hashed(_entries(listing, deploy.shared, output_folders), deploy.max_mib)
    manifest = {entry.name: entry.in_manifest for entry in entries}
    links = (entry for entry in entries if entry.kind == "l" and entry.name not in deploy.shared)
    tree = SourceTree(
        id=release_id(as_git_sees(manifest) if listing.by_git else manifest),
        manifest=manifest,
        by_git=listing.by_git,
        revision=git.revision(root) if listing.by_git else None,
        dirty=listing.by_git and bool(listing.wanted(git.edited(root))),
        home=sorted(name for name in listing.home if not lies_in(name, deploy.shared)),
        held_back=sorted(listing.held_back),
        disputed=sorted({*listing.disputed, *output_folders}),
        outward_links={
            link.name: os.path.exists(os.path.join(root, link.name)) for link in links if _leaves_source(link)
        },
        shared_content=[name for name in deploy.shared if _has_content(os.path.join(root, name))],
        ignored_env_files=listing.ignored_env_files(),
        sparse=listing.sparse,
    )
    return tree, entries


def describe_file(src: str, max_mib: int) -> Entry:
    """The entry for one source of gpu_deploy_files."""
    path = resolve(src)
    entry = _entry(src, path) if os.path.exists(path) else None
    if entry is None or entry.kind != "f":
        raise GpuOpsError("bad_source", f"gpu_deploy_files names {path}, which is not a file")
    return _hashed([entry], max_mib)[0]
