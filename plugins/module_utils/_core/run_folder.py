"""Our folder under /run on the node. It is in memory, only root can enter it, and a reboot empties it."""

from __future__ import annotations

import os

RUN_FOLDER = "/run/gpuops"


def run_path(name: str) -> str:
    """The path of a file in that folder, which is made if need be."""
    os.makedirs(RUN_FOLDER, mode=0o700, exist_ok=True)
    return f"{RUN_FOLDER}/{name}"


def write_run_file(name: str, content: bytes) -> None:
    """Replaces a file in that folder, whole or not at all."""
    draft = run_path(f"{name}.{os.getpid()}")
    with open(draft, "wb") as file:
        file.write(content)
    os.replace(draft, run_path(name))
