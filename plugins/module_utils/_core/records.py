"""Stored records: JSON objects that carry the number of their format. No I/O."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .failure import GpuOpsError
from .results.common import NextStep

FORMAT = 1  # every kind of record is still in its first format

T = TypeVar("T")


def dump_record(fields: Mapping[str, Any]) -> str:
    """Writes a record as one line of JSON."""
    return json.dumps({"format": FORMAT, **fields}) + "\n"


def load_record(
    path: str,
    text: str,
    build: Callable[[dict[str, Any]], T],
    code: str = "bad_record",
    if_damaged: str | None = None,
    steps: Sequence[NextStep] = (),
) -> T:
    """Parses a record, or fails with that code. Anyone may have edited the file, so `build` checks every value."""
    try:
        fields = json.loads(text)
        if fields.pop("format") != FORMAT:
            seen = f"{path} was written by a later version of this collection"
            raise GpuOpsError(code, seen, "Upgrade the collection.")
        return build(fields)
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise GpuOpsError(code, f"{path} is damaged ({type(error).__name__})", if_damaged, steps) from None
