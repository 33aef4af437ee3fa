"""Locks on the node, by which two runs wait for each other only where they share something.

A run takes all the locks that it needs at once, and in this order: the staging of a job, the job's records, the GPUs.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.flock import file_lock
from .._core.run_folder import run_path, writing_run_folder
from .._core.text import decode, encode
from .._gpu.smi import is_named
from .._linux.files import read_file
from .container import Container

_RETRY_SECONDS = 0.05


class Claim(NamedTuple):
    """One lock that a run needs."""

    name: str
    subject: str  # completes "... is at work on"
    shared: bool = False


def staging_claims(container: Container, dests: Iterable[str] = ()) -> list[Claim]:
    """Claims the right to unpack, build and prune for the job. No stop ever waits for this."""
    vmid, job = container.vmid, container.settings.job.name
    claims = [Claim(f"{vmid}.{job}.staging", f"the code of job {job} in container {vmid}")]
    for dest in filter(None, [container.settings.deploy.dest, *dests]):  # jobs may share a folder
        claims.append(Claim(f"{vmid}-{hashlib.sha256(encode(dest)).hexdigest()[:16]}", f"{dest} in container {vmid}"))
    return claims


def job_claims(container: Container) -> list[Claim]:
    """Claims the job's records, files and unit."""
    job = container.settings.job.name
    return [Claim(f"{container.vmid}.{job}.job", f"job {job} in container {container.vmid}")]


def container_claims(container: Container, shared: bool = False) -> list[Claim]:
    """Claims the whole container. A run that needs only a part of it shares this claim."""
    return [Claim(str(container.vmid), f"container {container.vmid}", shared)]


def gpu_claims(container: Container) -> list[Claim]:
    """Claims the GPUs that the settings mean. Under scope job they are shared, since no other holder is stopped.

    The GPUs are found from the config and the driver's files, because nvidia-smi may hang.
    """
    devices, shared = container.settings.devices, container.settings.reset.scope == "job"
    passed = container.reader.expected().minors
    cards = [card for card in container.view.cards if card.minor in passed]
    named = [card for index, card in enumerate(cards) if any(is_named(device, card.uuid, index) for device in devices)]
    only_some = bool(devices) and len(named) == len(devices)
    return container_claims(container, shared or only_some) + [
        Claim(f"nvidia{card.minor}", f"the GPU /dev/nvidia{card.minor}", shared)
        for card in (named if only_some else cards)
    ]


def lock(container: Container, claims: Sequence[Claim], seconds: float | None = None) -> ExitStack:
    """Takes the locks until the result is closed. Fails as busy after `seconds`, by default gpu_lock_timeout."""
    deadline = time.monotonic() + (container.settings.lock_timeout if seconds is None else seconds)
    while isinstance(taken := _try(claims, container.operator), Claim):
        if time.monotonic() >= deadline:
            raise _busy(taken)
        time.sleep(_RETRY_SECONDS)
    return taken


def lock_all(containers: Iterable[Container], claims_of: Callable[[Container], list[Claim]]) -> ExitStack:
    """Takes the locks of several containers, which may share a GPU. A container that waits too long fails as busy."""
    began, pending = time.monotonic(), {container: claims_of(container) for container in containers}
    while pending:
        claims = [claim for own in pending.values() for claim in own]
        taken = _try(claims, next(iter(pending)).operator)
        if not isinstance(taken, Claim):
            return taken
        for container, own in list(pending.items()):
            if taken in own and time.monotonic() >= began + container.settings.lock_timeout:
                container.outcome.failures.append(_busy(taken).failure)
                del pending[container]
        time.sleep(_RETRY_SECONDS)
    return ExitStack()


def _try(claims: Sequence[Claim], operator: str) -> ExitStack | Claim:
    """Takes all of the locks, and writes its holder into each. If one is taken, returns that one and holds none."""
    strictest = {claim.name: claim for claim in sorted(claims, key=lambda claim: not claim.shared)}
    holder = f"{operator} (PID {os.getpid()} on the node, since {time.strftime('%X')})"
    with writing_run_folder(), ExitStack() as taken:
        for claim in strictest.values():
            if not taken.enter_context(file_lock(_path(claim), 0, claim.shared)):
                return claim
        for claim in strictest.values():
            with open(_path(claim), "wb") as file:
                file.write(encode(holder))
        return taken.pop_all()


def _path(claim: Claim) -> str:
    return run_path(f"{claim.name}.lock")


def _busy(claim: Claim) -> GpuOpsError:
    return GpuOpsError("busy", f"{decode(read_file(_path(claim))) or 'another run'} is at work on {claim.subject}")
