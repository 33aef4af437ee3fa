"""Writes the files that pct_fetch sends into a job's folder on the controller."""

from __future__ import annotations

import glob
import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.flock import file_lock
from ...module_utils._core.stream import Copies, FileCopy
from ...module_utils._core.text import byte_size

_PARTIAL = ".partial-"


def copies_in(folder: str) -> Copies:
    """Lists the files and links below a job's folder."""
    found = Copies(files={}, links={})
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            status, name = os.lstat(path), os.path.relpath(path, folder)
            if stat.S_ISLNK(status.st_mode):
                found["links"][name] = os.path.relpath(os.path.join(parent, os.readlink(path)), folder)
            elif stat.S_ISREG(status.st_mode):
                found["files"][name] = FileCopy(status.st_size, status.st_mtime, status.st_ctime)
    return found


class Arrivals:
    """Fills one job's folder. A file is written beside the folder, and moved in once its checksum matches."""

    _file: IO[bytes]
    _header: Mapping[str, Any]

    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._beside = os.path.dirname(os.path.realpath(folder))
        self._partial = os.path.join(self._beside, _PARTIAL + uuid.uuid4().hex)
        self._checksum = hashlib.sha256()
        self._open = ExitStack()
        self.saved = 0
        for left in glob.glob(f"{glob.escape(self._beside)}/{_PARTIAL}*"):  # by a run that was killed
            with suppress(OSError), file_lock(left, 0) as is_abandoned:
                if is_abandoned:
                    os.unlink(left)

    def _place(self, name: str) -> str:
        """Makes the folders for a name that the container chose, and returns a path inside the job's folder."""
        *folders, last = parts = name.split("/")
        if any(part in ("", ".", "..") for part in parts):
            raise GpuOpsError("read_failed", f"the node sent a path that leads out of the job's folder: {name!r}")
        path = self._folder
        for part in folders:
            path = os.path.join(path, part)
            if os.path.islink(path):
                if not os.path.realpath(path).startswith(os.path.realpath(self._folder) + os.sep):
                    raise GpuOpsError("write_failed", f"{path} is a link out of {self._folder}", "Move it aside.")
                os.unlink(path)  # an earlier fetch made it, and the job has a folder there now
            os.makedirs(path, exist_ok=True)
        return os.path.join(path, last)

    def take(self, message: Mapping[str, Any], data: bytes) -> None:
        """Acts on one message of the stream."""
        if "file" in message:
            self._begin(message)
        elif "sha256" in message:
            self._end(message["sha256"])
        elif "link" in message:
            path = self._place(message["link"])
            os.symlink(os.path.relpath(self._place(message["target"]), os.path.dirname(path)), self._partial)
            self._move_in(path)
        else:
            self._checksum.update(data)
            self._file.write(data)

    def _begin(self, header: Mapping[str, Any]) -> None:
        free = shutil.disk_usage(self._beside).free  # the other nodes of the run fill it too
        if header["size"] > free:
            seen = f"{header['file']} needs {byte_size(header['size'])}, and {self._folder} has {byte_size(free)} free"
            raise GpuOpsError("no_room", seen)
        self._header, self._checksum = header, hashlib.sha256()
        self._open.enter_context(file_lock(self._partial, 0))
        os.chmod(self._partial, header["mode"] & 0o755 | 0o600)
        self._file = self._open.enter_context(open(self._partial, "wb"))  # noqa: SIM115

    def _end(self, sha256: str | None) -> None:
        """Gives the file its name. Without a checksum it is dropped, since it changed while it was read."""
        name = self._header["file"]
        if sha256:
            if sha256 != self._checksum.hexdigest():
                raise GpuOpsError("read_failed", f"{name} arrived with another checksum", "Run fetch.yml again.")
            self._file.close()
            os.utime(self._partial, ns=(self._header["time"], self._header["time"]))
            self._move_in(self._place(name))
        self.drop_partial()

    def _move_in(self, path: str) -> None:
        if os.path.isdir(path) and not os.path.islink(path):
            raise GpuOpsError(
                "write_failed", f"{path} is a folder, but no longer one in the container", "Move it aside."
            )
        os.replace(self._partial, path)
        self.saved += 1

    def drop_partial(self) -> None:
        """Removes the file that is on its way, if there is one."""
        with suppress(FileNotFoundError):
            os.unlink(self._partial)
        self._open.close()
