"""Keeps the state of each node in a file, where the workers of all nodes can read it."""

from __future__ import annotations

import json

from .._files import SharedFolder, write_whole
from .state import NodeState


class RunStore(SharedFolder):
    """A folder with the latest state of each node, and the decisions that are made once for all."""

    def load(self, node: str) -> NodeState | None:
        """Reads a node's state, if it has any."""
        path = self.path("node", node)
        return json.loads(path.read_bytes())[1] if path.exists() else None

    def load_all(self) -> dict[str, NodeState]:
        """Reads the state of every node, by name."""
        return dict(sorted(json.loads(path.read_bytes()) for path in self._folder.glob(f"node-{'?' * 64}")))

    def save(self, node: str, state: NodeState) -> None:
        """Writes a node's state."""
        write_whole(self.path("node", node), json.dumps([node, state]))
