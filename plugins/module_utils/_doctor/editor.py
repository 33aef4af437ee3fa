"""Writes the commands that change a container's config."""

from __future__ import annotations

import itertools
import re

from .._target.ctconfig import MOUNT_KEY, ContainerConfig, Device, Entry, devices, property_list
from .._target.pve import config_path, entries_of, included_files
from .problem import command

_OPEN_TO_ALL = "0666"  # as NVIDIA's driver makes its devices


class ConfigEditor:
    """Knows what a container will start with next time, and how to change that.

    Raw lxc.* lines can only be changed in the file. A new one goes to the top: at the end it would land in a snapshot,
    or among the pending changes, where it replaces all other raw lines.
    """

    def __init__(self, config: ContainerConfig) -> None:
        self._config = config
        self._path = config_path(config.vmid)
        self.pending_raw_lines = [(key, value) for key, value in config.pending if key.startswith("lxc.")]
        pending = {key: value for key, value in config.pending if not key.startswith("lxc.")}
        replaced = {*pending, *(key.lstrip("!") for key in property_list(pending.get("delete", "")))}
        kept = [(key, value) for key, value in config.entries if key not in replaced]
        # This supposes that the pending raw lines have been moved.
        self.next_entries: list[Entry] = [*kept, *pending.items(), *self.pending_raw_lines]
        self.uses_raw_lines = any(line.raw and line.path.startswith("/dev/nvidia") for line in devices(config.entries))
        taken = {key for key, _value in (*config.entries, *config.pending)}
        self._free_keys = (key for key in map("dev{}".format, itertools.count()) if key not in taken)

    def add_device(self, path: str) -> str:
        """Passes a device through, in the form that the config uses already."""
        if self.uses_raw_lines:
            return self.add_line(MOUNT_KEY, f"{path} {path[1:]} none bind,optional,create=file")
        return self._set(f"--{next(self._free_keys)}", f"{path},mode={_OPEN_TO_ALL}")

    def open_to_all(self, device: Device) -> str:
        """Lets every user of the container open a device."""
        if device.raw:
            return command("chmod", _OPEN_TO_ALL, device.path)
        return self._set(f"--{device.key}", f"{device.path},mode={_OPEN_TO_ALL}")

    def remove_device(self, device: Device) -> list[str]:
        """Takes a device's line away."""
        if device.raw:
            return self.remove_lines(MOUNT_KEY, f"{device.path} ")
        return [self._set("--delete", device.key)]

    def revert(self, key: str) -> str:
        """Takes back the pending change of a key."""
        return self._set("--revert", key)

    def add_line(self, key: str, value: str) -> str:
        """Adds a raw line."""
        return command("sed", "-i", f"1i {key}: {value}".replace("\\", "\\\\"), self._path)

    def remove_lines(self, key: str, text: str = "") -> list[str]:
        """Removes the raw lines of that key that hold the text, also from included files. Snapshots keep theirs."""

        def has_line(entries: list[Entry]) -> bool:
            return any(found == key and text in value for found, value in entries)

        included = [path for path in included_files(self._config.entries) if has_line(entries_of(path))]
        in_config = [self._path] if has_line(self.next_entries) else []
        pattern = re.sub(r"[][\\.*^$#]", r"\\\g<0>", text)
        script = rf"0,/^\[/{{\#^{key} *[:=].*{pattern}#d}}"
        return [command("sed", "-i", script, *in_config, *included)] if in_config else []

    def move_pending_raw_lines(self) -> list[str]:
        """Moves the raw lines that stand among the pending changes up to the others."""
        remove = command("sed", "-i", r"/^\[pve:pending\]/I,/^\[/{/^lxc\./d}", self._path)
        new = [line for line in self.pending_raw_lines if line not in self._config.entries]
        return [*(self.add_line(*line) for line in reversed(new)), remove]

    def _set(self, *options: str) -> str:
        return command("pct", "set", self._config.vmid, *options)
