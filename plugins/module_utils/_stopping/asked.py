"""Remembers on the node which processes were asked to save, for the run that follows one that was killed.

Many programs take a second signal as the order to exit at once.
"""

from __future__ import annotations

import glob
import os
import time
from collections.abc import Mapping
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.run_folder import run_path, write_run_file
from .._linux.files import read_file
from .._linux.process import Identity
from .._target.container import Container


def remember_asked(container: Container, sent: Mapping[Identity, str], grace_ends: float) -> None:
    """Writes down the signals that this stop has sent. They count until its grace ends, by the monotonic clock."""
    lines = [f"{pid} {start} {signal} {grace_ends}\n" for (pid, start), signal in sent.items() if signal != "KILL"]
    with suppress(GpuOpsError):  # the stop has begun, and must go on
        write_run_file(f"{container.vmid}.{os.getpid()}.asked", "".join(lines).encode())


def still_saving(container: Container) -> dict[Identity, str]:
    """Returns the signal of each living process whose grace has not ended. Files with no such process are removed."""
    found = {}
    for path in glob.glob(run_path(f"{container.vmid}.*.asked")):
        rows = [line.split() for line in read_file(path).decode().splitlines()]
        saving = {
            (int(pid), int(start)): signal
            for pid, start, signal, until in rows
            if (stat := container.view.procfs.stat(int(pid))) and stat.start == int(start)
            if time.monotonic() < float(until)
        }
        found.update(saving)
        if not saving:
            with suppress(FileNotFoundError):
                os.unlink(path)
    return found
