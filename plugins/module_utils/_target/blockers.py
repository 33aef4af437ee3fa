"""What would keep Proxmox from starting a container. Proxmox itself names few of these causes."""

from __future__ import annotations

import os
import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from .._linux.child import TimedOut, run_on_node
from .._linux.spawn import PATH
from .ctconfig import MOUNT_KEY, Entry, devices, property_list


def hook_refusal(entries: Sequence[Entry]) -> str | None:
    """Says why LXC's NVIDIA hook would abort the start of a container with these lines."""
    if ("unprivileged", "1") not in entries:
        return "LXC's NVIDIA hook refuses a privileged container"
    if not shutil.which("nvidia-container-cli", path=PATH):
        return "LXC's NVIDIA hook needs nvidia-container-cli, which the node does not have"
    return None


def missing_sources(entries: Sequence[Entry], to_be_made: Collection[str], timeout: float) -> list[str]:
    """Describes each line whose device, folder or program the node lacks. Paths in `to_be_made` count as present."""
    return [
        f"{key} names {path}, which the node does not have"
        for key, path in _required_paths(entries, timeout)
        if path not in to_be_made and not os.path.exists(path)
    ]


def passed_twice(entries: Sequence[Entry]) -> list[str]:
    """Describes each devN whose device another line passes through too."""
    passed = devices(entries)
    counts = Counter(device.path for device in passed)
    twice = dict.fromkeys(device.path for device in passed if not device.raw and counts[device.path] > 1)
    return [f"{path} is passed through twice" for path in twice]


def _required_paths(entries: Sequence[Entry], timeout: float) -> Iterator[Entry]:
    for key, value in entries:
        words = value.split()
        if re.fullmatch(r"(dev|mp)[0-9]+", key):
            default_key = "path" if key.startswith("dev") else "volume"
            path = property_list(value, default_key).get(default_key, "")
        elif key == MOUNT_KEY and len(words) > 3:
            options = property_list(words[3])
            is_required = "optional" not in options and ("bind" in options or "rbind" in options)
            path = words[0].replace(r"\040", " ") if is_required else ""
        elif key == "lxc.include":
            path = value
        elif key in ("lxc.hook.pre-start", "lxc.hook.pre-mount", "lxc.hook.mount", "lxc.hook.autodev") and words:
            path = words[0].rstrip(";")
        else:
            path = _volume_path(value, timeout) if key == "hookscript" else ""
        if path.startswith("/"):
            yield key, path


def _volume_path(volume: str, timeout: float) -> str:
    with suppress(TimedOut):
        status, text = run_on_node(["pvesm", "path", volume], "node.pvesm", timeout)
        return "" if status else text.strip()
    return ""
