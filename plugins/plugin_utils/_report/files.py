"""Shows the result of a fetch. No I/O."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...module_utils._core.text import byte_size
from .blocks import Block, counted


def blocks(container: Mapping[str, Any], planned: bool) -> Iterator[Block]:
    """Yields what there is to show of one container."""
    vmid = container["vmid"]
    if fetched := container.get("fetched"):
        what = f"{counted(fetched['files'], 'file', 'files')} ({byte_size(fetched['bytes'])}) of job {fetched['job']}"
        unchanged = f"; {fetched['unchanged']} unchanged" if fetched["unchanged"] else ""
        yield f"{'Would fetch' if planned else 'Fetched'} {what} from {vmid} to {fetched['folder']}{unchanged}"
        if fetched["copy"]:
            yield f"This copy is kept in {fetched['copy']}"
