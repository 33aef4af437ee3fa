"""How a release folder differs from what was shipped and built there."""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._core.manifest import Manifest, and_above, lies_in
from .._core.results.deploy import Change
from .._core.text import some_of
from .._jobs.store import MOST_RECORD_BYTES
from .._linux.script import Script, ShellFunction
from .._target.container import Container

# Each path follows a letter: l for a link and d for a folder. A file has n if it is newer than the release's record,
# w if it is newer than all that an archive holds, and otherwise f.
_LIST_FOLDER = ShellFunction(r"""
    list_release_folder() {
      for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
        # shellcheck disable=SC3013  # every /bin/sh has -nt
        if [ -L "$path" ]; then printf 'l%s\0' "$path"
        elif [ -d "$path" ]; then
          printf 'd%s\0' "$path"
          [ "$4" = shallow ] || list_release_folder "$path" "$2" "$3" "$4"
        elif [ "$path" -nt "$3" ]; then printf 'n%s\0' "$path"
        elif [ "$path" -nt "$2" ]; then printf 'w%s\0' "$path"
        elif [ -e "$path" ]; then printf 'f%s\0' "$path"
        fi
      done
    }""")

_LIST_RELEASE = ShellFunction(
    r"""
    list_release() (
      release=$1 stamp=$2 record=$3 depth=$4
      shift 4
      cd "$release" || exit
      for folder; do list_release_folder "$folder" "$stamp" "$record" "$depth"; done
    )""",
    _LIST_FOLDER,
)

_HASH_FILES = ShellFunction(r"""
    hash_files() (
      for file; do sha256sum <"$file"; done
    )""")

_DELETE_PATHS = ShellFunction(r"""
    delete_paths() (
      cd "$1" || exit
      shift
      printf './%s\0' "$@" | xargs -0 rm -rf
    )""")

_CACHE_TAG = "CACHEDIR.TAG"  # by which uv, pytest, cargo and others say that a folder can be made again


class Contents(NamedTuple):
    """What a release held when it was ready."""

    manifest: Manifest
    # What the build and the check changed, by path: "f", "l" or "d" if new, "f::<sha256>" if rewritten, "" if removed.
    built: Mapping[str, str]
    home: Sequence[str] = ()  # what was left out, or taken out, since it was a play's own file or output


class Drift(NamedTuple):
    """The paths that have gone from a release, or were changed there."""

    missing: list[str]
    altered: list[str]

    @property
    def paths(self) -> list[str]:
        """All of them. With none, the release is intact."""
        return self.altered + self.missing

    def __str__(self) -> str:
        return f"was altered in the container ({some_of(self.paths)})"


def changes(old: Manifest, new: Manifest) -> list[Change]:
    """The files and links in which two manifests differ."""
    paths = sorted(
        path
        for path in {*old, *new}
        if old.get(path) != new.get(path) and not (new.get(path) or old[path]).startswith("d")
    )
    return [
        {"path": path, "change": "changed" if path in old and path in new else "added" if path in new else "removed"}
        for path in paths
    ]


def _is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "__pycache__" in path.split("/")


def _kind(letter: str) -> str:
    return "f" if letter in "nw" else letter


class ReleaseFolder:
    """Compares one release with its record."""

    def __init__(self, container: Container, path: str, stamp: str, record: str, contents: Contents) -> None:
        self._container = container
        self._seconds = container.settings.deploy.transfer_timeout
        self._path = path
        self._times = (stamp, record)
        self._contents = contents
        self._expected = {path: entry for path, entry in {**contents.manifest, **contents.built}.items() if entry}

    def _list(self, depth: str, folders: Sequence[str] = ()) -> dict[str, str]:
        script = _LIST_RELEASE(self._path, *self._times, depth, ".", *(f"./{folder}" for folder in folders))
        listed = self._container.shell.read(script, f"listing {self._path}", self._seconds, MOST_RECORD_BYTES)
        return {entry[3:]: entry[0] for entry in listed.split("\0")[:-1]}

    def _altered(self, found: Mapping[str, str]) -> dict[str, str]:
        """Describes each path that was changed, in the form of `Contents.built`."""
        altered, touched = {}, []
        for path, entry in self._expected.items():
            if _kind(found.get(path, entry[0])) != entry[0]:
                altered[path] = _kind(found[path])
            elif entry.startswith("f:") and found.get(path, "f") != "f":
                touched.append(path)
        if touched:
            script = _HASH_FILES(*(f"{self._path}/{path}" for path in touched))
            hashes = self._container.shell.read(script, "sha256sum", self._seconds, MOST_RECORD_BYTES).split()[::2]
            for path, sha256 in zip(touched, hashes):
                if not self._expected[path].endswith(sha256):
                    altered[path] = f"f::{sha256}"
        return altered

    def drift(self) -> Drift:
        """Finds the changed paths, but only in shipped folders: a virtual environment has too many files."""
        folders = [path for path, entry in self._contents.manifest.items() if entry.startswith("d")]
        found, listed = self._list("shallow", folders), {"", *folders}
        missing = [path for path in self._expected if path not in found and posixpath.dirname(path) in listed]
        return Drift(missing, list(self._altered(found)))

    def built(self) -> dict[str, str]:
        """All that differs from what was shipped, to be recorded as the build's work."""
        found = self._list("deep")
        added = {path: _kind(found[path]) for path in found if path not in self._expected and not _is_bytecode(path)}
        return {**added, **self._altered(found), **{path: "" for path in self._expected if path not in found}}

    def written(self) -> list[str]:
        """The files that deploying and building again would not bring back. Bytecode and caches do not count."""
        return self._written(self._list("deep"))

    def _written(self, found: Mapping[str, str]) -> list[str]:
        caches = [posixpath.dirname(path) for path in found if path.endswith(f"/{_CACHE_TAG}")]
        added = [
            path
            for path, letter in found.items()
            if letter != "d" and (path not in self._expected or (letter == "n" and self._expected[path] == "f"))
        ]
        worth_keeping = [path for path in added if not _is_bytecode(path) and not lies_in(path, caches)]
        return [*worth_keeping, *self._altered(found)]

    def deletion(self, below: Collection[str] | None = None) -> tuple[Script, list[str]]:
        """A script that deletes what was shipped and built, and the files that it leaves since they were written here.

        With `below`, it deletes only at and below those paths. It names no path that is reached through a link.
        """
        found = self._list("deep")
        written = self._written(found)
        staying = {path for name in written for path in and_above(name)}
        going = {
            path
            for path in found
            if path not in staying and (below is None or any(up in below for up in and_above(path)))
        }
        tops = [path for path in going if posixpath.dirname(path) not in going]
        return _DELETE_PATHS(self._path, *tops) if tops else Script(), written
