"""The release folders under one gpu_deploy_dest, and their records. docs/formats.md describes the format."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import and_above, shared_paths
from .._core.records import dump_record, load_record
from .._core.wire import PACKED_AT
from .._jobs.deployment import Release
from .._jobs.formats import release_of
from .._jobs.store import MOST_RECORD_BYTES, REPLACE_FILE
from .._linux.script import Script, ShellFunction, program
from .._target.container import Container
from .drift import Contents, ReleaseFolder
from .upload import Uploads

SELECTION = 2  # the version of the rules by which a source's files are chosen. Before 2.0.0 it was 1
_LINK_TO_A_RELEASE = re.compile(r"(?:.*/)?releases/([0-9a-f]{12}(?:\.[0-9]+)?)/?")

_LIST_RELEASES = ShellFunction(r"""
    list_releases() (
      for folder in "$1"/releases/*; do
        [ ! -e "$folder" ] || printf '%s\0' "${folder##*/}"
      done
    )""")

_READ_RELEASE_RECORDS = ShellFunction(r"""
    read_release_records() (
      for record in "$1"/*.json; do
        [ ! -e "$record" ] || head -n 1 "$record"
      done
    )""")

_READ_CURRENT_LINK = ShellFunction(r"""
    read_current_link() {
      if [ -L "$1" ]; then readlink "$1"; else [ ! -e "$1" ]; fi
    }""")

# Out of releases/ first, so that an interruption leaves no half release there.
_REMOVE_RELEASE = ShellFunction(r"""
    remove_release() (
      folder=$1 record=$2 aside=$3
      rm -rf "$aside"
      mv -T "$folder" "$aside"
      rm -f "$record"
      rm -rf "$aside"
    )""")

# A record keeps its time, since files that are newer count as written by the job.
_AMEND_RECORD = ShellFunction(
    r"""
    amend_record() {
      replace_file "$1.amended.new" "$2" && touch -r "$1" "$1.amended.new" && mv -fT "$1.amended.new" "$1"
    }""",
    REPLACE_FILE,
)

_CLEAR_RELEASE_LEFTOVERS = ShellFunction(r"""
    clear_release_leftovers() (
      dest=$1 records=$2
      rm -rf "$records/incoming" "$records"/*.new
      for record in "$records"/*.json; do
        name=${record##*/}
        [ -e "$dest/releases/${name%.json}" ] || rm -f "$record"
      done
    )""")


class ReleaseRecord(NamedTuple):
    """Who shipped a release, for which user, and how it was built."""

    release: Release
    owner: str
    by: str
    at: int
    build: str | None = None  # a hash of the build's command
    building: bool = False  # the build began and has not succeeded
    selection: int = SELECTION


def _record_of(data: Mapping[str, Any]) -> ReleaseRecord:
    return ReleaseRecord(
        release_of(data["release"]),
        str(data["owner"]),
        str(data["by"]),
        int(data["at"]),
        build=str(data["build"]) if data.get("build") else None,
        building=bool(data.get("building")),
        selection=int(data.get("selection", 1)),
    )


def _contents_of(data: Mapping[str, Any]) -> Contents:
    manifest, built = (
        {str(path): str(entry) for path, entry in entries.items()}
        for entries in (data["manifest"], data.get("built", {}))
    )
    return Contents(manifest, built, [str(path) for path in data.get("home", ())])


def _record_text(record: ReleaseRecord, contents: Contents) -> str:
    """Writes a release's record as two lines, so that the short one can be read alone."""
    summary = {**record._asdict(), "release": record.release._asdict()}
    return "".join(dump_record(line) for line in (summary, contents._asdict()))


class Releases:
    """Lists, installs and removes releases."""

    def __init__(self, container: Container, dest: str) -> None:
        self._container = container
        self._shell = container.shell
        self._seconds = container.settings.deploy.transfer_timeout
        self.dest = dest
        self._own = f"{dest}/.gpuops"
        self._incoming = f"{self._own}/incoming"
        self._stamp = f"{self._own}/stamp"

    def _read(self, script: Script, what: str) -> str:
        return self._shell.read(script, what, self._seconds, MOST_RECORD_BYTES)

    def _write(self, script: Script, what: str) -> None:
        self._shell.write(script, what, self._seconds)

    def _record_path(self, name: str) -> str:
        return f"{self._own}/{name}.json"

    def _write_record(self, record: ReleaseRecord, contents: Contents) -> Script:
        return REPLACE_FILE(self._record_path(record.release.name), _record_text(record, contents))

    def _names(self) -> list[str]:
        return self._read(_LIST_RELEASES(self.dest), "listing the releases").split("\0")[:-1]

    def records(self) -> dict[str, ReleaseRecord]:
        """The records of the releases that exist, by name."""
        lines = self._read(_READ_RELEASE_RECORDS(self._own), "reading the release records").splitlines()
        records = [load_record(f"a record in {self._own}", line, _record_of) for line in lines]
        names = self._names()
        return {
            record.release.name: record._replace(release=record.release._replace(dest=self.dest))
            for record in records
            if record.release.name in names
        }

    def contents(self, name: str) -> Contents:
        """What a release held when it was ready."""
        path = self._record_path(name)
        return load_record(path, self._read(program("tail", "-n", 1, path), f"reading {path}"), _contents_of)

    def folder(self, release: Release, contents: Contents) -> ReleaseFolder:
        """The release as it is on disk."""
        return ReleaseFolder(self._container, release.path, self._stamp, self._record_path(release.name), contents)

    def written(self, record: ReleaseRecord) -> list[str]:
        """The files in a release that could not be had again by deploying it."""
        if record.building:  # no job has run there
            return []
        return self.folder(record.release, self.contents(record.release.name)).written()

    def current(self) -> str | None:
        """The release that `current` leads to. Fails if something else has that name, since it would be replaced."""
        link = f"{self.dest}/current"
        status, text = self._shell.run(_READ_CURRENT_LINK(link), "readlink")
        target = text.removesuffix("\n")
        if status:
            raise GpuOpsError("write_failed", f"{link} exists and is not a link", "Move it aside.")
        ours = _LINK_TO_A_RELEASE.fullmatch(target)
        if target and not ours:
            raise GpuOpsError(
                "write_failed",
                f"{link} is a link to {target}, which is not a release that was deployed here",
                "Move the link aside, or choose another gpu_deploy_dest.",
            )
        return ours[1] if ours else None

    def free_name(self, release_id: str) -> str:
        """The id, with a suffix if a folder has that name."""
        taken = self._names()
        names = (f"{release_id}.{copy}" if copy > 1 else release_id for copy in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def install(self, record: ReleaseRecord, contents: Contents, uploads: Uploads) -> None:
        """Unpacks an archive as a release. The folder appears under releases/ whole, or not at all."""
        try:
            folder = uploads.unpack(self._container, record.release.id, self._incoming)
            script = (
                program("chmod", 700, folder)
                + program("chown", "-hR", record.owner, folder)
                + program("touch", "-d", f"@{PACKED_AT + 1}", self._stamp)
                + self._write_record(record, contents)
                + program("mkdir", "-p", f"{self.dest}/releases")
                + program("mv", "-T", folder, record.release.path)
            )
            self._write(script, f"installing {record.release.path}")
        finally:
            self.clear_leftovers()

    def record_as_ready(self, record: ReleaseRecord, contents: Contents) -> None:
        """Notes that the build and the check have succeeded, and what they wrote."""
        built = self.folder(record.release, contents).built()
        script = self._write_record(record._replace(building=False), contents._replace(built=built))
        self._write(script, f"recording {record.release.path}")

    def remove(self, release: Release) -> None:
        """Deletes a release and its record."""
        script = _REMOVE_RELEASE(release.path, self._record_path(release.name), self._incoming)
        self._write(script, f"removing {release.path}")

    def retire(self, record: ReleaseRecord) -> list[str]:
        """Deletes a release's own files, its build and its record. Returns the files that the job wrote, which stay."""
        release = record.release
        script, written = self.folder(release, self.contents(release.name)).deletion()
        if record.building or not written:  # no job has run where the build did not end
            self.remove(release)
            return []
        self._write(script + program("rm", "-f", self._record_path(release.name)), f"removing {release.path}")
        return written

    def without_record(self) -> list[str]:
        """The folders among the releases that are none, such as those that hold only what a job wrote."""
        return [f"{self.dest}/releases/{name}" for name in sorted(set(self._names()) - set(self.records()))]

    def take_out(self, record: ReleaseRecord, home: Collection[str]) -> list[str]:
        """Deletes from a release what was shipped at or below these paths, and returns the files among that."""
        release, contents = record.release, self.contents(record.release.name)
        links = {path for link in shared_paths(contents.manifest) for path in and_above(link)}
        going = {path for path in contents.manifest.keys() - links if any(up in home for up in and_above(path))}
        if not going:
            return []
        script, written = self.folder(release, contents).deletion(going)
        manifest, built = ({path: each[path] for path in each if path not in going} for each in contents[:2])
        text = _record_text(record, Contents(manifest, built, sorted({*contents.home, *going})))
        self._write(script + _AMEND_RECORD(self._record_path(release.name), text), f"tidying {release.path}")
        return sorted(path for path in going.difference(written) if contents.manifest[path].startswith("f"))

    def clear_leftovers(self) -> None:
        """Removes what an install or a removal that was cut off has left."""
        if self._shell.usable:
            self._write(_CLEAR_RELEASE_LEFTOVERS(self.dest, self._own), "clearing leftovers")
