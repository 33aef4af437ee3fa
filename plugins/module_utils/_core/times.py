"""Times and durations as people read them."""

from __future__ import annotations

import time

_LATEST = 2**33  # a container wrote the number, and a larger one would overflow


def duration(seconds: int) -> str:
    """Writes a duration in its two largest units, such as 3h05m."""
    days, hours, minutes = seconds // 86400, seconds // 3600 % 24, seconds // 60 % 60
    if days:
        return f"{days}d{hours}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{seconds % 60:02}s"
    return f"{seconds}s"


def iso_time(epoch: float) -> str:
    """Writes a moment in UTC, such as 2026-03-01T04:05:06Z."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(epoch % _LATEST))
