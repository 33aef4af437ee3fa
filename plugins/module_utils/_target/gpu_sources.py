"""The ways besides device lines by which a config brings NVIDIA's files: the user's own hooks, and library mounts."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from .._core.text import decode
from .._linux.files import read_file
from .ctconfig import MOUNT_KEY, Entry, is_nvidia_hook

PATH_IN_TEXT = re.compile(r"/[\w./-]+")
_MOST_BYTES = 64 * 1024
_DRIVER_FILE = re.compile(r"/(nvidia-smi|(libcuda|libcudadebugger|libnvcuvid|libnvidia-[\w-]+)\.so[0-9.]*)$")


def mounts_driver_file(entry: Entry) -> bool:
    """Whether the line mounts one library of the driver, or nvidia-smi. Such a line does not follow an upgrade."""
    key, value = entry
    return key == MOUNT_KEY and bool(_DRIVER_FILE.search(value.partition(" ")[0]))


def own_hooks(entries: Sequence[Entry]) -> list[Entry]:
    """Lists the user's hooks that run while LXC builds the container's /dev."""
    return [line for line in entries if line[0] in ("lxc.hook.autodev", "lxc.hook.mount") and not is_nvidia_hook(line)]


def device_hooks(entries: Sequence[Entry]) -> list[Entry]:
    """Lists the user's hooks that make NVIDIA's device files, judging by their text."""
    texts = {hook: "\n".join(with_scripts([hook[1]])) for hook in own_hooks(entries)}
    return [hook for hook, text in texts.items() if "nvidia" in text and re.search(r"\b(mknod|mount|cp)\b", text)]


def with_scripts(lines: Iterable[str]) -> list[str]:
    """Adds the lines of the scripts that these command lines name."""
    lines = list(lines)
    paths = {path for line in lines for path in PATH_IN_TEXT.findall(line) if not path.startswith(("/proc/", "/sys/"))}
    scripts = (path for path in paths if os.path.isfile(path) and read_file(path, 2) == b"#!")
    return lines + [line for path in scripts for line in code_lines(path)]


def code_lines(path: str) -> list[str]:
    """Reads a file's lines, without comments."""
    lines = map(str.strip, decode(read_file(path, _MOST_BYTES)).split("\n"))
    return [line for line in lines if not line.startswith("#")]
