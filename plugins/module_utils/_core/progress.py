"""Lines of progress for the operator. A module answers only at its end, so these lines pass through a file."""

from __future__ import annotations

import atexit
import os
from contextlib import suppress

from .mask import mask
from .paths import RUN_FOLDER

_MOST_CHARACTERS = 200
_MOST_BYTES = 1 << 20  # the folder is in memory
_open_files: list[int] = []


def progress_path(call: str) -> str:
    """Returns the path of the file on the node that has the lines of one module call."""
    return f"{RUN_FOLDER}/{call}.progress"


def open_progress(call: str | None) -> None:
    """Creates the file for this module call, if the controller is going to read one."""
    if call:
        with suppress(OSError):  # a step does not fail because its progress cannot be shown
            os.makedirs(RUN_FOLDER, mode=0o700, exist_ok=True)
            _open_files.append(os.open(progress_path(call), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
            atexit.register(os.unlink, progress_path(call))


def progress_line(vmid: int, text: str) -> str:
    """Formats a text about a container as one short line, with its secrets masked."""
    return f"{vmid} | " + mask(text).replace("\n", " ")[:_MOST_CHARACTERS]


def show_progress(vmid: int, text: str) -> None:
    """Writes a line about a container, which the controller prints within a few seconds."""
    for file in _open_files:
        with suppress(OSError):
            if os.fstat(file).st_size < _MOST_BYTES:
                os.write(file, f"{progress_line(vmid, text)}\n".encode())
