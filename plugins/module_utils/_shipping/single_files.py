"""Single files at fixed paths, and the copies of them that rollback needs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence

from .._core.failure import GpuOpsError
from .._core.wire import FILES_BUNDLE
from .._jobs.deployment import PlacedFile
from .._jobs.launch import Context
from .._jobs.store import MAKE_STORE, JobStore
from .._linux.script import Script, in_turn, program
from .._target.container import Container
from . import file_scripts as scripts
from .upload import Uploads

_DESCRIPTION = re.compile(r"([0-9a-f]{64}) +-\n([0-7]{1,4}) ([0-9]+:[0-9]+)\n")


def _draft(dest: str) -> str:
    """Where a file waits for the switch: beside `dest`, so that the rename cannot run out of space."""
    folder, name = posixpath.split(dest)
    return posixpath.join(folder, f".{name[:200]}.gpuops-new")


def _folders_above(dest: str) -> list[str]:
    """The folders on the way to `dest`, from / down."""
    parts = dest.split("/")
    return ["/".join(parts[:depth]) or "/" for depth in range(1, len(parts))]


class Files:
    """Reads, stores and places the single files of one job."""

    def __init__(self, container: Container, store: JobStore) -> None:
        self._container = container
        self._seconds = container.settings.deploy.transfer_timeout
        self._folder = store.folder
        self._copies = f"{store.folder}/files"
        self._incoming = f"{store.folder}/incoming"
        self._mirror = f"{store.folder}/staged"
        self._make_copies_folder = MAKE_STORE(store.folder) + program("mkdir", "-p", "-m", "700", self._copies)

    def _read(self, script: Script, what: str) -> str:
        return self._container.shell.read(script, what, self._seconds)

    def _write(self, script: Script, what: str) -> None:
        self._container.shell.write(script, what, self._seconds)

    def on_disk(self, dests: Iterable[str]) -> dict[str, PlacedFile]:
        """Describes those of these files that exist."""
        found = {}
        for dest in dests:
            text = self._read(scripts.DESCRIBE_FILE(dest), f"reading {dest}")
            described = _DESCRIPTION.fullmatch(text)
            if described:
                found[dest] = PlacedFile(dest, described[1], described[2].zfill(4), described[3])
            elif text:
                raise GpuOpsError("write_failed", f"{dest} exists and is not a file", "Give dest the file's own path.")
        return found

    def links_among(self, dests: Iterable[str]) -> dict[str, str]:
        """The targets of those of these paths that are symbolic links."""
        targets = {dest: self._read(scripts.READ_IF_LINK(dest), f"reading {dest}") for dest in dests}
        return {dest: target.removesuffix("\n") for dest, target in targets.items() if target}

    def copy_of(self, file: PlacedFile) -> str:
        """Where the content of a file is stored."""
        return f"{self._copies}/{file.sha256}"

    def lacking(self, files: Iterable[PlacedFile]) -> set[str]:
        """The hashes of those files of which no copy is stored."""
        wanted = {file.sha256 for file in files}
        if not wanted:
            return wanted
        return wanted - set(self._read(scripts.LIST_COPIES(self._copies), "listing the kept files").split())

    def keep_copies(self, files: Iterable[PlacedFile]) -> None:
        """Saves copies, for rollback, of files as they are on disk now."""
        for file in files:
            keep = scripts.KEEP_COPY(file.dest, self.copy_of(file), file.sha256)
            self._write(self._make_copies_folder + keep, f"keeping a copy of {file.dest}")

    def receive(self, uploads: Uploads) -> None:
        """Stores the files of the bundle, in which each is named by its hash."""
        self._write(self._make_copies_folder, f"making {self._copies}")
        try:
            unpacked = uploads.unpack(self._container, FILES_BUNDLE, self._incoming)
            self._write(scripts.STORE_COPIES(unpacked, self._copies), "storing the files")
        finally:
            if self._container.shell.usable:
                self._write(program("rm", "-rf", self._incoming), "clearing leftovers")

    def _copy_to(self, path: str, file: PlacedFile) -> Script:
        return scripts.COPY_OUT(self.copy_of(file), path, file.sha256, file.owner, file.mode)

    def prepare(self, files: Iterable[PlacedFile]) -> None:
        """Writes each file beside its destination. New folders go to its owner, whose job may want to write there."""
        for file in files:
            folders = scripts.MAKE_OWNED_FOLDERS(file.owner, *_folders_above(file.dest))
            self._write(folders + self._copy_to(_draft(file.dest), file), f"staging {file.dest}")

    def place(self, files: Sequence[PlacedFile]) -> None:
        """Renames the files that `prepare` wrote into place."""
        if files:
            renames = (program("mv", "-fT", _draft(file.dest), file.dest) for file in files)
            self._write(in_turn(renames), "placing the files")

    def mirrored(self, files: Sequence[PlacedFile], context: Context) -> Context:
        """Builds a temporary copy of the files' folders, with the new files, and returns a context that uses it."""
        mirror = self._mirror
        folders = sorted({folder for file in files for folder in _folders_above(file.dest)})
        steps = [
            program("rm", "-rf", mirror),
            *(program("mkdir", "-p", "-m", "700", mirror + folder) for folder in folders),
            *(self._copy_to(mirror + file.dest, file) for file in files),
            *(scripts.FILL_MIRROR(folder.rstrip("/"), mirror + folder) for folder in reversed(folders)),
        ]
        self._write(in_turn(steps), "staging the files for the check")
        moved = [file.dest if file.dest.count("/") == 1 else posixpath.dirname(file.dest) for file in files]
        return context._replace(
            redirects={**{path: mirror + path for path in moved}, **context.redirects},
            workdir=mirror + context.workdir if context.workdir in folders else context.workdir,
        )

    def clear_drafts(self, dests: Iterable[str]) -> None:
        """Removes what `prepare` wrote, and drafts of the job's records. The caller holds the job's lock."""
        if self._container.shell.usable:
            self._write(scripts.CLEAR_DRAFTS(self._folder, self._copies, *map(_draft, dests)), "clearing leftovers")

    def clear_mirror(self) -> None:
        """Removes what `mirrored` made, and what is left of an upload that was cut off."""
        if self._container.shell.usable:
            self._container.shell.run(
                program("rm", "-rf", self._mirror, self._incoming), "clearing leftovers", self._seconds
            )

    def drop_copies_except(self, needed: Collection[str]) -> None:
        """Removes the stored copies whose hashes are not among these."""
        self._write(scripts.DROP_COPIES(self._copies, " ".join(needed)), "pruning")
