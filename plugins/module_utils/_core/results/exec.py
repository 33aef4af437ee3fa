"""What the module behind exec.yml returns."""

from __future__ import annotations

from typing import TypedDict


class ExecFacts(TypedDict, total=False):
    """What it adds to a container's result."""
