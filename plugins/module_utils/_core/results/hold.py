"""What the module behind hold.yml returns."""

from __future__ import annotations

from typing import TypedDict


class HoldFacts(TypedDict, total=False):
    """What it adds to a container's result."""
