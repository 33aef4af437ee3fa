"""The faults that `nvidia-smi` and `pct` can be told to show. GPUs are named by their index on that side."""

from __future__ import annotations

from typing import Literal, TypedDict


class Faults(TypedDict, total=False):
    """The keywords of `Node.fault`."""

    # nvidia-smi, on the simulated GPU
    stdout: str  # print this in place of any answer
    stderr: str
    rc: int
    signal: int  # die of this signal, with nothing printed
    hang: bool  # stay in state D until release_stuck()
    delay: float  # answer this many seconds late
    flood: int  # print this many bytes of rows
    lost: list[int]  # a handle message in place of these GPUs' rows, and exit 0
    missing: list[int]  # no row and no message
    values: dict[int, dict[str, str]]  # GPU -> field -> text
    rejected: list[str]  # fields that this driver does not know
    extra_apps: list[tuple[int, int, int, str]]  # GPU, PID, MiB, name
    idle_mib: int | dict[int, int]  # held by nobody, on every GPU or on some
    linger: float  # memory stays this long after a query first finds its holders gone
    after: int  # the faults above spare this many more calls
    binary: Literal["missing", "local"]  # deleted, or only in /usr/local/bin; also on a real GPU
    # libcuda, on the simulated GPU
    cuda_delay: float  # cuInit takes this many seconds, with the GPUs mapped
    # pct
    pct_hang: bool  # stay in state D until release_stuck(), then carry on
    attach: Literal["pids", "memory"]  # exec fails as in a container that has run out of these
    push_truncate: int  # write only this many bytes, and exit 0
    push_seconds: float  # pause this long in mid-copy, holding the lock
