"""pct_deploy: stage, build, check and switch code, and foresee what would block a restart."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from .._core.settings import require_source
from .._jobs.again import recording_starts
from .._jobs.cuda_check import require_cuda
from .._jobs.launch import Context, context_of
from .._shipping.preflight import foresee_restart
from .._shipping.staging import Staging
from .._shipping.upload import Uploads
from .._stopping.survey import Survey
from .._target.container import Container
from .._target.locks import lock_all, staging_claims
from .._target.node import Node
from .._target.token import check_token
from .job import start_jobs


@recording_starts
def deploy(node: Node) -> None:
    """Deploys to all containers or to none, and then starts their jobs if the state is `started`."""
    uploads = Uploads(node)
    for container in node.containers:
        if not container.settings.deployment:
            require_source(container.settings)
    node.connect()
    with lock_all([] if node.check_mode else node.healthy(), staging_claims):
        _deploy(node, uploads)
    if node.options["state"] == "started" and not (node.failed or node.check_mode or "missing" in node.facts):
        node.facts["start_included"] = True
        for container in node.containers:
            number = container.outcome.facts["deployment"]["number"]
            container.settings = dataclasses.replace(container.settings, deployment=str(number))
        start_jobs(node, "started")


def _deploy(node: Node, uploads: Uploads) -> None:
    """Does each part in all containers before the next, so that a failure in one switches none."""

    def choose(container: Container) -> Staging:
        check_token(container)
        return Staging(container, uploads)

    stagings = node.each(choose, node.healthy())
    surveys = foresee_restart(node, stagings) if node.options["restart"] != "never" and not node.failed else {}
    if node.failed:
        return
    if node.check_mode:
        for container in node.containers:
            facts = container.outcome.facts
            container.outcome.changed = facts["needs_switch"] or facts.get("needs_restart", False)
        node.each(lambda container: _prove_cuda(container, stagings[container.vmid], surveys.get(container.vmid)))
        return
    try:
        _carry_out(node, stagings, surveys)
    finally:
        if node.failed:
            node.each(lambda container: stagings[container.vmid].discard())
        node.each(lambda container: stagings[container.vmid].clear_leftovers())


def _context(container: Container, staging: Staging, survey: Survey | None) -> Context:
    """Where and as whom the build and the check run."""
    container.adopt_devices(staging.deployment.job.devices)
    gpus = (survey.reading if survey else container.reader.read()).gpus if container.settings.devices else []
    return context_of(staging.deployment, staging.account, gpus, {})


def _prove_cuda(container: Container, staging: Staging, survey: Survey | None) -> None:
    """Fails if a job that is about to be started could not use its GPUs."""
    if container.outcome.facts.get("needs_restart"):
        require_cuda(container, _context(container, staging, survey), staging.deployment)


def _carry_out(node: Node, stagings: Mapping[int, Staging], surveys: Mapping[int, Survey]) -> None:
    state = node.options["state"]

    def build_and_check(container: Container) -> None:
        staging, survey = stagings[container.vmid], surveys.get(container.vmid)
        if staging.needs_build:
            staging.build(_context(container, staging, survey))
        if state in ("staged", "present"):
            staging.check(_context(container, staging, survey))
            _prove_cuda(container, staging, survey)
            if node.options["restart"] == "never" and staging.deployment.proof.smoke and staging.needs_switch:
                container.outcome.note("The smoke test was recorded, and has not run. The next start runs it.")
        staging.record_as_ready()

    missing = node.each(lambda container: stagings[container.vmid].missing())
    if any(missing.values()) and not node.failed:
        node.facts["missing"] = sorted({name for names in missing.values() for name in names})
        return
    if not node.failed:
        node.each(lambda container: stagings[container.vmid].stage())
    if not node.failed:
        node.each(build_and_check)
    if not node.failed and state != "staged":
        node.each(lambda container: stagings[container.vmid].switch(node.options.get("lineup")))
