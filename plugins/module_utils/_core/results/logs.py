"""What the module behind logs.yml returns."""

from __future__ import annotations

from typing import TypedDict


class LogsFacts(TypedDict, total=False):
    """What it adds to a container's result."""
