"""pct_deploy: stage, check and switch code, and foresee what would block a restart."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from .._core.failure import Failure, GpuOpsError, failure
from .._jobs.checks import require_systemd
from .._jobs.launch import context_of
from .._jobs.status import unit_processes
from .._linux.network import live_address
from .._linux.units import job_unit
from .._shipping.staging import Staging
from .._shipping.upload import Missing
from .._stopping.survey import Survey, foreseen, obstacles, survey
from .._target.container import Container
from .._target.node import Node
from .job import job


def deploy(node: Node, reached: Sequence[Container]) -> None:
    def choose(container: Container) -> Staging:
        container.lock.check_token(container.settings.token)
        staging = Staging(container, node.options, node.operator)
        staging.describe()
        return staging

    stagings = node.each(choose, reached)
    surveys = _foresee_restart(node, stagings) if node.options["restart"] != "never" and not node.failed else {}
    if node.failed:
        return
    if node.check_mode:
        for container in node.containers:
            container.outcome.changed = container.outcome.facts["needs_switch"] or container.outcome.facts.get(
                "needs_restart", False
            )
        return
    try:
        _carry_out(node, stagings, surveys)
    finally:
        if node.failed:
            node.each(lambda container: stagings[container.vmid].discard())
        node.each(lambda container: stagings[container.vmid].clear_leftovers())
    if node.options["state"] == "started" and not node.failed and "missing" not in node.facts:
        _start(node)


def _start(node: Node) -> None:
    node.facts["start_included"] = True
    for container in node.containers:
        number = container.outcome.facts["deployment"]["number"]
        container.settings = dataclasses.replace(container.settings, deployment=str(number))
    job(node, node.containers)


def _carry_out(node: Node, stagings: Mapping[int, Staging], surveys: Mapping[int, Survey]) -> None:
    def stage(container: Container) -> list[str]:
        try:
            stagings[container.vmid].stage()
        except Missing as missing:
            return missing.names
        return []

    def check(container: Container) -> None:
        staging = stagings[container.vmid]
        gpus = []
        if container.settings.devices or staging.deployment.job.devices:
            container.adopt_devices(staging.deployment.job.devices)
            gpus = (surveys[container.vmid].reading if surveys else container.reader.read()).gpus
        staging.check(context_of(staging.deployment, staging.account, gpus, {}))

    missing = sorted({name for names in node.each(stage).values() for name in names})
    if missing and not node.failed:
        node.facts["missing"] = missing
        return
    if not node.failed and node.options["state"] in ("staged", "present"):
        node.each(check)
    if not node.failed and node.options["state"] != "staged":
        node.each(lambda container: stagings[container.vmid].switch())


def _foresee_restart(node: Node, stagings: Mapping[int, Staging]) -> dict[int, Survey]:
    surveys = node.each(lambda container: _inspect(container, stagings[container.vmid]))
    if node.failed:
        return surveys
    restarting = {
        each.vmid
        for each in node.containers
        if node.options["restart"] == "always" or not each.outcome.facts["up_to_date"]
    }
    uuids = {vmid: {gpu.uuid for gpu in found.reading.gpus} for vmid, found in surveys.items()}
    for _container in node.containers:  # containers that share a GPU restart together, however long the chain
        restarting |= {vmid for vmid in uuids if any(uuids[vmid] & uuids[other] for other in restarting)}
    for container in node.containers:
        found = surveys[container.vmid]
        container.outcome.facts["needs_restart"] = container.vmid in restarting
        container.outcome.failures += obstacles(found, force=False)
        if container.vmid in restarting and not container.outcome.failures:
            container.outcome.failures += foreseen(found, [surveys[vmid].plan for vmid in restarting])
            container.outcome.failures += _outlives_reset(container, found)
    return surveys


def _outlives_reset(container: Container, found: Survey) -> list[Failure]:
    unit = job_unit(container.settings.job.name)
    own = (each for each in found.evidence.processes if each.vmid == container.vmid)
    if container.outcome.failures or unit in found.plan.units or not unit_processes(own, unit):
        return []
    seen = f"the reset would not stop {unit}: it is protected, or runs outside gpu_devices"
    return [failure("job_running", seen, "Stop it first: run reset.yml with the gpu_devices that it runs on.")]


def _inspect(container: Container, staging: Staging) -> Survey:
    deployment, settings = staging.deployment, container.settings
    if not deployment.job.command:
        raise GpuOpsError(
            "bad_input",
            f"no command is set or recorded for job {settings.job.name}",
            "Set gpu_job_command and run redeploy.yml.",
        )
    require_systemd(container)
    container.adopt_devices(staging.deployment.job.devices)
    found = survey(container)
    if found.reading.gpus and deployment.proof.gpus > len(found.reading.gpus) and not found.reading.faults:
        raise GpuOpsError(
            "bad_input",
            f"gpu_job_gpus is {deployment.proof.gpus}, but the job gets only {len(found.reading.gpus)} GPUs",
        )
    own = [each for each in found.evidence.processes if each.vmid == container.vmid]
    running = unit_processes(own, job_unit(settings.job.name))
    run = staging.store.run()
    same = (
        run is not None
        and run.fingerprint == deployment.fingerprint(settings.job.extra_args)
        and not staging.needs_content
    )
    proven = bool(run and run.verified) or any(each.listed_mib for each in running)
    container.outcome.facts.update(
        {
            "up_to_date": bool(running) and same and proven,
            "has_smoke": bool(deployment.proof.smoke),
            "devices": list(container.settings.devices),
            "rank_env": run.rank_env if run else {},
            "address": settings.job.address or container.config.address or (live_address(own[0].pid) if own else None),
        }
    )
    return found
