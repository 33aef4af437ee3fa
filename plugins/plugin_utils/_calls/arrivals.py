"""Writes what pct_fetch sends of one job into a copy on the controller."""

from __future__ import annotations

import errno
import json
import os
import shutil
import stat
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from ...module_utils._core import values
from ...module_utils._core.copies import FILES, Checksum, is_unchanged, pieces, some_paths
from ...module_utils._core.failure import Failure, GpuOpsError, failure, next_step
from ...module_utils._core.flock import file_lock
from ...module_utils._core.records import FORMAT
from .._settings.options import parse_value
from .job_copies import RECORD, JobCopies

WRITE_ADVICE = "Check that path and the free space in gpu_fetch_dest, then run fetch.yml again."
_ZEROS = bytes(4096)


class Arrivals:
    """Adds to one copy. A file gets its name once its checksum matches, and never takes the place of another."""

    def __init__(self, copies: JobCopies) -> None:
        self._copies = copies
        self._partial = Path(copies.folder, ".partial")
        self._held = ExitStack()
        self._file: IO[bytes] | None = None
        self._header: Mapping[str, Any] = {}
        self._checksum = Checksum()
        self._folders = {""}  # those that are known to be folders, and not links
        self._unsaved: dict[str, OSError] = {}
        self._failure: Failure | None = None  # it ends this copy, and no other job's
        self.copy = self.folder = ""  # the second leads to the files, and is set at the end
        self.changed = False

    @property
    def failures(self) -> list[Failure]:
        """What went wrong on the controller."""
        found = [self._failure] if self._failure else []
        if self._unsaved:
            seen = f"not saved: {some_paths([f'{name} ({why.strerror})' for name, why in self._unsaved.items()])}"
            is_full = all(why.errno in (errno.ENOSPC, errno.EDQUOT) for why in self._unsaved.values())
            advice = "All other files were copied. Rename these in the container, or choose another gpu_fetch_dest."
            found.append(failure("no_room", seen) if is_full else failure("write_failed", seen, advice))
        return found

    def take(self, message: Mapping[str, Any], data: bytes) -> None:
        """Acts on one message of the stream."""
        try:
            if self._failure:
                return
            if "begin" in message:
                self._begin(message["begin"], message["extends"])
            elif "end" in message:
                self._end([*message["end"], *self._unsaved])
            else:
                self._take_part(message, data)
        except GpuOpsError as error:
            self._failure = error.failure
        except OSError as error:
            self._failure = failure("write_failed", f"saving on the controller failed: {error}", WRITE_ADVICE)

    def close(self) -> None:
        """Drops a file that is on its way, and releases the job's lock."""
        self._held.close()

    def _begin(self, record: dict[str, Any], extends: str | None) -> None:
        copies, newest = self._copies, self._copies.newest
        os.makedirs(copies.folder, exist_ok=True)
        is_locked = self._held.enter_context(file_lock(f"{copies.folder}/.lock", 0))
        if not is_locked or copies.names()[-1:] != ([newest["name"]] if newest else []):
            seen = f"another fetch is writing to {copies.folder}"
            raise GpuOpsError("busy", seen, "Wait for it to end, then fetch again.", [next_step("fetch")])
        self._held.callback(copies.save_cache)
        self._held.callback(self._drop_partial)
        self._record, self._saved = record, newest["record"] if newest and extends else {}
        if self._saved.get("complete"):
            record["paths"] = list(dict.fromkeys([*self._saved["paths"], *record["paths"]]))
        record["logs"] = {**self._saved.get("logs", {}), **record["logs"]}
        run = parse_value("a run's id", values.name, record["run"] or "never-started")  # the container chose it
        self.copy = os.path.join(copies.folder, newest["name"] if newest and extends else copies.next_name(run))
        os.makedirs(f"{self.copy}/{FILES}", exist_ok=True)
        if not extends:
            self._save_record(is_complete=False)

    def _save_record(self, is_complete: bool) -> None:
        record = {**self._record, "complete": is_complete}
        if record != self._saved:
            self._copies.write(f"{self.copy}/{RECORD}", json.dumps({"format": FORMAT, **record}, indent=2) + "\n")
            self._saved, self.changed = record, True

    def _end(self, missing: list[str]) -> None:
        """Moves the job's link here, unless it leads to a file that could not be copied this time."""
        self._save_record(is_complete=not missing)
        link, files = self._copies.link, f"{self.copy}/{FILES}"
        if not any(os.path.lexists(os.path.join(link, name)) for name in missing):
            self.changed |= self._copies.point_at(os.path.basename(self.copy))
        self.folder = link if os.path.realpath(link) == os.path.realpath(files) else files

    def _take_part(self, message: Mapping[str, Any], data: bytes) -> None:
        """A path that cannot be saved is noted, and the rest of its messages are skipped."""
        kind = next(key for key in ("at", "checksum", "file", "log", "same", "link", "folder") if key in message)
        if kind not in ("at", "checksum"):
            self._drop_partial()  # a file that changed while it was read gets no checksum
            self._header, self._name = message, message[kind]
        try:
            if kind in ("file", "log"):
                self._open(message["room"])
            elif kind == "same":
                self._share(message["as"])
            elif kind == "link":
                target = os.path.relpath(f"/{message['target']}", os.path.dirname(f"/{self._name}"))
                os.symlink(target, self._place(self._name))
            elif kind == "folder":
                os.mkdir(self._place(self._name))
            elif self._file and kind == "at":
                self._checksum.add(message["at"], data)
                _write(self._file, message["at"], data)
            elif self._file:
                if message["checksum"] != self._checksum.of_size(message["size"]):
                    raise GpuOpsError("read_failed", f"{self._name} arrived damaged", "Run fetch.yml again.")
                self._move_in(self._file, message["size"], message["checksum"])
        except OSError as error:
            self._unsaved[self._name] = error
            self._drop_partial()

    def _place(self, name: str) -> str:
        """Returns the path for a name that the container chose. No link is on the way to it."""
        if {"", ".", ".."}.intersection(name.split("/")):
            raise GpuOpsError("read_failed", f"the node sent a path that leads out of the job's folder: {name!r}")
        above, checked = name, []
        while (above := os.path.dirname(above)) not in self._folders:
            if not stat.S_ISDIR(os.lstat(f"{self.copy}/{FILES}/{above}").st_mode):
                raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
            checked.append(above)
        self._folders.update(checked)
        return f"{self.copy}/{FILES}/{name}"

    def _open(self, room: int) -> IO[bytes]:
        if room > shutil.disk_usage(self.copy).free:  # the other nodes of the play fill the disk too
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._file, self._checksum = self._partial.open("xb"), Checksum()
        self._partial.chmod(self._header["mode"] & 0o755 | 0o600)
        return self._file

    def _move_in(self, file: IO[bytes], size: int, checksum: str) -> None:
        file.truncate(size)
        file.close()
        os.utime(self._partial, ns=(self._header["time"], self._header["time"]))
        if "log" in self._header:
            self._partial.replace(os.path.join(self.copy, parse_value("a log's name", values.name, self._name)))
            return
        path = self._place(self._name)
        if os.path.lexists(path):  # as on a disk that ignores case
            raise OSError(errno.EEXIST, os.strerror(errno.EEXIST))
        self._partial.rename(path)
        self._copies.remember(path, checksum, self._header["stamp"])

    def _share(self, checksum: str) -> None:
        """Gives one more name to a file that is here. It becomes read-only, since an edit would change every copy."""
        path, (source, seen) = self._place(self._name), self._copies.stored.get(checksum, ("", None))
        if not seen or not is_unchanged(seen, os.lstat(source)):
            raise OSError(errno.ESTALE, "an equal file was not saved, or was edited during the fetch")
        newest = self._copies.newest
        if newest and os.path.basename(self.copy) == newest["name"] and newest["contents"].get(self._name) == checksum:
            self._copies.remember(path, checksum, self._header["stamp"])
            return
        if seen.st_size and not (seen.st_mode ^ self._header["mode"]) & stat.S_IXUSR:
            with suppress(OSError):  # not every file system has hard links
                os.chmod(source, seen.st_mode & self._header["mode"] & 0o555 | 0o400)
                os.link(source, path)
                self._copies.remember(path, checksum, self._header["stamp"])
                return
        file = self._open(min(seen.st_size, seen.st_blocks * 512))
        with open(source, "rb", buffering=0) as original:
            for offset, piece in pieces(original.fileno(), seen.st_size):
                _write(file, offset, piece)
        self._move_in(file, seen.st_size, checksum)

    def _drop_partial(self) -> None:
        if self._file:
            with suppress(OSError):
                self._file.close()
        self._file = None
        self._partial.unlink(missing_ok=True)


def _write(file: IO[bytes], offset: int, piece: bytes) -> None:
    """Writes a piece, and leaves a hole for each block of zeros."""
    step = len(_ZEROS) if _ZEROS in piece else len(piece) or 1
    for start in range(0, len(piece), step):
        if (block := piece[start : start + step]) != _ZEROS:
            file.seek(offset + start)
            file.write(block)
