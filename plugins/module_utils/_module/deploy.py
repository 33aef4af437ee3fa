"""pct_deploy: stage, build, check and switch code, and foresee what would block a restart."""

from __future__ import annotations

from collections.abc import Mapping

from .._jobs.again import recording_starts
from .._jobs.cuda_check import require_cuda
from .._jobs.launch import Context, context_of
from .._shipping.preflight import foresee_restart, require_own_destinations
from .._shipping.staging import Staging
from .._shipping.trials import require_trials_work
from .._shipping.upload import Uploads
from .._stopping.survey import Survey
from .._target.container import Container
from .._target.locks import lock_all, staging_claims
from .._target.node import Node


@recording_starts
def deploy(node: Node) -> None:
    """Deploys to all containers or to none."""
    uploads = Uploads(node)
    node.connect()
    with lock_all([] if node.check_mode else node.healthy(), staging_claims):
        _deploy(node, uploads)


def _deploy(node: Node, uploads: Uploads) -> None:
    """Does each part in all containers before the next, so that a failure in one switches none."""
    stagings = node.each(lambda container: Staging(container, uploads), node.healthy())
    require_own_destinations(node)
    surveys = foresee_restart(node, stagings) if node.options["restart"] != "never" and not node.failed else {}
    if node.failed:
        return
    if node.check_mode:
        for container in node.containers:
            facts = container.outcome.facts
            container.outcome.changed = facts["needs_switch"] or facts.get("needs_restart", False)
        node.each(lambda container: _prove_cuda(container, stagings[container], surveys.get(container)))
        return
    try:
        _carry_out(node, stagings, surveys)
    finally:
        if node.failed:
            node.each(lambda container: stagings[container].discard())
        node.each(lambda container: stagings[container].clear_leftovers())


def _context(container: Container, staging: Staging, survey: Survey | None) -> Context:
    """Where and as whom the build and the check run."""
    container.adopt_devices(staging.deployment.job.devices)
    gpus = (survey.reading if survey else container.reader.read()).gpus if container.settings.devices else []
    return context_of(staging.deployment, staging.account, gpus, {})


def _prove_cuda(container: Container, staging: Staging, survey: Survey | None) -> None:
    """Fails if a job that is about to be started could not use its GPUs."""
    if container.outcome.facts.get("needs_restart"):
        require_cuda(container, _context(container, staging, survey), staging.deployment)


def _carry_out(node: Node, stagings: Mapping[Container, Staging], surveys: Mapping[Container, Survey]) -> None:
    state = node.options["state"]

    def build_and_check(container: Container) -> None:
        staging, survey = stagings[container], surveys.get(container)
        if staging.needs_build:
            staging.build(_context(container, staging, survey))
        if state in ("staged", "present"):
            staging.check(_context(container, staging, survey))
            require_trials_work(container, _context(container, staging, survey), staging.deployment)
            _prove_cuda(container, staging, survey)
        staging.record_as_ready()

    missing = node.each(lambda container: stagings[container].missing())
    if any(missing.values()) and not node.failed:
        node.facts["missing"] = sorted({name for names in missing.values() for name in names})
        return
    if not node.failed:
        node.each(lambda container: stagings[container].stage())
    if not node.failed:
        node.each(build_and_check)
    if not node.failed and state != "staged":
        node.each(lambda container: stagings[container].switch(node.options.get("lineup")))
