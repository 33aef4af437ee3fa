"""Bytes from the kernel or a container as text, and back, without loss."""

from __future__ import annotations


def decode(data: bytes) -> str:
    """Decodes UTF-8. Other bytes survive a round trip through `encode`."""
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    """Undoes `decode`."""
    return text.encode("utf-8", "surrogateescape")
