"""Says which containers have to restart, and fails now for whatever is known to go wrong after the stop."""

from __future__ import annotations

from collections.abc import Mapping

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._jobs.checks import require_systemd
from .._jobs.runs import unit_processes
from .._linux.process import Process
from .._linux.units import job_unit
from .._stopping.survey import Survey, foreseen, obstacles, survey
from .._target.container import Container
from .._target.node import Node
from .address import rank_address
from .staging import Staging


def foresee_restart(node: Node, stagings: Mapping[Container, Staging]) -> dict[Container, Survey]:
    """Plans the reset of every container, without carrying it out."""
    surveys = node.each(lambda container: _inspect(container, stagings[container]))
    if node.failed:
        return surveys
    restarting = _restarting(node, surveys)
    for container in node.containers:
        found, outcome = surveys[container], container.outcome
        outcome.facts["needs_restart"] = container in restarting
        if container not in restarting:  # nothing of it is stopped, so only a bad reading matters
            outcome.failures += found.reading.faults
            continue
        outcome.failures += obstacles(found, force=False)
        if not outcome.failures:
            outcome.failures += foreseen(found, [surveys[each].plan for each in restarting])
        if not outcome.failures:
            outcome.failures += _outlives_reset(container, found)
    return surveys


def _restarting(node: Node, surveys: Mapping[Container, Survey]) -> set[Container]:
    """The containers whose job is to be replaced, and those that share a GPU with one of them."""
    always = node.options["restart"] == "always"
    restarting = {one for one in node.containers if always or not one.outcome.facts["up_to_date"]}
    uuids = {one: {gpu.uuid for gpu in found.reading.gpus} for one, found in surveys.items()}
    need_free_gpus = {one for one in node.containers if one.settings.reset.scope != "job"}
    for _container in node.containers:  # as often as a chain of shared GPUs can be long
        with_freed_gpus = {one.vmid for one in restarting}  # their other jobs are declared, and so are spared
        to_free = {uuid for one in restarting & need_free_gpus for uuid in uuids[one]}
        restarting |= {one for one in uuids if uuids[one] & to_free and one.vmid not in with_freed_gpus}
    return restarting


def _own_processes(container: Container, found: Survey) -> list[Process]:
    return [process for process in found.evidence.processes if process.vmid == container.vmid]


def _outlives_reset(container: Container, found: Survey) -> list[Failure]:
    unit = job_unit(container.settings.job.name)
    if unit in found.plan.units or not unit_processes(_own_processes(container, found), unit):
        return []
    seen = f"the reset would not stop {unit}: it is protected, or runs outside gpu_devices"
    return [
        failure(
            "job_running",
            seen,
            "Stop it first with reset.yml -e gpu_reset_scope=job.",
            [next_step("reset", gpu_reset_scope="job")],
        )
    ]


def _inspect(container: Container, staging: Staging) -> Survey:
    """Reads the GPUs and the processes, and records what the later steps need to know."""
    deployment, job = staging.deployment, container.settings.job
    if not deployment.job.command:
        raise GpuOpsError(
            "bad_input",
            f"no command is set or recorded for job {job.name}",
            "Set gpu_job_command and run redeploy.yml.",
        )
    require_systemd(container)
    container.adopt_devices(deployment.job.devices)
    found = survey(container)
    if found.reading.gpus and deployment.proof.gpus > len(found.reading.gpus) and not found.reading.faults:
        raise GpuOpsError(
            "bad_input",
            f"gpu_job_gpus is {deployment.proof.gpus}, but the job gets only {len(found.reading.gpus)} GPUs",
        )
    running = unit_processes(_own_processes(container, found), job_unit(job.name))
    run, address = staging.store.run(), rank_address(container)
    works = bool(run and run.verified) or not deployment.proof.gpus or any(process.listed_mib for process in running)
    container.outcome.facts.update(
        {
            "up_to_date": staging.runs_already and bool(running) and works,
            "devices": list(container.settings.devices),
            "rank_env": run.rank_env if run else {},
            "address": address.host if address else None,
            "address_origin": address.origin if address else None,
        }
    )
    return found
