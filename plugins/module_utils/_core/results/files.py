"""What pct_fetch and pct_remove return."""

from __future__ import annotations

from typing import TypedDict


class FetchResult(TypedDict):
    """What was copied of a job's files, or in check mode would be."""

    job: str
    run: str | None  # its id, unless the job was never started
    running: bool
    folder: str  # on the controller: the job's link if it leads to these files, or else their own folder
    copy: str  # the folder with the files, the logs and the record. Empty in check mode
    files: int
    bytes: int
    unchanged: int  # files that the controller had already


class KeptResult(TypedDict):
    """A path of a removed job that is kept in the container."""

    path: str
    bytes: int
    why: str


class RemoveResult(TypedDict):
    """What was removed of a job, or in check mode would be."""

    job: str
    releases: int
    freed_bytes: int
    kept: list[KeptResult]


class FileFacts(TypedDict, total=False):
    """What these modules add to a container's result."""

    fetched: FetchResult
    removed: RemoveResult
