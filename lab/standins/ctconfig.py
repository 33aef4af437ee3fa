"""Reads and writes /etc/pve/lxc/<vmid>.conf as Proxmox does."""

from __future__ import annotations

import os

from .pve import Die

PENDING = "[pve:pending]"


class Section:
    """Proxmox's own keys, which are unique, and the raw lxc.* lines, which may repeat."""

    def __init__(self) -> None:
        self.keys: dict[str, str] = {}
        self.raw: list[tuple[str, str]] = []

    def add(self, line: str) -> None:
        """Take in one line of the file."""
        key, value = split_line(line)
        if key.startswith("lxc."):
            self.raw.append((key, value))
        else:
            self.keys[key] = value

    def lines(self) -> list[str]:
        """The section as Proxmox writes it."""
        return [f"{key}: {value}" for key, value in sorted(self.keys.items()) + self.raw]


class Config:
    """The live settings of a container, and those that wait for its next start."""

    def __init__(self, vmid: str) -> None:
        self._path = f"/etc/pve/lxc/{vmid}.conf"
        self.description: list[str] = []
        self.live = Section()
        self._snapshots: dict[str, Section] = {}
        try:
            with open(self._path) as file:
                lines = file.read().splitlines()
        except FileNotFoundError:
            raise Die(f"Configuration file 'nodes/{os.uname().nodename}/lxc/{vmid}.conf' does not exist", 2) from None
        section = self.live
        for line in filter(None, lines):
            if line.startswith("["):
                section = self._snapshots.setdefault(line, Section())
            elif not line.startswith("#"):
                section.add(line)
            elif section is self.live:
                self.description.append(line[1:])
        self.pending = self._snapshots.pop(PENDING, Section())

    @property
    def pending_deletes(self) -> set[str]:
        """The keys that the next start will delete."""
        return set(self.pending.keys.get("delete", "").split(",")) - {""}

    def revert(self, key: str) -> None:
        """Drop the pending change of one key."""
        self.pending.keys.pop(key, None)
        self._set_pending_deletes(self.pending_deletes - {key})

    def delete_later(self, key: str) -> None:
        """Have the next start delete a key."""
        self.revert(key)
        if key in self.live.keys:
            self._set_pending_deletes(self.pending_deletes | {key})

    def apply_pending(self) -> None:
        """Make the pending changes live. Raw lines among them replace all the live ones."""
        gone = self.pending_deletes | {"delete"}
        merged = {**self.live.keys, **self.pending.keys}
        self.live.keys = {key: value for key, value in merged.items() if key not in gone}
        self.live.raw = self.pending.raw or self.live.raw
        self.pending = Section()

    def save(self) -> None:
        """Write the file anew."""
        lines = [f"#{line}" for line in self.description] + self.live.lines()
        for title, section in {PENDING: self.pending, **self._snapshots}.items():
            if section.lines():
                lines += ["", title, *section.lines()]
        with open(self._path, "w") as file:
            file.write("\n".join([*lines, ""]))

    def _set_pending_deletes(self, keys: set[str]) -> None:
        self.pending.keys.pop("delete", None)
        if keys:
            self.pending.keys["delete"] = ",".join(sorted(keys))


def split_line(line: str) -> tuple[str, str]:
    """Split `key: value` or `key = value`."""
    key = line.replace("=", ":").partition(":")[0]
    return key.strip(), line[len(key) + 1 :].strip()


def device_options(text: str) -> dict[str, str]:
    """The parts of a devN value, where `path=` may be left out."""
    pairs = (part.rpartition("=") for part in text.split(","))
    return {name or "path": value for name, _, value in pairs}
