"""Checks that a reading is complete, and finds the GPUs that it is about. No I/O."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._core.failure import Failure, failure
from .._linux.process import UNKNOWN_MINOR, Process
from .smi import App, Card, Gpu, Rows, is_named


class Expected(NamedTuple):
    """Which GPUs a reading must show, and which of them are to be judged."""

    cards: Sequence[Card] = ()  # all of the node's
    minors: Sequence[int] = ()  # passed through by the container's config
    count: int | None = None  # type: ignore[assignment]
    devices: Sequence[str] = ()
    holders_only: bool = False
    unplaced: Sequence[str] = ()  # passed through by a name that fits none of `cards`


class Reading(NamedTuple):
    """What a container's nvidia-smi showed, compared with what was expected."""

    gpus: list[Gpu]  # those to be judged
    faults: list[Failure]  # why the reading cannot prove them free
    only_gpus: dict[int, str] | None = None  # UUID by minor under gpu_devices; empty if that cannot be told


def _missing(gpus: Sequence[Gpu], expected: Expected) -> list[Failure]:
    wanted = expected.count or max(1, len(expected.minors) + len(expected.unplaced))
    seen = {gpu.minor for gpu in gpus}
    cards = {card.minor: card for card in expected.cards}
    lost = [minor for minor in expected.minors if minor not in seen] if cards else []
    if len(gpus) >= wanted and not ((lost or expected.unplaced) and expected.count is None):
        return []
    names = [
        f"/dev/nvidia{minor}" + (f" ({cards[minor].uuid or ''} at {cards[minor].bus})" if minor in cards else "")
        for minor in lost
    ]
    names += expected.unplaced
    which = f"; missing: {', '.join(names)}" if names else ""
    return [failure("gpu_missing", f"nvidia-smi shows {len(gpus)} of {wanted} GPUs{which}")]


def _unexpected(gpus: Sequence[Gpu], expected: Expected) -> list[Failure]:
    faults = []
    by_config = bool(expected.minors) and expected.count is None and not expected.devices
    for gpu in gpus:
        if expected.cards and gpu.minor is None:
            faults.append(failure("unreadable_output", f"{gpu} ({gpu.uuid} at {gpu.bus}) is not a GPU of this node"))
        elif by_config and (gpu.minor not in expected.minors if expected.cards else gpu.index >= len(expected.minors)):
            faults.append(failure("gpu_unexpected", f"the container sees {gpu} ({gpu.uuid}), which its config lacks"))
    return faults


def _choose(gpus: Sequence[Gpu], devices: Iterable[str]) -> tuple[list[Gpu], list[Failure]]:
    chosen, faults = [], []
    for device in devices:
        found = [gpu for gpu in gpus if is_named(device, gpu.uuid, gpu.index)]
        if len(found) != 1:
            seen = (
                f"gpu_devices names {device}, which fits {len(found)} of the {len(gpus)} GPUs that the container sees"
            )
            faults.append(failure("unknown_device", seen))
        elif found[0].minor is None:
            faults.append(failure("unknown_device", f"the node's /proc/driver/nvidia does not list GPU {device}"))
        else:
            chosen.append(found[0])
    return [gpu for gpu in gpus if gpu in chosen], faults


def _by_uuid_alone(expected: Expected) -> dict[int, str]:
    """Finds the cards of gpu_devices without a complete reading. Only UUIDs work: indexes shift when a GPU is lost."""
    placed = {}
    for device in expected.devices:
        found = [card for card in expected.cards if is_named(device, card.uuid)]
        if len(found) != 1:
            return {}
        placed[found[0].minor] = found[0].uuid or ""
    return placed


def _unfit(gpu: Gpu, holders_only: bool) -> list[Failure]:
    if gpu.trouble:
        return [failure("gpu_unhealthy", f"{gpu} ({gpu.uuid}): {gpu.trouble}")]
    if gpu.used_mib is None and not holders_only:
        return [failure("memory_unverifiable", f"{gpu} reports its used memory as {gpu.memory_text}")]
    return []


def _placed_by_reading(gpus: Sequence[Gpu], expected: Expected) -> Expected:
    """Moves the UUIDs that nvidia-smi knows from `unplaced` to `minors`: the driver's files do not always give one."""
    minors, unplaced = list(expected.minors), []
    for name in expected.unplaced:
        found = [gpu.minor for gpu in gpus if gpu.minor is not None and is_named(name, gpu.uuid)]
        minors += found
        if not found:
            unplaced.append(name)
    return expected._replace(minors=minors, unplaced=unplaced)


def assess(rows: Rows, expected: Expected) -> Reading:
    """Ties nvidia-smi's rows to the node's cards, picks those to judge, and lists what is missing or unfit."""
    minors = {(card.bus, card.uuid): card.minor for card in expected.cards}
    gpus = [gpu._replace(minor=minors.get((gpu.bus, gpu.uuid), minors.get((gpu.bus, None)))) for gpu in rows.gpus]
    expected = _placed_by_reading(gpus, expected)
    faults = rows.faults + (_missing(gpus, expected) + _unexpected(gpus, expected) if gpus else [])
    only_gpus = None
    if expected.devices and faults:
        only_gpus = _by_uuid_alone(expected)
        gpus = [gpu for gpu in gpus if gpu.minor in only_gpus]
    elif expected.devices:
        gpus, faults = _choose(gpus, expected.devices)
        only_gpus = {} if faults else {gpu.minor: gpu.uuid for gpu in gpus if gpu.minor is not None}
    return Reading(gpus, faults + [fault for gpu in gpus for fault in _unfit(gpu, expected.holders_only)], only_gpus)


def with_listing(
    processes: Iterable[Process], apps: Iterable[App], gpus: Iterable[Gpu], by_ct_pid: bool
) -> list[Process]:
    """Adds the GPUs that the driver lists for each PID. A PID may be reused, so /proc must also show a GPU in use."""
    minors = {gpu.uuid: UNKNOWN_MINOR if gpu.minor is None else gpu.minor for gpu in gpus}
    listed: dict[int, dict[int, int | None]] = {}
    for app in apps:
        if app.uuid in minors:
            listed.setdefault(app.pid, {})[minors[app.uuid]] = app.used_mib
    result = []
    for process in processes:
        mib = listed.get(process.ct_pid if by_ct_pid else process.pid)
        # Old drivers give a container the node's PIDs, so there only a mapping counts.
        unseen_holder = not by_ct_pid and process.may_hold_unseen
        if mib and (process.minors or unseen_holder):
            process = process._replace(minors=process.minors | set(mib), listed_mib=mib)
        result.append(process)
    return result
