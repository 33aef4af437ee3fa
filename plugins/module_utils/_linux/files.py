"""Reads the kernel's files, which may vanish at any moment with their process or cgroup."""

from __future__ import annotations

import os


def read_file(path: str, limit: int = -1) -> bytes:
    """Reads a file. It is empty if it has gone."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except (FileNotFoundError, ProcessLookupError):
        return b""


def read_link(path: str) -> str:
    """Reads a link. It is empty if it cannot be read."""
    try:
        return os.readlink(path).removesuffix(" (deleted)")
    except OSError:
        return ""


def list_folder(path: str) -> list[str]:
    """Lists a folder. It is empty if it has gone."""
    try:
        return os.listdir(path)
    except (FileNotFoundError, ProcessLookupError):
        return []
