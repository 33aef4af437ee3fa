"""Shows what a removal has freed and kept. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.text import byte_size
from .blocks import Block, Table, counted


def blocks(container: Mapping[str, Any], planned: bool) -> Iterator[Block]:
    """Yields what there is to show of one container."""
    vmid = container["vmid"]
    if removed := container.get("removed"):
        parts = f"its unit, records, logs and {counted(removed['releases'], 'release', 'releases')}"
        freed = f"{'would free' if planned else 'freed'} {byte_size(removed['freed_bytes'])}"
        yield f"{'Would remove' if planned else 'Removed'} job {removed['job']} from {vmid}: {parts}. That {freed}."
        if removed["kept"]:
            rows = [[kept["path"], byte_size(kept["bytes"]), kept["why"]] for kept in removed["kept"]]
            yield Table("", ["KEPT", "SIZE", "WHY"], rows)
