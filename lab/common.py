"""Small helpers that the whole lab uses."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

SOURCE = Path(__file__).resolve().parent
REPOSITORY = SOURCE.parent
CACHE = REPOSITORY / ".lab"


class LabError(Exception):
    """The lab could not do what was asked."""


def wait_for(condition: Callable[[], T | None], timeout: float = 20, what: str = "") -> T:
    """Return the first true value of `condition`, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        value = condition()
        if value:
            return value
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)


def make_folder(path: Path, mode: int = 0o755) -> None:
    """Create a folder and its parents with modes that do not depend on the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir()
        path.chmod(mode)


def write_file(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    """Write a file, with its folders, whatever the umask."""
    make_folder(path.parent)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def make_link(path: Path, target: str | Path) -> None:
    """Make a symbolic link, with its folders."""
    make_folder(path.parent)
    path.symlink_to(target)


def empty_folder(path: Path, keep: Collection[str] = ()) -> None:
    """Delete all that a folder holds, except the names in `keep`."""
    for entry in path.iterdir():
        if entry.name in keep:
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)
