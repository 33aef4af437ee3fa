"""pct_hold: places, renews or lifts a hold."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._target.container import Container
from .._target.holds import HOLDS_FILE, Hold, read_holds, save_holds, write_journal
from .._target.locks import container_claims, lock_all
from .._target.node import Node


class _Change(NamedTuple):
    holds: list[Hold]  # after the change
    lifted: list[Hold]
    events: list[str]  # for the journal; empty if nothing changes


def hold(node: Node) -> None:
    """Changes the holds of all containers, or of none if one of them refuses."""
    node.connect()
    with lock_all([] if node.check_mode else node.healthy(), container_claims):
        node.each(_plan, node.healthy())
        for container in [] if node.failed else node.containers:  # in turn, since a container's jobs share one file
            node.each(lambda each: _carry_out(each, _plan(each), node.check_mode), [container])


def _plan(container: Container) -> _Change:
    settings = container.settings.hold
    if settings.duration is None:
        raise GpuOpsError(
            "bad_input",
            "gpu_hold_for is not set",
            "Set it to a duration such as 72h, or to 0 to lift a hold. status.yml shows the holds.",
        )
    try:
        holds, events = read_holds(container), []
    except GpuOpsError as error:
        if error.failure.code != "bad_record" or not settings.override:
            raise
        holds, events = [], [f"discarded {HOLDS_FILE}, which could not be read"]
        container.outcome.note(f"gpu_hold_override discards what was recorded: {error.failure.seen}.")
    gpus = _chosen_gpus(container)
    change = _place(container, holds, gpus, settings.duration) if settings.duration else _lift(container, holds, gpus)
    return change._replace(events=events + change.events)


def _chosen_job(container: Container) -> str | None:
    return container.settings.job.name if container.settings.named else None


def _chosen_gpus(container: Container) -> dict[str, int]:
    """Looks up the UUIDs of gpu_devices, since an index may mean another GPU after a reboot."""
    if not container.settings.devices or _chosen_job(container):
        return {}
    reading = container.reader.read()
    if not reading.only_gpus:
        fault = reading.faults[0]
        advice = "Correct gpu_devices or fix the GPUs, or leave gpu_devices out to mean the whole container."
        raise GpuOpsError(fault.code, fault.seen, advice)
    return {gpu.uuid: gpu.index for gpu in reading.gpus}


def _place(container: Container, holds: list[Hold], gpus: dict[str, int], seconds: float) -> _Change:
    """Adds a hold beside the others, or renews the operator's own hold on the same job or GPUs."""
    now, job = time.time(), _chosen_job(container)
    alike = (held for held in holds if (held.by, set(held.gpus), held.job) == (container.operator, set(gpus), job))
    own = next(alike, None)
    reason = container.settings.hold.reason or (own.reason if own else None)
    if not reason:
        raise GpuOpsError(
            "bad_input", "gpu_hold_reason is not set", "Tell your colleagues why, as in -e gpu_hold_reason=deadline."
        )
    placed = own or Hold(container.operator, reason, int(now), 0, gpus, [], job)
    placed = placed._replace(reason=reason, until=math.ceil(now + seconds))
    others = [held for held in holds if held is not own]
    return _Change([*others, placed], [], [f"{'renewed' if own else 'placed'}: {placed}"])


def _lift(container: Container, holds: list[Hold], gpus: dict[str, int]) -> _Change:
    """Lifts the operator's own holds on the named job or on these GPUs, and with gpu_hold_override everyone's."""
    job = _chosen_job(container)
    touched = [held for held in holds if (held.job == job if job else held.covers(gpus) and not (gpus and held.job))]
    lifted = [held for held in touched if held.by == container.operator or container.settings.hold.override]
    if touched and not lifted:
        advice = f"You are {container.operator}. Ask the owner to lift it, or add -e gpu_hold_override=true."
        raise GpuOpsError("held", str(touched[0]), advice)
    for held in lifted:
        if gpus and not (held.gpus and set(held.gpus) <= set(gpus)):
            advice = "A hold is lifted whole: leave gpu_devices out, or name all of its GPUs."
            raise GpuOpsError("bad_input", f"gpu_devices names only a part of this hold: {held}", advice)
    events = [f"{'lifted' if held.by == container.operator else 'lifted by override'}: {held}" for held in lifted]
    return _Change([held for held in holds if held not in lifted], lifted, events)


def _carry_out(container: Container, change: _Change, check_mode: bool) -> None:
    if change.events and not check_mode:
        save_holds(container, change.holds)
        for event in change.events:
            write_journal(container, event)
    container.outcome.changed, job = bool(change.events), _chosen_job(container)
    container.outcome.facts["holds"] = [held.as_result() for held in change.holds if not job or held.job in (None, job)]
    container.outcome.facts["lifted"] = [held.as_result() for held in change.lifted]
    if not change.events:
        container.outcome.note("There was no hold to lift.")
