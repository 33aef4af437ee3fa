"""The release folders under one gpu_deploy_dest."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest
from .._core.results.deploy import Change
from .._core.wire import PACKED_AT, Upload
from .._jobs.deployment import FORMAT, Release, dump, load, release_of
from .._jobs.launch import Account
from .._jobs.store import MOST_RECORD_BYTES, write_script
from .._linux.script import Script, program
from .._target.container import Container
from . import release_scripts as scripts
from .upload import unpack


class Record(NamedTuple):
    release: Release
    owner: str
    by: str
    at: int


class Drift(NamedTuple):
    """How a folder differs from what was shipped."""

    missing: list[str]
    altered: list[str]
    added: list[str]

    @property
    def intact(self) -> bool:
        return not self.missing and not self.altered

    def __str__(self) -> str:
        return f"was altered in the container ({', '.join([*self.altered, *self.missing][:3])})"


def _record_of(data: Mapping[str, Any]) -> Record:
    return Record(release_of(data["release"]), str(data["owner"]), str(data["by"]), int(data["at"]))


def _is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "__pycache__" in path.split("/")


def changes(old: Manifest, new: Manifest) -> list[Change]:
    paths = sorted(
        path
        for path in {*old, *new}
        if old.get(path) != new.get(path) and not (new.get(path) or old[path]).startswith("d")
    )
    return [
        {"path": path, "change": "changed" if path in old and path in new else "added" if path in new else "removed"}
        for path in paths
    ]


class Releases:
    def __init__(self, container: Container, dest: str) -> None:
        self._container = container
        self._shell = container.shell
        self._seconds = container.settings.deploy.transfer_timeout
        self.dest = dest
        self._own = f"{dest}/.gpuops"
        self._incoming = f"{self._own}/incoming"

    def _read(self, script: Script, what: str) -> str:
        return self._shell.read(script, what, self._seconds, MOST_RECORD_BYTES)

    def _write(self, script: Script, what: str) -> None:
        self._shell.write(script, what, self._seconds)

    def folders(self) -> list[str]:
        """The names of all that is in releases/."""
        return self._read(scripts.LIST_RELEASES(self.dest), "listing the releases").split("\0")[:-1]

    def records(self) -> dict[str, Record]:
        """Of the folders that exist. A record's first line describes the release, its second is the manifest."""
        found = [
            load(f"a record in {self._own}", line, _record_of)
            for line in self._read(scripts.READ_RELEASE_RECORDS(self._own), "reading the release records").splitlines()
        ]
        folders = self.folders()
        return {
            each.release.name: each._replace(release=each.release._replace(dest=self.dest))
            for each in found
            if each.release.name in folders
        }

    def manifest(self, name: str) -> Manifest:
        path = f"{self._own}/{name}.json"
        text = self._read(program("tail", "-n", 1, path), f"reading {path}")
        return load(path, text, lambda data: {str(key): str(value) for key, value in data["manifest"].items()})

    def current(self) -> str | None:
        status, target = self._shell.run(scripts.READ_CURRENT_LINK(f"{self.dest}/current"), "readlink")
        if status:
            raise GpuOpsError("write_failed", f"{self.dest}/current exists and is not a link", "Move it aside.")
        return target.strip().rpartition("/")[2] or None

    def drift(self, release: Release, manifest: Manifest) -> Drift:
        listed = self._read(scripts.WALK_RELEASE(release.path, f"{self._own}/stamp"), f"listing {release.path}")
        found = {entry[3:]: entry[0] for entry in listed.split("\0")[:-1]}
        written = [path for path, kind in found.items() if kind == "w" and manifest.get(path, "").startswith("f")]
        paths = [f"{release.path}/{path}" for path in written]
        hashes = self._read(scripts.HASH_FILES(*paths), "sha256sum").split()[::2] if written else []
        altered = [path for path, sha256 in zip(written, hashes) if not manifest[path].endswith(sha256)]
        altered += [path for path, entry in manifest.items() if found.get(path, entry[0]).replace("w", "f") != entry[0]]
        return Drift(
            missing=[path for path in manifest if path not in found],
            altered=altered,
            added=[
                path for path, kind in found.items() if path not in manifest and kind != "d" and not _is_bytecode(path)
            ],
        )

    def find(self, release_id: str, manifest: Manifest, account: Account) -> Release | None:
        """A whole copy for that user. An altered one is never mended in place: a job may be running from it."""
        for record in sorted(self.records().values(), key=lambda each: -each.at):
            if record.release.id == release_id and record.owner == account.owner:
                drift = self.drift(record.release, manifest)
                if drift.intact:
                    return record.release
                self._container.outcome.note(f"Release {record.release.name} {drift}.")
        return None

    def free_name(self, release_id: str) -> str:
        taken = self.folders()
        names = (f"{release_id}.{copy}" if copy > 1 else release_id for copy in range(1, len(taken) + 2))
        return next(name for name in names if name not in taken)

    def install(self, release: Release, manifest: Manifest, upload: Upload, account: Account, by: str) -> None:
        """The folder appears under releases/ whole, or not at all."""
        try:
            folder = unpack(self._container, upload, self._incoming)
            record = (
                dump(Record(release, account.owner, by, int(time.time())))
                + json.dumps({"format": FORMAT, "manifest": manifest})
                + "\n"
            )
            script = (
                program("chmod", 755, folder)
                + program("chown", "-hR", account.owner, folder)
                + program("touch", "-d", f"@{PACKED_AT + 1}", f"{self._own}/stamp")
                + Script([write_script(f"{self._own}/{release.name}.json", record, "644")])
                + program("mkdir", "-p", f"{self.dest}/releases")
                + program("mv", "-T", folder, release.path)
            )
            self._write(script, f"installing {release.path}")
        finally:
            self.clear_leftovers()

    def make_shared(self, paths: list[str], account: Account) -> None:
        """What is already there stays as it is: it may be a file, or a link to a big disk."""
        if paths:
            shared = (f"{self.dest}/shared/{path}" for path in paths)
            self._write(scripts.MAKE_SHARED(account.owner, *shared), "making the shared folders")

    def written(self, record: Record) -> list[str]:
        """The files in a release that could not be had again by deploying it."""
        drift = self.drift(record.release, self.manifest(record.release.name))
        return drift.added + drift.altered

    def remove(self, release: Release) -> None:
        """Deletes a release and its record."""
        script = scripts.REMOVE_RELEASE(release.path, f"{self._own}/{release.name}.json", self._incoming)
        self._write(script, f"removing {release.path}")

    def clear_leftovers(self) -> None:
        """Removes what an install, a switch or a removal that was cut off has left."""
        if self._shell.usable:
            self._write(scripts.CLEAR_RELEASE_LEFTOVERS(self.dest, self._own), "clearing leftovers")
