"""The device files that CUDA needs, and how to find out whether they open."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .._core.mask import shorten
from .._core.text import decode
from .._linux.files import read_file
from .._linux.script import ShellFunction

CONTROL = "/dev/nvidiactl"
UVM = "/dev/nvidia-uvm"  # nvidia-smi works without this one, and CUDA does not
_MAJOR = 195

# Opening a device takes no GPU memory, and does not make a holder. `<>` would create a file that is missing.
OPEN_DEVICES = ShellFunction("""
    open_devices() (
        for device; do
            if [ ! -e "$device" ]; then echo "$device missing"
            elif [ ! -c "$device" ]; then echo "$device file"
            elif ! said=$( (: <>"$device") 2>&1); then echo "$device closed ${said##*: }"
            fi
        done
    )
""")


class DeviceFault(NamedTuple):
    """A device file that a user cannot open."""

    path: str
    kind: str  # missing, file or closed
    error: str = ""  # for a closed one, as the C library words it

    def __str__(self) -> str:
        if self.kind == "missing":
            return f"{self.path} is missing"
        if self.kind == "file":
            return f"{self.path} is an empty file, not a device"
        return f"{self.path} cannot be opened ({self.error})"


def card_path(minor: int) -> str:
    """The device file of one GPU."""
    return f"/dev/nvidia{minor}"


def needed_devices(minors: Iterable[int]) -> list[str]:
    """The files that CUDA opens to use those GPUs."""
    return [CONTROL, UVM, *map(card_path, minors)]


def major_of(path: str) -> int | None:
    """The major number of a device that CUDA needs. Only that of UVM is given out anew at each boot."""
    if not path.startswith(UVM):
        return _MAJOR
    found = re.search(r"^ *([0-9]+) nvidia-uvm$", decode(read_file("/proc/devices")), re.MULTILINE)
    return int(found[1]) if found else None


def parse_device_faults(text: str) -> list[DeviceFault]:
    """Reads what `open_devices` printed."""
    rows = (line.split(" ", 2) for line in text.split("\n") if line.startswith("/dev/nvidia") and " " in line)
    return [DeviceFault(path, kind, shorten("".join(error), 80)) for path, kind, *error in rows]
