"""pct_deploy: stage, build, check and switch code, and foresee what would block a restart."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping, Sequence

from .._jobs.cuda import require_cuda
from .._jobs.launch import Context, context_of
from .._shipping.foresight import foresee_restart
from .._shipping.staging import Staging
from .._shipping.upload import Uploads
from .._stopping.survey import Survey
from .._target.container import Container
from .._target.node import Node
from .early_stop import stop_if_allowed
from .job import job


def deploy(node: Node, reached: Sequence[Container], uploads: Uploads) -> None:
    """Deploys, and goes on to the reset or the start if the run asks for that."""
    began = time.monotonic()
    try:
        _deploy(node, reached, uploads)
    finally:
        node.each(uploads.clear, [] if node.check_mode else reached)
    if node.failed or node.check_mode or "missing" in node.facts:
        return
    if node.options["state"] == "staged":
        stop_if_allowed(node, time.monotonic() - began)
    elif node.options["state"] == "started":
        _start(node)


def _deploy(node: Node, reached: Sequence[Container], uploads: Uploads) -> None:
    """Does each part in all containers before the next, so that a failure in one switches none."""

    def choose(container: Container) -> Staging:
        container.lock.check_token(container.settings.token)
        return Staging(container, uploads, node.operator)

    stagings = node.each(choose, reached)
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
    for container in [] if node.failed or "missing" in node.facts else node.containers:
        if not container.settings.deployment:
            uploads.leave_hint(container)


def _start(node: Node) -> None:
    node.facts["start_included"] = True
    for container in node.containers:
        number = container.outcome.facts["deployment"]["number"]
        container.settings = dataclasses.replace(container.settings, deployment=str(number))
    job(node, node.containers)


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
        node.each(lambda container: stagings[container.vmid].switch())
