"""How the sources are described to the node.

A manifest maps each path to "f:<mode>:<sha256>", "l:<link target>" or "d:<mode>".
"""

from __future__ import annotations

import hashlib
import json
import stat
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import TypedDict

Manifest = Mapping[str, str]

UNKNOWN_VMID = 0  # in the name of an upload folder, for a container that the controller knows only by name


class SourceTree(TypedDict):
    """A source folder, as the controller found it."""

    id: str
    manifest: dict[str, str]
    by_git: bool
    revision: str | None
    dirty: bool
    home: list[str]  # the play's own files, and what the collection has saved. They never belong in a release
    held_back: list[str]  # those of the play's files that nothing else leaves out
    disputed: list[str]  # paths that releases before 2.0.0 chose otherwise, whether to ship them or not
    outward_links: dict[str, bool]  # links that leave the source, and whether each target exists on the controller
    shared_content: list[str]  # shared paths at which the source has something, which is not shipped
    ignored_env_files: list[str]
    sparse: list[str]  # what a sparse checkout lacks


class SourceFile(TypedDict):
    """A source of gpu_deploy_files."""

    sha256: str
    mode: str


class Shipment(TypedDict):
    """What one call of pct_deploy knows about the sources, and about the archives that are already on the node."""

    trees: dict[str, SourceTree]  # by source_key
    single_files: dict[str, SourceFile]  # by src
    spool: str | None  # the folder of the archives, which the module removes
    uploads: dict[str, tuple[str, str, int]]  # each an Upload, by release id or as FILES_BUNDLE
    bundled: list[str]  # the hashes of the single files in that bundle


def as_git_sees(manifest: Manifest) -> dict[str, str]:
    """Reduces each mode of a manifest to its executable bit, so that a checkout's umask makes no difference."""

    def plain(entry: str) -> str:
        if entry.startswith("l"):
            return entry
        kind, mode, *content = entry.split(":")
        return ":".join([kind, "0755" if kind == "d" or int(mode, 8) & stat.S_IXUSR else "0644", *content])

    return {path: plain(entry) for path, entry in manifest.items()}


def release_id(manifest: Manifest) -> str:
    """Returns the name of a release with this content."""
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:12]


def shared_link(path: str) -> str:
    """Returns the target of the link that stands for a shared path in a release."""
    return "../" * (path.count("/") + 2) + f"shared/{path}"


def shared_paths(manifest: Manifest) -> list[str]:
    """Lists the paths that a release shares with the other releases."""
    return [path for path, entry in manifest.items() if entry == f"l:{shared_link(path)}"]


def and_above(path: str) -> list[str]:
    """Lists the folders above a relative path from the top down, and then the path itself."""
    return list(accumulate(path.split("/"), "{}/{}".format))


def lies_in(path: str, folders: Iterable[str]) -> bool:
    """Whether the path is one of these paths, or is inside one."""
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)
