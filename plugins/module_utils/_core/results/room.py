"""What pct_gpu_info says about the room that jobs take."""

from __future__ import annotations

from typing import TypedDict


class RoomResult(TypedDict):
    """Bytes on disk. None means that measuring took too long."""

    job: str
    releases: int | None
    logs: int | None
    shared: int | None


class RoomFacts(TypedDict, total=False):
    """What the module adds to a container's result."""

    room: list[RoomResult]
