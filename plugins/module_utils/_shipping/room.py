"""Measures the room that a container's jobs take, within a few seconds."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from .._core.failure import GpuOpsError
from .._core.results.room import RoomResult
from .._jobs.store import JobStore
from .._linux.script import ShellFunction
from .._target.container import Container

_SECONDS_FOR_ONE = 2
_SECONDS_FOR_ALL = 5
# Links directly in a folder are followed, since a shared path may lead to a larger disk.
_MEASURE_FOLDERS = ShellFunction(r"""
    measure_folders() (
      seconds=$1
      shift
      for folder; do
        shift
        for path in "$folder"/* "$folder"/.[!.]*; do [ ! -e "$path" ] || set -- "$@" "$path"; done
      done
      timeout "$seconds" du -c -s -H -x -B1 -- /dev/null "$@" 2>/dev/null | tail -n 1
    )""")


def record_room(container: Container, names: Sequence[str]) -> None:
    """Adds the room of these jobs to the result. It has a shell of its own, since a dead mount hangs whoever looks."""
    rows = [RoomResult(job=name, releases=None, logs=None, shared=None) for name in names]
    container.outcome.facts["room"] = rows
    if not rows:
        return
    deadline = time.monotonic() + _SECONDS_FOR_ALL
    with suppress(GpuOpsError), closing(container.connection.open_shell("room")) as shell:

        def measure(folders: Sequence[str]) -> int | None:
            if time.monotonic() > deadline:
                return None
            said = shell.run(_MEASURE_FOLDERS(_SECONDS_FOR_ONE, *folders), "du", _SECONDS_FOR_ONE + 1).text
            total = re.fullmatch(r"([0-9]{1,20})\s+total\s*", said)
            return int(total[1]) if total else None

        for row in rows:
            with suppress(GpuOpsError):  # the job's state tells of a damaged record
                store = JobStore(container, row["job"])
                row["logs"] = measure([store.logs])
                dests = {each.release.dest for each in store.history().deployments if each.release}
                row["releases"] = measure([f"{dest}/releases" for dest in dests])
                row["shared"] = measure([f"{dest}/shared" for dest in dests])
