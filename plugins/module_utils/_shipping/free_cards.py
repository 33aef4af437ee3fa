"""Gives each job its cards: those that it had, or free ones under gpu_devices: auto. Finds who is in its way."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._core.settings import AUTO
from .._gpu.verdict import Evidence, all_holders, holders_of, judge_beside
from .._jobs.deployment import Deployment, Run
from .._jobs.runs import unit_processes
from .._jobs.store import JobStore
from .._linux.process import DEVICES_VARIABLE
from .._linux.units import job_unit, units_of_job, units_of_jobs
from .._target.cgroup import pids_of_our_units
from .._target.container import Container
from .._target.holds import read_holds
from .._target.observe import look


def asked_for(container: Container, deployment: Deployment) -> list[str]:
    """Returns gpu_devices as it is given, or else as it is recorded."""
    settings = container.settings
    return [AUTO] if settings.auto_devices else list(settings.devices or deployment.job.devices)


def keep_cards(container: Container, asked: Sequence[str], last: Run | None) -> None:
    """Narrows the step to a job's cards. The same gpu_devices as last time means the same cards as last time."""
    passed = container.reader.expected().minors
    present = {card.uuid for card in container.view.cards if card.minor in passed}
    is_same = last and last.cards and list(asked) == list(last.devices) and present.issuperset(last.cards)
    container.use_devices(last.cards if last and is_same else asked)


def _given_to_units(container: Container) -> dict[tuple[int, str], list[str]]:
    """Finds the cards of each job on the node, by VMID and unit. A job that is still loading holds no memory yet."""
    return {
        (process.vmid, process.unit.name): process.environment[DEVICES_VARIABLE].split(",")
        for process in container.view.procfs.scan(pids_of_our_units())
        if process.vmid and process.unit and DEVICES_VARIABLE in process.environment
    }


def _in_use(container: Container, evidence: Evidence) -> dict[str, str]:
    """Says for each card that this job cannot have, by UUID, who has it."""
    own = units_of_job(container.settings.job.name)
    holds = [hold for hold in read_holds(container) if not hold.job and not container.settings.hold.override]
    reasons = {}
    for gpu in evidence.reading.gpus:
        for found in judge_beside(evidence._replace(reading=evidence.reading._replace(gpus=[gpu])), own)[:1]:
            reasons[gpu.uuid] = found.seen
        for hold in holds:
            if hold.covers([gpu.uuid]):
                reasons[gpu.uuid] = str(hold)
    for (vmid, unit), cards in _given_to_units(container).items():
        if not (vmid == container.vmid and unit in (each.name for each in own)):
            name = re.sub(r"^gpuops-\w+?-|\.service$", "", unit)
            reasons.update(dict.fromkeys(cards, f"job {name} in container {vmid} has it"))
    return reasons


def give_free_cards(wanting: Mapping[Container, Deployment]) -> None:
    """Chooses cards for one job after the other. A job that runs keeps its own."""
    promised: dict[str, str] = {}
    seen: dict[int, Evidence] = {}
    for container, deployment in wanting.items():
        name, count = container.settings.job.name, max(1, deployment.proof.gpus)
        container.use_devices(())
        try:
            evidence = seen[container.vmid] = seen.get(container.vmid) or look(container)
            if evidence.reading.faults:
                raise GpuOpsError(*evidence.reading.faults[0])
            last, taken = JobStore(container, name).run(), {**_in_use(container, evidence), **promised}
        except GpuOpsError as error:
            container.outcome.failures.append(error.failure)
            continue
        running = unit_processes((each for each in evidence.processes if each.vmid == container.vmid), job_unit(name))
        had = last.cards if last else ()
        gpus = sorted(evidence.reading.gpus, key=lambda gpu: (not holders_of(gpu, running), gpu.uuid not in had))
        cards = [gpu.uuid for gpu in gpus if gpu.uuid not in taken or (running and gpu.uuid in had)][:count]
        if len(cards) < count:
            who = "; ".join(f"GPU {gpu.index}: {taken[gpu.uuid]}" for gpu in evidence.reading.gpus if gpu.uuid in taken)
            needs = f"job {name} needs {count} of the {len(gpus)} GPUs, and {len(cards)} are free"
            container.outcome.failures.append(failure("no_free_gpu", f"{needs}. {who}".rstrip(". ")))
            continue
        promised.update(dict.fromkeys(cards, f"it is for job {name} of this play"))
        container.use_devices(cards)


def others_in_the_way(container: Container, evidence: Evidence, replaced: Iterable[Container]) -> list[Failure]:
    """Finds the container's other holders of a job's GPUs, which a play for that job does not stop."""
    settings = container.settings
    if not settings.stops_only_its_job or settings.reset.scope == "job" or settings.reset.match:
        return []
    named = [each.settings.job.name for each in replaced if each.vmid == container.vmid]
    others = [
        found
        for found in judge_beside(evidence, units_of_jobs([*named, *settings.spared]))
        if found.code == "memory_held"
    ]
    advice = (
        f"This play stops only job {settings.job.name}. Give the job other gpu_devices, or stop everything on these "
        "GPUs: with reset.yml, or with gpu_reset_scope=gpu in this play."
    )
    indexes = (
        {"gpu_devices": ",".join(str(gpu.index) for gpu in evidence.reading.gpus)}
        if settings.devices or settings.spared
        else {}
    )
    spared = units_of_jobs(settings.spared)
    # A reset would also stop the declared jobs on these GPUs.
    reset = [] if any(each.unit in spared for each in all_holders(evidence)) else [next_step("reset", **indexes)]
    return [
        failure(found.code, found.seen, advice, [*reset, next_step("again", gpu_reset_scope="gpu")]) for found in others
    ]
