"""Sources as they were when a run first looked, described and packed once for all its nodes."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import tarfile
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.manifest import SourceTree
from ...module_utils._core.settings import Settings, source_key
from ...module_utils._core.wire import PACKED_AT, Upload
from .tree import Entry, describe_file, describe_tree, sha256_of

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


class Snapshot:
    """Remembers each description and archive in a file, since Ansible works on each node in a process of its own."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        os.makedirs(folder, mode=0o700, exist_ok=True)

    def once(self, key: str, make: Callable[[str], Any]) -> Any:
        """What `make` returned, as JSON, to whoever asked first. It is given a path that it may write to."""
        stem = os.path.join(self._folder, hashlib.sha256(os.fsencode(key)).hexdigest())
        with open(f"{stem}.json", "a+", encoding="ascii") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text = file.read()
            if not text:
                try:
                    text = json.dumps(make(stem))
                except OSError as error:
                    raise GpuOpsError(
                        "bad_source", f"cannot pack the source: {error}", "Check its permissions, and free space."
                    ) from None
                file.write(text)
        return json.loads(text)

    def tree(self, settings: Settings, secret_files: Sequence[str] = ()) -> tuple[SourceTree, list[Entry]]:
        """The description of gpu_deploy_src, and what its archive would hold."""
        key = f"tree {source_key(settings)} {secret_files}"
        tree, entries = self.once(key, lambda _stem: describe_tree(settings, secret_files))
        return tree, [Entry(*entry) for entry in entries]

    def file(self, src: str, max_mib: int) -> Entry:
        """The description of a single file."""
        return Entry(*self.once(f"file {max_mib} {src}", lambda _stem: describe_file(src, max_mib)))

    def archive(self, name: str, entries: Iterable[Entry]) -> Upload:
        """The archive of these entries."""

        def pack(stem: str) -> Upload:
            write_archive(f"{stem}.tar", entries)
            return Upload(f"{stem}.tar", sha256_of(f"{stem}.tar"), os.path.getsize(f"{stem}.tar"))

        return Upload(*self.once(f"archive {name}", pack))
