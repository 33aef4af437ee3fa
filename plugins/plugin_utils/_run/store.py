"""Keeps a run's state in files, which the workers that Ansible forks for each node and task all share."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .state import NodeState

T = TypeVar("T")


def write_whole(path: str | Path, text: str) -> None:
    """Replaces a file, so that no reader sees half of it."""
    draft = Path(f"{path}.{os.getpid()}")
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)


class Store:
    """A folder with the latest state of each node, and the decisions that are made once for all."""

    def __init__(self, folder: str) -> None:
        self._folder = Path(folder)
        self._folder.mkdir(mode=0o700, exist_ok=True)

    def _path(self, *key: str) -> Path:
        return self._folder / hashlib.sha256(json.dumps(key).encode()).hexdigest()

    def load(self, node: str) -> NodeState | None:
        """Reads a node's state, if it has any."""
        path = self._path("node", node)
        return json.loads(path.read_bytes()) if path.exists() else None

    def save(self, node: str, state: NodeState) -> None:
        """Writes a node's state."""
        write_whole(self._path("node", node), json.dumps(state))

    def once(self, key: tuple[str, ...], work: Callable[[], T]) -> T:
        """Gives every worker that asks with this key the same answer. The first one works it out."""
        path = self._path("once", *key)
        with open(f"{path}.lock", "w", encoding="utf-8") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                write_whole(path, json.dumps(work()))
        answer: T = json.loads(path.read_bytes())
        return answer
