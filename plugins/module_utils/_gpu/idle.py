"""Advice for a card that shows some memory in use although nothing runs on it. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .smi import Gpu

# Cards idle at up to 2 MiB, and at about 60 with MIG. The smallest CUDA context takes more than this.
_MOST_ADVISED_MIB = 100  # above this, a limit could hide a job


def idle_limit_line(unowned: Sequence[Gpu], listed_uuids: Collection[str]) -> str | None:
    """The inventory line that lets these GPUs pass. None if their memory looks left over from a job."""
    used = [gpu.used_mib or 0 for gpu in unowned]
    if any(gpu.uuid in listed_uuids for gpu in unowned) or not 0 < max(used, default=0) <= _MOST_ADVISED_MIB:
        return None
    return f"gpu_verify_max_used_mib: {max(used)}"


def idle_advice(unowned: Sequence[Gpu], listed_uuids: Collection[str]) -> str | None:
    """What to do about memory that no process holds. None leaves the failure its general advice."""
    line = idle_limit_line(unowned, listed_uuids)
    return line and f"Many cards idle at this. Add this line to the node's variables, then run again: {line}"
