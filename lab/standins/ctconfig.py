"""Reads and writes /etc/pve/lxc/<vmid>.conf as Proxmox does."""

from __future__ import annotations

import os

from . import state
from .pve import Die

PENDING = "[pve:pending]"
UNPRIVILEGED_ROOT = 100000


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

    def devices(self) -> dict[str, dict[str, str]]:
        """The parts of each devN, by key. Proxmox 7 does not know these keys, and starts without them."""
        known = state.proxmox_version() > 7
        return {key: device_options(value) for key, value in self.keys.items() if known and key.startswith("dev")}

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
                self._text = file.read()
        except FileNotFoundError:
            raise Die(f"Configuration file 'nodes/{os.uname().nodename}/lxc/{vmid}.conf' does not exist", 2) from None
        section = self.live
        for line in filter(None, self._text.splitlines()):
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

    @property
    def digest(self) -> str:
        """What `pct set --digest` compares."""
        import hashlib  # it would slow every other command

        return hashlib.sha1(self._text.encode()).hexdigest()

    @property
    def root_id(self) -> int:
        """The container's root, as the node sees it."""
        return UNPRIVILEGED_ROOT if self.live.keys.get("unprivileged") == "1" else 0

    def refuse_if_locked(self) -> None:
        """Fail while a backup or the like has the container."""
        if "lock" in self.live.keys:
            raise Die(f"CT is locked ({self.live.keys['lock']})")

    def revert(self, key: str) -> None:
        """Drop the pending change of one key."""
        self.pending.keys.pop(key, None)
        self._set_pending_deletes(self.pending_deletes - {key})

    def delete_later(self, key: str) -> None:
        """Have the next start delete a key."""
        self.revert(key)
        if key in self.live.keys:
            self._set_pending_deletes(self.pending_deletes | {key})

    def apply_pending_key(self, key: str) -> None:
        """Make the pending change of one key live."""
        if key in self.pending_deletes:
            self.live.keys.pop(key, None)
        if key in self.pending.keys:
            self.live.keys[key] = self.pending.keys[key]
        self.revert(key)

    def apply_pending(self) -> None:
        """Make the pending changes live. Raw lines among them replace all the live ones."""
        gone = self.pending_deletes | {"delete"}
        merged = {**self.live.keys, **self.pending.keys}
        self.live.keys = {key: value for key, value in merged.items() if key not in gone}
        self.live.raw = self.pending.raw or self.live.raw
        self.pending = Section()

    def save_pending_as_live(self) -> None:
        """Apply and save the pending changes, as Proxmox does at a stop and at a start."""
        if self.pending.lines():
            self.apply_pending()
            self.save()

    def save(self) -> None:
        """Write the file anew, whole or not at all."""
        lines = [f"#{line}" for line in self.description] + self.live.lines()
        for title, section in {PENDING: self.pending, **self._snapshots}.items():
            if section.lines():
                lines += ["", title, *section.lines()]
        draft = f"{self._path}.tmp.{os.getpid()}"
        with open(draft, "w") as file:
            file.write("\n".join([*lines, ""]))
        os.rename(draft, self._path)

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
