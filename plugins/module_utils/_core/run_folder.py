"""Our folder under /run on the node. It is in memory, only root can enter it, and a reboot empties it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .failure import GpuOpsError
from .paths import RUN_FOLDER


@contextmanager
def writing_run_folder() -> Iterator[None]:
    """Turns an error of the file system into a failure that names the folder."""
    try:
        yield
    except OSError as error:
        seen = f"cannot write to {RUN_FOLDER} on the node: {error.strerror}"
        raise GpuOpsError("write_failed", seen, "Free some space in /run on the node, then run again.") from None


def run_path(name: str) -> str:
    """Returns the path of a file in that folder, and makes the folder if it is missing."""
    with writing_run_folder():
        os.makedirs(RUN_FOLDER, mode=0o700, exist_ok=True)
    return f"{RUN_FOLDER}/{name}"


def write_run_file(name: str, content: bytes) -> None:
    """Replaces a file in that folder, whole or not at all."""
    draft = run_path(f"{name}.{os.getpid()}")
    try:
        with writing_run_folder():
            with open(draft, "wb") as file:
                file.write(content)
            os.replace(draft, run_path(name))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
