"""What pct_job is asked to do for each job, given the steps before it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from ...module_utils._core.request import PHASES, Phase, Purpose, Request
from ...module_utils._core.results.node import ContainerResult
from ...module_utils._core.settings import Target
from .node import NodePlay


def restarting(node: NodePlay) -> list[ContainerResult]:
    """Lists the staged containers whose job is stopped and started. Ranks restart all together or not at all."""
    restart = node.said("ranks", "restart", True)
    return [container for container in node.containers_of("stage") if container.get("needs_restart") and restart]


def replacements(node: NodePlay, phases: Sequence[Phase]) -> list[Target]:
    """Asks for these phases of each staged job's replacement. Check mode only plans the stop."""
    setup, targets = node.setup, []
    for container in node.containers_of("stage"):
        restarts = container in restarting(node)
        is_due = (restarts and "stop" in phases) if setup["check_mode"] else (restarts or "prove" in phases)
        if is_due:
            request = Request(
                id=setup["id"],
                purpose=cast(Purpose, node.playbook),
                # A job that runs as it should is only proved, or launched if it has ended since the staging.
                phases=phases if restarts else PHASES[PHASES.index("switch") :],
                continues=restarts and "stop" not in phases,
                group=setup["id"],
                staged=container["staged"],
                lineup=node.said("ranks", "lineup"),
                rank_env=node.said("ranks", "ranks", {}).get(str(container["vmid"])),
                goes_back=setup["rollback_auto"] and not setup["together"],
            )
            targets.append(node.target_of(container)._replace(request=request))
    return targets


def resumes(node: NodePlay, phases: Sequence[Phase], batch: Sequence[NodePlay]) -> list[Target]:
    """Asks for these phases of the runs that are started again. A job that is no rank gets them all at once."""
    # Ranks would wait for ever for one that could not be stopped.
    held_back = {
        resume["request"]["group"]
        for other in batch
        for resume in other.said("resumes", "resumes", ())
        if not other.has_reached(resume, "verify")
    }
    targets = []
    for resume in [] if node.setup["check_mode"] else node.said("resumes", "resumes", ()):
        group, own_phases = resume["request"]["group"], phases
        if "stop" in phases:
            own_phases = phases if group else (*phases, "launch", "prove")
        elif group in held_back or not node.has_reached(resume, "verify" if "launch" in phases else "launch"):
            continue
        request = Request(node.setup["id"], phases=own_phases, continues="stop" not in phases, **resume["request"])
        target = node.target_of({**resume, "job_name": resume["job"]})
        targets.append(Target(target.container, target.settings.of_job(resume["job"]), request))
    return targets
