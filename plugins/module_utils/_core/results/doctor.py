"""What the module behind doctor.yml returns."""

from __future__ import annotations

from typing import TypedDict


class DoctorFacts(TypedDict, total=False):
    """What it adds to a container's result."""
