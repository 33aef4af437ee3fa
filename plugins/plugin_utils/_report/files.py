"""Shows the result of a fetch and of a removal. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.text import byte_size
from .blocks import Block, Table, counted


def blocks(container: Mapping[str, Any], planned: bool) -> Iterator[Block]:
    """Yields what there is to show of one container."""
    vmid = container["vmid"]
    if fetched := container.get("fetched"):
        what = f"{counted(fetched['files'], 'file', 'files')} ({byte_size(fetched['bytes'])}) of job {fetched['job']}"
        unchanged = f"; {fetched['unchanged']} unchanged" if fetched["unchanged"] else ""
        yield f"{'Would fetch' if planned else 'Fetched'} {what} from {vmid} to {fetched['folder']}{unchanged}"
    if removed := container.get("removed"):
        parts = f"its unit, records, logs and {counted(removed['releases'], 'release', 'releases')}"
        freed = f"{'would free' if planned else 'freed'} {byte_size(removed['freed_bytes'])}"
        yield f"{'Would remove' if planned else 'Removed'} job {removed['job']} from {vmid}: {parts}. That {freed}."
        if removed["kept"]:
            rows = [[kept["path"], byte_size(kept["bytes"]), kept["why"]] for kept in removed["kept"]]
            yield Table("", ["KEPT", "SIZE", "WHY"], rows)
