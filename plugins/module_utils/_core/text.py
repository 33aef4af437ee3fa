"""Small conversions of text: from bytes and back without loss, and from a list."""

from __future__ import annotations

from collections.abc import Sequence


def decode(data: bytes) -> str:
    """Decodes UTF-8. Other bytes survive a round trip through `encode`."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    """Undoes `decode`."""
    return text.encode("utf-8", "surrogateescape")


def some_of(names: Sequence[str], most: int = 3) -> str:
    """Lists the first few names for a message, and says how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def byte_size(count: int) -> str:
    """Writes a number of bytes in its largest unit, such as 1.5 GiB."""
    for unit, power in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count >> power:
            return f"{count / 2**power:.1f} {unit}"
    return f"{count} B"
