"""Marks the folders that fetch.yml makes. Results often lie inside the source, and shipping them restarts the job."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

_MARK = ".gitignore"
_TEXT = b"# Made by gpuops.proxmox.fetch, format 1. Neither git nor a deploy takes this folder.\n*\n"


def make_results_folder(dest: str, node: str) -> None:
    """Makes a node's folder in gpu_fetch_dest. It marks the higher of the two that is new, and never the user's own."""
    new = next((folder for folder in (dest, os.path.join(dest, node)) if not os.path.exists(folder)), None)
    if new:
        os.makedirs(new, exist_ok=True)
        Path(new, _MARK).write_bytes(_TEXT)


def is_results_folder(path: str) -> bool:
    """Whether a folder has the mark."""
    mark = Path(path, _MARK)
    with suppress(OSError):
        return mark.is_file() and mark.read_bytes() == _TEXT
    return False
