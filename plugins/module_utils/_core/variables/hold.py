"""The gpu_hold_* variables."""

from __future__ import annotations

from dataclasses import dataclass

from .. import values
from .declaration import DURATION, FLAG, Type, declare

_LONGEST_REASON = 500


def _reason(value: object) -> str:
    if len(values.text(value)) > _LONGEST_REASON:
        raise ValueError(f"expected at most {_LONGEST_REASON} characters")
    return " ".join(values.text(value).split())


@dataclass(frozen=True, repr=False, eq=False)
class HoldSettings:
    """A hold to place, lift or override."""

    duration: float | None = declare(
        "gpu_hold_for",
        DURATION,
        "For how long from now to hold the container, or its `gpu_devices`. `0` lifts the hold.",
        option="hold_for",
        added="1.1.0",
    )
    reason: str | None = declare(
        "gpu_hold_reason",
        Type(_reason, "str"),
        "What to tell whoever runs into the hold. A new hold needs one, and a renewed hold keeps its own.",
        option="hold_reason",
        added="1.1.0",
    )
    override: bool = declare(
        "gpu_hold_override",
        FLAG,
        "Stop the job even if it is under a hold, or lift someone else's hold. That is recorded.",
        default=False,
        option="hold_override",
        added="1.1.0",
    )
