"""Decides from a reading and its holders whether the GPUs are free. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from .._core.failure import Failure, failure
from .._core.settings import MOST_IDLE_MIB
from .._core.text import some_of
from .._linux.kinds import NEVER_PART_OF_A_JOB, Kind, is_python, kind_of
from .._linux.process import UNKNOWN_MINOR, Process, UnitName, describe
from .idle import idle_advice
from .reading import Reading
from .smi import Gpu

_MOST_NAMED = 4


class Evidence(NamedTuple):
    """A reading of a container's GPUs, and the processes that may hold them."""

    vmid: int
    reading: Reading
    processes: Sequence[Process]  # the container's, and the whole node's unless every GPU reads 0 MiB
    listed_uuids: Collection[str] = ()  # GPUs on which the driver lists a PID, dead or alive
    protected: Collection[int] = ()
    max_used_mib: int = 0
    shares_cards: bool = False  # processes outside the container may keep its GPUs


def holders_of(gpu: Gpu, processes: Iterable[Process]) -> list[Process]:
    """Picks the processes that hold memory on this GPU."""
    return [
        each for each in processes if each.minors and (gpu.minor is None or each.minors & {gpu.minor, UNKNOWN_MINOR})
    ]


def all_holders(evidence: Evidence) -> list[Process]:
    """Lists the processes that hold any GPU of the reading."""
    by_pid = {holder.pid: holder for gpu in evidence.reading.gpus for holder in holders_of(gpu, evidence.processes)}
    return list(by_pid.values())


def _code_for(holder: Process, gpu: Gpu, evidence: Evidence) -> str | None:
    # A desktop or a driver daemon is what the limit is for. A job is never excused.
    desktop = holder.vmid is None and not holder.listed_mib and gpu.used_mib is not None and not is_python(holder)
    if (gpu.used_mib or 0) <= evidence.max_used_mib and (desktop or kind_of(holder) is Kind.DRIVER):
        return None
    if holder.vmid != evidence.vmid:
        return "foreign_holder"
    return (
        "protected_holder"
        if holder.pid in evidence.protected or kind_of(holder) in NEVER_PART_OF_A_JOB
        else "memory_held"
    )


def _amount(gpus: Sequence[Gpu]) -> str:
    where = f"GPU {', '.join(str(gpu.index) for gpu in gpus)}"
    if any(gpu.used_mib is None for gpu in gpus):
        return f"memory in use on {where}"
    return f"{sum(gpu.used_mib or 0 for gpu in gpus)} MiB in use on {where}"


def _name(holders: Sequence[Process], vmid: int) -> str:
    def place(holder: Process) -> str:
        if holder.vmid == vmid:
            return ""
        return f" in container {holder.vmid}" if holder.vmid else " on the node"

    ranked = sorted(holders, key=lambda holder: (not holder.listed_mib, holder.pid))
    return some_of([describe(holder) + place(holder) for holder in ranked], _MOST_NAMED)


def judge(evidence: Evidence) -> list[Failure]:
    """Finds why the GPUs are not free. Empty only if every expected GPU was read and is free."""
    if evidence.shares_cards:
        return judge(_without(evidence._replace(shares_cards=False), lambda process: process.vmid != evidence.vmid))
    reading = evidence.reading
    if not reading.gpus:
        return reading.faults or [failure("empty_output", "the reading holds no GPU")]
    held: dict[str, tuple[list[Gpu], dict[int, Process]]] = {}
    unowned = []
    for gpu in reading.gpus:
        coded = [(_code_for(holder, gpu, evidence), holder) for holder in holders_of(gpu, evidence.processes)]
        for code, holder in coded:
            if code:
                gpus, holders = held.setdefault(code, ([], {}))
                gpus += [] if gpu in gpus else [gpu]
                holders[holder.pid] = holder
        listed = gpu.uuid in evidence.listed_uuids
        in_use = listed if gpu.used_mib is None else gpu.used_mib > (0 if listed else evidence.max_used_mib)
        if in_use and not any(code for code, _holder in coded):
            unowned.append(gpu)
    failures = list(reading.faults)
    for code, (gpus, holders) in held.items():
        seen = f"{_amount(gpus)}, held by {_name(list(holders.values()), evidence.vmid)}"
        failures.append(failure(code, seen))
    if unowned:
        seen = f"{_amount(unowned)}, and no process holds it"
        failures.append(failure("memory_unowned", seen, idle_advice(unowned, evidence.listed_uuids)))
    return failures


def judge_job(evidence: Evidence, units: Collection[UnitName]) -> list[Failure]:
    """Finds why the job in these units cannot be said to hold nothing. Other jobs may keep using the GPUs.

    Memory that nobody holds may be the job's, still being released, so it counts unless the card only idles.
    """
    own = [process for process in evidence.processes if process.vmid == evidence.vmid and process.unit in units]
    others = [process for process in evidence.processes if process not in own]
    gpus = [
        gpu._replace(used_mib=0) if holders_of(gpu, others) and not holders_of(gpu, own) else gpu
        for gpu in evidence.reading.gpus
    ]
    return judge(
        evidence._replace(
            reading=evidence.reading._replace(gpus=gpus),
            processes=own,
            max_used_mib=max(evidence.max_used_mib, MOST_IDLE_MIB),
        )
    )


def judge_beside(evidence: Evidence, units: Collection[UnitName]) -> list[Failure]:
    """Finds why the GPUs are not free, apart from what the jobs in these units hold."""
    return judge(_without(evidence, lambda process: process.vmid == evidence.vmid and process.unit in units))


def _without(evidence: Evidence, may_stay: Callable[[Process], bool]) -> Evidence:
    """Takes out the processes that may stay, and the memory of each GPU on which they are the only jobs."""
    accepted = list(filter(may_stay, evidence.processes))
    rest = [process for process in evidence.processes if not may_stay(process)]
    theirs = [
        gpu for gpu in evidence.reading.gpus if _has_job(gpu, accepted, evidence) and not _has_job(gpu, rest, evidence)
    ]
    gpus = [gpu._replace(used_mib=0) if gpu in theirs else gpu for gpu in evidence.reading.gpus]
    return evidence._replace(reading=evidence.reading._replace(gpus=gpus), processes=rest)


def _has_job(gpu: Gpu, processes: Iterable[Process], evidence: Evidence) -> bool:
    return any(_code_for(holder, gpu._replace(used_mib=0), evidence) for holder in holders_of(gpu, processes))


def name_holders(evidence: Evidence) -> str:
    """Names the processes that hold the GPUs of a reading. The text is empty if there are none."""
    return _name(all_holders(evidence), evidence.vmid)
