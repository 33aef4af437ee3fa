"""Says which containers have to restart, and fails now for whatever is known to go wrong after the stop."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from .._core.failure import Failure, GpuOpsError, failure, next_step
from .._core.settings import AUTO, Settings
from .._jobs.checks import require_systemd
from .._jobs.deployment import Deployment
from .._jobs.runs import unit_processes
from .._jobs.store import all_stores
from .._linux.process import Process
from .._linux.script import program
from .._linux.units import job_unit
from .._stopping.survey import Survey, foreseen, holds_in_the_way, obstacles, survey
from .._target.container import Container
from .._target.node import Node
from .address import rank_address
from .free_cards import asked_for, give_free_cards, keep_cards, others_in_the_way
from .going_on import require_choice
from .staging import Staging


def require_own_destinations(node: Node) -> None:
    """Refuses to ship a job into another job's folder: they would share the link `current` and their checkpoints."""

    def check(container: Container) -> None:
        name, dest = container.settings.job.name, container.settings.deploy.dest
        if not dest or not container.settings.deploy.src or container.settings.deployment:
            return
        siblings = (each.settings for each in node.containers if each.vmid == container.vmid)
        others = {each.job.name: each.deploy.dest for each in siblings if each.job.name != name and each.deploy.dest}
        for store in (each for each in all_stores(container) if each.name != name):
            with suppress(GpuOpsError):  # another job's damaged record is no reason to refuse this one
                if (current := store.history().current) and current.release:
                    others[store.name] = current.release.dest
        resolve = program("realpath", "-mz", dest, *others.values())
        own, *real = container.shell.read(resolve, "realpath").split("\0") if others else [dest]
        for other in (other for other, path in zip(others, real) if path == own):
            advice = "Give each job a gpu_deploy_dest of its own, or leave it unset."
            raise GpuOpsError("bad_input", f"gpu_deploy_dest is {dest}, and job {other} uses that folder", advice)

    node.each(check, node.healthy())


def foresee_restart(node: Node, stagings: Mapping[Container, Staging]) -> dict[Container, Survey]:
    """Plans the reset of every container, without carrying it out."""
    node.each(lambda container: _check_settings(container, stagings[container]))
    asked = {each: asked_for(each, stagings[each].deployment) for each in node.healthy()}
    node.each(lambda container: keep_cards(container, asked[container], stagings[container].store.run()), asked)
    always = node.options["restart"] == "always"
    wanting = (each for each in asked if asked[each] == [AUTO] and (always or not stagings[each].runs_already))
    give_free_cards({each: stagings[each].deployment for each in wanting})
    surveys = node.each(lambda container: _inspect(container, stagings[container]), node.healthy())
    if node.failed:
        return surveys
    restarting = _restarting(node, surveys)

    def foresee(container: Container) -> None:
        found, outcome, staging = surveys[container], container.outcome, stagings[container]
        outcome.facts["needs_restart"] = container in restarting
        if container not in restarting:  # nothing of it is stopped, so only a bad reading matters
            outcome.failures += found.reading.faults
            return
        outcome.failures += (
            obstacles(found, force=False)
            or holds_in_the_way(found)
            or others_in_the_way(container, found.evidence, restarting)
            or foreseen(found, [surveys[each].plan for each in restarting])
            or _outlives_reset(container, found)
        )
        if not outcome.failures:
            require_choice(container, staging.store, staging.deployment, node.options["purpose"])

    node.each(foresee)
    return surveys


def _check_settings(container: Container, staging: Staging) -> None:
    """Fails without a command or systemd, and says which given settings a recorded deployment would ignore."""
    settings, deployment = container.settings, staging.deployment
    if not deployment.job.command:
        seen = f"no command is set or recorded for job {settings.job.name}"
        raise GpuOpsError("bad_input", seen, "Set gpu_job_command and run redeploy.yml.")
    require_systemd(container)
    ignored = _differing(settings, deployment) if settings.deployment else []
    said = f"deployment {deployment.number} starts as it is recorded, which ignores the new"
    if typed := [name for name in ignored if name.partition(" ")[0] in settings.typed]:
        raise GpuOpsError("bad_input", f"{said} {', '.join(typed)}", "Use redeploy.yml, or leave that out of -e.")
    if ignored:
        container.outcome.note(f"D{said[1:]} {', '.join(ignored)}. Use redeploy.yml.", next_step("redeploy"))


def _differing(settings: Settings, deployment: Deployment) -> list[str]:
    """Names the job's settings that are given, and that differ from the recorded ones."""
    given, recorded = settings.job._asdict(), {**deployment.job._asdict(), **deployment.proof._asdict()}
    # Resume arguments that are given fill in where none are recorded, and [] asks for a fresh start.
    given["resume_args"] = (given["resume_args"] or None) if deployment.job.resume_args else None
    names = [
        f"gpu_job_{name}"
        for name in recorded
        if name not in ("env", "public_env") and given.get(name) not in (None, recorded[name])
    ]
    environment = {**(settings.job.env or {}), **(settings.job.public_env or {})}
    for name in ("env", "public_env"):
        differing = [key for key in given[name] or () if deployment.job.environment.get(key) != environment[key]]
        names += [f"gpu_job_{name} ({', '.join(differing)})"] if differing else []
    return names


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
    seen = f"the reset would not stop {unit}, since it is protected"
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
            "up_to_date": staging.runs_already and (works or not running),
            "devices": list(container.settings.devices),
            "rank_env": run.rank_env if run else {},
            "address": address.host if address else None,
            "address_origin": address.origin if address else None,
        }
    )
    return found
