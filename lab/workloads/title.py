"""Change the name that a process shows."""

from __future__ import annotations

import ctypes
from pathlib import Path


def set_title(title: str) -> None:
    """Set the short name, as PyTorch does. The command line stays."""
    Path("/proc/self/comm").write_text(title)


def set_command_line(text: str) -> None:
    """Overwrite the command line too, as setproctitle does."""
    set_title(text)
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    ctypes.memmove(start, text.encode()[: end - start - 1].ljust(end - start, b"\0"), end - start)
