"""pct_exec: runs one command as the job would."""

from __future__ import annotations

from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import mask_command
from .._core.values import Command
from .._jobs.deployment import Deployment
from .._jobs.launch import Context
from .._jobs.logs import fit_to_show, lines_of
from .._jobs.oneoff import job_context, run_as_job
from .._jobs.runs import unit_processes
from .._jobs.store import JobStore, all_stores
from .._linux.units import job_unit
from .._target.container import Container
from .._target.node import Node

_LINE_WIDTH = 2000


class _Prepared(NamedTuple):
    command: Command
    context: Context


def execute(node: Node) -> None:
    """Runs the command in all containers, or in none if one of them has no deployment to run it in."""
    reached = node.connect()
    prepared = node.each(_prepare, reached)
    if node.failed:
        return
    for container in node.containers:
        container.outcome.changed = True  # what a command changes cannot be known
    if not node.check_mode:
        node.each(lambda container: _run(container, prepared[container]))


def _deployment_to_use(container: Container) -> tuple[Deployment, dict[str, str]]:
    """Returns the running deployment with its rank's variables or, while the job does not run, the current one."""
    store = JobStore(container, container.settings.job.name)
    history, run = store.history(), store.run()
    running = history.numbered(history.last_started)
    if run and running and unit_processes(container.reader.scan(), job_unit(store.name)):
        container.adopt_devices(run.own_gpus)
        return running, run.rank_env
    if not history.current:
        others = ", ".join(other.name for other in all_stores(container)) or "none"
        raise GpuOpsError("no_job", f"job {store.name} has no deployment here (recorded jobs: {others})")
    container.outcome.note(f"Job {store.name} is not running, so its current deployment is used.")
    return history.current, {}


def _prepare(container: Container) -> _Prepared:
    command = container.settings.exec.command
    if not command:
        example = """-e '{"gpu_exec_command": "ls -l"}'"""
        raise GpuOpsError("bad_input", "gpu_exec_command is not set", f"Set it, for example with {example}.")
    deployment, rank_env = _deployment_to_use(container)
    context = job_context(container, deployment, rank_env)
    container.outcome.facts["exec"] = {
        "command": command if isinstance(command, str) else mask_command(command),
        "deployment": deployment.number,
        "user": context.account.name,
        "folder": context.workdir,
        "status": None,
        "output": None,
    }
    return _Prepared(command, context)


def _run(container: Container, prepared: _Prepared) -> None:
    result = container.outcome.facts.pop("exec")  # without an output it would read as "would run"
    finished = run_as_job(container, prepared.context, prepared.command, container.settings.exec.timeout)
    result["status"] = None if finished.timed_out else finished.status
    result["output"] = fit_to_show(lines_of(finished.output), _LINE_WIDTH)
    container.outcome.facts["exec"] = result
    if not finished.problem:
        return
    advice = None
    if finished.timed_out:
        advice = "It was ended. Raise gpu_exec_timeout if it needs longer."
    elif finished.left_running and not finished.status:
        advice = "That work was ended. Keep the command in the foreground, or start lasting work as a job."
    raise GpuOpsError("exec_failed", f"the command {finished.problem}", advice)
