"""What the stand-ins share with the test that drives them, through /lab/state."""

from __future__ import annotations

import marshal
import os

TYPE_CHECKING = False  # importing typing would double the start of nvidia-smi
if TYPE_CHECKING:
    from typing import Any

FOLDER = "/lab/state"


def side() -> str:
    """Where this process runs: "node" or a VMID."""
    with open("/etc/lab-side") as file:
        return file.read()


def faults(name: str) -> dict[str, Any]:
    """The faults that are switched on for one side."""
    try:
        with open(f"{FOLDER}/faults/{name}", "rb") as file:
            return dict(marshal.load(file))
    except FileNotFoundError:
        return {}


def proxmox_version() -> int:
    """The release of Proxmox VE that `pct` behaves as."""
    with open(f"{FOLDER}/proxmox") as file:
        return int(file.read())


def log_call(name: str, line: str) -> None:
    """Add a line to a stand-in's list of calls."""
    umask = os.umask(0)  # every user of every container appends here
    with open(f"{FOLDER}/calls/{name}", "ab") as file:
        file.write(os.fsencode(line) + b"\n")
    os.umask(umask)


def count_calls(name: str) -> int:
    """How often a stand-in was started since the last restore."""
    with open(f"{FOLDER}/calls/{name}", "rb") as file:
        return len(file.readlines())


def hang() -> None:
    """Block in state D, deaf to every signal, until the node lets go."""
    os.close(os.open("/lab/hang", os.O_RDONLY))
