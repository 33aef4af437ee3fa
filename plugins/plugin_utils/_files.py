"""Files on the controller that several processes share. Ansible forks a worker for each node and task."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from ansible import constants

from ..module_utils._core.flock import file_lock

T = TypeVar("T")


def temporary_folder(name: str) -> str:
    """A path that only this user can reach, and that is removed when ansible-playbook ends."""
    return os.path.join(constants.DEFAULT_LOCAL_TMP, f"gpuops-{name}")


def write_whole(path: str | Path, text: str) -> None:
    """Replaces a file, so that no reader sees half of it."""
    draft = Path(f"{path}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


class SharedFolder:
    """A folder that only this user can enter, with a file for each key."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def path(self, *key: str) -> Path:
        """Returns the path of the file for a key."""
        return self._folder / f"{key[0]}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()}"

    def once(self, key: tuple[str, ...], work: Callable[[], T]) -> T:
        """Gives every worker that asks with this key the same answer, as JSON. The first worker does the work."""
        path = self.path("once", *key)
        with file_lock(f"{path}.lock", math.inf):
            if not path.exists():
                write_whole(path, json.dumps(work()))
        answer: T = json.loads(path.read_bytes())
        return answer
