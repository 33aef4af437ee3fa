"""Sources as they were when a run first looked, described and packed once for all its nodes."""

from __future__ import annotations

import json
import os
import tarfile
from collections.abc import Callable, Iterable
from typing import Any

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import SourceTree
from ...module_utils._core.settings import Settings, source_key
from ...module_utils._core.wire import PACKED_AT, Upload
from .._files import SharedFolder
from .folder import Entry, describe_file, describe_tree, sha256_of
from .play_files import PlayFiles

_TYPES = {"f": tarfile.REGTYPE, "l": tarfile.SYMTYPE, "d": tarfile.DIRTYPE}


def write_archive(path: str, entries: Iterable[Entry]) -> None:
    """Packs a tar file with fixed order, time and owner, so that the same content gives the same bytes."""
    with tarfile.TarFile(path, "w", format=tarfile.GNU_FORMAT, copybufsize=1 << 20) as archive:
        for entry in entries:
            member = tarfile.TarInfo(entry.name)
            member.type, member.mode, member.mtime, member.size = _TYPES[entry.kind], entry.mode, PACKED_AT, entry.size
            if entry.kind != "f":
                member.linkname = entry.content
                archive.addfile(member)
                continue
            with open(entry.path, "rb") as file:
                archive.addfile(member, file)
                now = os.fstat(file.fileno())
            if (now.st_size, now.st_mtime_ns) != (entry.size, entry.modified):
                raise GpuOpsError("bad_source", f"{entry.path} changed while it was being deployed", "Run again.")


class Snapshot(SharedFolder):
    """Remembers each description and archive in a file, for the workers of all nodes."""

    def once(self, key: tuple[str, ...], work: Callable[[], Any]) -> Any:
        """Returns what the work gave the first worker that asked. An error of the file system is bad_source."""
        try:
            return super().once(key, work)
        except OSError as error:
            advice = "Check its permissions, and free space."
            raise GpuOpsError("bad_source", f"cannot pack the source: {error}", advice) from None

    def tree(self, settings: Settings, play: PlayFiles | None = None) -> tuple[SourceTree, list[Entry]]:
        """The description of gpu_deploy_src, and what its archive would hold."""
        key = ("tree", source_key(settings), json.dumps(play))
        tree, entries = self.once(key, lambda: describe_tree(settings, play))
        return tree, [Entry(*entry) for entry in entries]

    def file(self, src: str, max_mib: int) -> Entry:
        """The description of a single file."""
        return Entry(*self.once(("file", str(max_mib), src), lambda: describe_file(src, max_mib)))

    def archive(self, name: str, entries: Iterable[Entry]) -> Upload:
        """The archive of these entries."""

        def pack() -> Upload:
            path = str(self.path("archive", name))
            write_archive(path, entries)
            return Upload(path, sha256_of(path), os.path.getsize(path))

        return Upload(*self.once(("archive", name), pack))
