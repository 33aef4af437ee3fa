"""What the module behind watch.yml returns."""

from __future__ import annotations

from typing import TypedDict


class WatchFacts(TypedDict, total=False):
    """What it adds to a container's result."""
