"""Writes the commands that change raw config lines which attach.yml does not manage, such as resource limits."""

from __future__ import annotations

import re

from .._target.ctconfig import ContainerConfig, Entry
from .._target.pve import config_lock_path, config_path, entries_of, included_files
from .problem import command


class ConfigEditor:
    """Raw lxc.* lines can only be changed in the file, which these commands do under Proxmox's lock.

    A new line goes to the top: at the end it would land in a snapshot, or among the pending changes, where it replaces
    all other raw lines.
    """

    def __init__(self, config: ContainerConfig) -> None:
        self._config = config
        self.pending_raw_lines = [(key, value) for key, value in config.pending if key.startswith("lxc.")]

    def add_line(self, key: str, value: str) -> str:
        """Adds a raw line."""
        return self._sed(f"1i {key}: {value}".replace("\\", "\\\\"))

    def remove_lines(self, key: str, text: str = "") -> list[str]:
        """Removes the raw lines of that key that hold the text, also from included files. Snapshots keep theirs."""

        def has_line(entries: list[Entry]) -> bool:
            return any(found == key and text in value for found, value in entries)

        included = [path for path in included_files(self._config.entries) if has_line(entries_of(path))]
        pattern = re.sub(r"[][\\.*^$#]", r"\\\g<0>", text)
        script = rf"0,/^\[/{{\#^{key} *[:=].*{pattern}#d}}"
        return [self._sed(script, *included)] if has_line(self._config.next_entries) else []

    def move_pending_raw_lines(self) -> list[str]:
        """Moves the raw lines that stand among the pending changes up to the others."""
        remove = self._sed(r"/^\[pve:pending\]/I,/^\[/{/^lxc\./d}")
        new = [line for line in self.pending_raw_lines if line not in self._config.entries]
        return [*(self.add_line(*line) for line in reversed(new)), remove]

    def _sed(self, script: str, *more_files: str) -> str:
        vmid = self._config.vmid
        return command("flock", config_lock_path(vmid), "sed", "-i", script, config_path(vmid), *more_files)
