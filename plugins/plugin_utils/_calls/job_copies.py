"""The copies of one job on the controller.

<job>@runs/<number>-<run>/   one copy: files/, run.json and run.log
<job>@runs/.checksums.json   a cache. Without it, both ends read their files again
<job>                        a link to files/ of the newest copy
"""

from __future__ import annotations

import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...module_utils._core.copies import FILES, FOLDER, LINK, Checksum, Copies, Copy, hints, pieces, stamp
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.records import dump_record, load_record

RUNS = "@runs"  # no job's name has this sign
RECORD = "run.json"
_CACHE = ".checksums.json"
_NUMBER = re.compile(r"([0-9]{3,9})-")


def _loaded(path: str, build: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
    """Reads a record. One that is missing, damaged or of a later format is empty, which costs only a new copy."""
    with suppress(OSError, ValueError, GpuOpsError):
        return load_record(path, Path(path).read_text(encoding="utf-8"), build)
    return {}


def _record_of(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        **fields,
        **{key: fields[key] for key in ("run", "deployment", "complete")},
        "paths": list(map(str, fields["paths"])),
        "logs": {name: {**log, "bytes": int(log["bytes"])} for name, log in fields["logs"].items()},
    }


def _cache_of(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: {version: str(checksum) for version, checksum in fields[key].items()} for key in ("here", "originals")}


def _walk(top: str) -> Iterator[tuple[str, str, os.stat_result]]:
    """Yields the name, path and status of all that lies below a folder."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with suppress(OSError):
            for found in list(os.scandir(os.path.join(top, folder))):
                name, status = os.path.join(folder, found.name), found.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(name)
                yield name, found.path, status


class JobCopies:
    """Reads what is there, as it is now: a user may have edited or deleted anything. It calls `on_read` as it reads."""

    def __init__(self, link: str, on_read: Callable[[], None]) -> None:
        self.link = link
        self.folder = link + RUNS
        self._on_read = on_read
        cache = _loaded(f"{self.folder}/{_CACHE}", _cache_of)
        self._cached: dict[str, str] = cache.get("here", {})
        self._here: dict[str, str] = {}  # checksums, by stamp
        self._hints: set[str] = set()
        self.stored: dict[str, tuple[str, os.stat_result]] = {}  # a file for each checksum
        self.newest: Copy | None = None
        if self._is_foreign():
            self._read(link)
        for name in self.names():
            path = f"{self.folder}/{name}"
            contents, record = self._read(f"{path}/{FILES}"), _loaded(f"{path}/{RECORD}", _record_of)
            logs = [log for log in record.get("logs", ()) if os.path.isfile(f"{path}/{log}")]
            self.newest = Copy(name=name, record=record, logs=logs, contents=contents)
        self._originals = {key: value for key, value in cache.get("originals", {}).items() if value in self.stored}

    def names(self) -> list[str]:
        """Lists the copies, oldest first."""
        names = os.listdir(self.folder) if os.path.isdir(self.folder) else []
        copies = (name for name in names if _NUMBER.match(name) and os.path.isdir(f"{self.folder}/{name}"))
        return sorted(copies, key=lambda name: (_number(name), name))

    def next_name(self, run: str) -> str:
        """Names a new copy."""
        return f"{max(map(_number, self.names()), default=0) + 1:03}-{run}"

    def _read(self, top: str) -> dict[str, str]:
        contents = {}
        for name, path, status in _walk(top):
            contents[name] = FOLDER if stat.S_ISDIR(status.st_mode) else "unknown"
            with suppress(OSError):
                if stat.S_ISLNK(status.st_mode):
                    contents[name] = LINK + os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(path)))
                elif stat.S_ISREG(status.st_mode):
                    version = stamp(status)
                    checksum = self._here.get(version) or self._cached.get(version) or self._checksum(path, status)
                    contents[name] = self._here[version] = checksum
                    self.stored[checksum] = path, status
                    self._hints.update(hints(name, status))
        return contents

    def _checksum(self, path: str, status: os.stat_result) -> str:
        checksum = Checksum()
        with open(path, "rb", buffering=0) as file:
            for piece in pieces(file.fileno(), status.st_size):
                checksum.add(*piece)
                self._on_read()
        return checksum.of_size(status.st_size)

    def for_the_node(self) -> Copies:
        """Describes them."""
        return Copies(newest=self.newest, checksums=[*self.stored], originals=self._originals, hints=[*self._hints])

    def remember(self, path: str, checksum: str, original: str) -> None:
        """Takes note of a file that has been saved or linked, and of its original's stamp."""
        status = os.lstat(path)
        self._here[stamp(status)] = self._originals[original] = checksum
        self.stored[checksum] = path, status

    def save_cache(self) -> None:
        """Writes the checksums down. A failure only makes the next fetch slower."""
        with suppress(OSError):
            self.write(f"{self.folder}/{_CACHE}", dump_record({"here": self._here, "originals": self._originals}))

    def write(self, path: str, text: str) -> None:
        """Replaces a record whole or not at all. The caller holds the job's lock."""
        draft = Path(self.folder, ".record")
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)

    def _is_foreign(self) -> bool:
        """Whether something other than our link is at the job's path, such as what release 1.2.0 fetched."""
        is_ours = os.path.islink(self.link) and os.readlink(self.link).startswith(f"{os.path.basename(self.folder)}/")
        return os.path.lexists(self.link) and not is_ours

    def point_at(self, name: str) -> bool:
        """Makes the job's path lead to a copy, and says whether that is a change. The caller holds the job's lock."""
        target, draft = f"{os.path.basename(self.folder)}/{name}/{FILES}", Path(self.folder, ".link")
        if os.path.islink(self.link) and os.readlink(self.link) == target:
            return False
        draft.unlink(missing_ok=True)
        draft.symlink_to(target)  # first, since not every file system has links
        if self._is_foreign():
            places = (
                Path(self.folder, f"000-earlier{f'-{count}' if count else ''}", FILES) for count in itertools.count()
            )
            place = next(place for place in places if not os.path.lexists(place))
            place.parent.mkdir(exist_ok=True)
            if os.path.islink(self.link):  # the user's own, which may be relative
                place.symlink_to(os.path.realpath(self.link))
            else:
                os.rename(self.link, place)
        draft.replace(self.link)
        return True


def _number(name: str) -> int:
    return int(name.partition("-")[0])
