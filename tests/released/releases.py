"""The releases that have a folder here, and how to tell what has been lost since."""

import json
from pathlib import Path

ADDED_IN = {"watch.yml": (1, 1, 0), "attach.yml": (1, 2, 0), "fetch.yml": (1, 2, 0)}


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.version = tuple(map(int, folder.name.split(".")))

    def __str__(self):
        return self.folder.name

    def read(self, name):
        return json.loads((self.folder / name).read_text())

    def has(self, playbook):
        return self.version >= ADDED_IN.get(playbook, (1, 0, 0))


RELEASES = [Release(folder) for folder in sorted(Path(__file__).parent.glob("[0-9]*"))]


def lost(old, new, path=""):
    """Where `new` lacks a key or a list item that `old` has, or has another value."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        return gone + [loss for key in old if key in new for loss in lost(old[key], new[key], f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and old:
        return [f"{path} lacks {item!r}" for item in old if all(lost(item, other) for other in new)]
    return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]
