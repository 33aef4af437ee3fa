"""Recognises the results, logs and reports that were saved on the controller. Shipping one would restart the job."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from .._settings.playbooks import PLAYBOOKS

_WHOLE = ".gitignore", b"# Made by gpuops.proxmox.fetch, format 1. Neither git nor a deploy takes this folder.\n*\n"
_NUMBERED = ".gpuops-saved", b"# Made by gpuops.proxmox, format 1. No deploy takes the folders here that are VMIDs.\n"
_REPORT_NAMES = {f"{playbook}.{ending}" for playbook in PLAYBOOKS for ending in ("json", "md")}
_REPORT_START = re.compile(rb'\{\s+"format": [0-9]+,\s+"playbook": "\w+",\s+"check_mode":')


def _start_of(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(200)
    return b""


def _has_mark(folder: str, mark: tuple[str, bytes]) -> bool:
    return _start_of(os.path.join(folder, mark[0])) == mark[1]


def make_results_folder(dest: str, node: str) -> None:
    """Makes a node's folder in gpu_fetch_dest or gpu_logs_dest, and marks the part of it that is ours."""
    folder = os.path.join(dest, node) if os.path.exists(dest) else dest
    os.makedirs(folder, exist_ok=True)
    if not _has_mark(dest, _WHOLE) and not _has_mark(folder, _WHOLE):
        name, text = _WHOLE if all(map(str.isdecimal, os.listdir(folder))) else _NUMBERED
        Path(folder, name).write_bytes(text)


class Saved:
    """Tells which paths below a source folder the collection has saved."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._known = {"": False}

    def holds(self, name: str) -> bool:
        """Whether the path is a report or a marked folder. Ask for each folder above it too."""
        if name not in self._known:
            self._known[name] = self._is_saved(os.path.join(self._root, name))
        return self._known[name]

    @staticmethod
    def _is_saved(path: str) -> bool:
        folder, base = os.path.split(path)
        if base in _REPORT_NAMES:  # reports lie among any other files, so their content is their mark
            return bool(_REPORT_START.match(_start_of(f"{os.path.splitext(path)[0]}.json")))
        if (base.isdecimal() or base == _NUMBERED[0]) and _has_mark(folder, _NUMBERED):
            return True
        return _has_mark(path, _WHOLE)
