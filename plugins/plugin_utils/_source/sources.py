"""All that one node is to be sent: its description for the module, and the archives."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ...module_utils._core.manifest import Shipment
from ...module_utils._core.settings import Settings, source_key
from ...module_utils._core.wire import FILES_BUNDLE, Upload
from .._settings.options import require_source
from .play_files import PlayFiles
from .snapshot import Snapshot


class Sources:
    """The folders and single files of a node's containers."""

    def __init__(self, snapshot: Snapshot, containers: Sequence[Settings], play: PlayFiles | None) -> None:
        for settings in containers:
            require_source(settings)
        self._snapshot = snapshot
        self._trees = {source_key(each): snapshot.tree(each, play) for each in containers if each.deploy.src}
        self._files = {
            spec.src: snapshot.file(spec.src, settings.deploy.max_mib)
            for settings in containers
            for spec in settings.deploy.files
        }
        self._entries = {tree["id"]: entries for tree, entries in self._trees.values()}
        self.names = sorted({*self._entries, *(file.content for file in self._files.values())})

    @property
    def size(self) -> int:
        """The bytes of all files."""
        return sum(entry.size for entries in (*self._entries.values(), self._files.values()) for entry in entries)

    def described(self) -> Shipment:
        """What the module is told, as long as nothing is uploaded."""
        return Shipment(
            trees={key: tree for key, (tree, _entries) in self._trees.items()},
            single_files={
                src: {"sha256": file.content, "mode": f"{file.mode:04o}"} for src, file in self._files.items()
            },
            spool=None,
            uploads={},
            bundled=[],
        )

    def pack(self, names: Collection[str]) -> tuple[dict[str, Upload], list[str]]:
        """The archives for these release ids and file hashes, and the hashes that the bundle of files holds."""
        archives = {name: self._snapshot.archive(name, self._entries[name]) for name in names if name in self._entries}
        bundled = {
            file.content: file._replace(name=file.content, mode=0o600)
            for file in self._files.values()
            if file.content in names
        }
        if bundled:
            archives[FILES_BUNDLE] = self._snapshot.archive(" ".join(bundled), bundled.values())
        return archives, list(bundled)
