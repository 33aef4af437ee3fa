"""Shows the room that jobs take, and what a removal has freed and kept. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.text import byte_size
from .blocks import Block, Table, counted


def _size(count: int | None) -> str:
    return "not measured in time" if count is None else byte_size(count)


def blocks(container: Mapping[str, Any], planned: bool) -> Iterator[Block]:
    """Yields what there is to show of one container."""
    vmid = container["vmid"]
    if room := container.get("room"):
        sizes = [[job["job"], *(_size(job[part]) for part in ("releases", "logs", "shared"))] for job in room]
        yield Table(f"Disk space in {vmid}", ["JOB", "RELEASES", "LOGS", "SHARED"], sizes)
    if removed := container.get("removed"):
        parts = f"its unit, records, logs and {counted(removed['releases'], 'release', 'releases')}"
        freed = f"{'would free' if planned else 'freed'} {byte_size(removed['freed_bytes'])}"
        yield f"{'Would remove' if planned else 'Removed'} job {removed['job']} from {vmid}: {parts}. That {freed}."
        if removed["kept"]:
            rows = [[kept["path"], byte_size(kept["bytes"]), kept["why"]] for kept in removed["kept"]]
            yield Table("", ["KEPT", "SIZE", "WHY"], rows)
