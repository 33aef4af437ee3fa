"""Checks a node's variables before the node is contacted."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import find_spec

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import MASK, mask, mask_name
from ...module_utils._core.settings import (
    OPTION_OF_VARIABLE,
    Settings,
    parse_only,
    parse_target,
    require_source,
    unknown_job,
)
from . import compat
from .jobs import JobChoice
from .state import Invocation, Setup
from .steps import HOOKS
from .variables import DECLARED, Variables, default_operator, unread_options
from .workflows import WORKFLOWS

_STARTING = ("redeploy", "restart", "rollback")
_MEANT_FOR = {
    "gpu_job_extra_args": _STARTING,
    "gpu_rollback_to": ("rollback",),
    "gpu_restart_deployment": ("restart",),
    "gpu_reset_force": ("reset",),
    "gpu_hold_override": ("attach", "hold", "reset", *_STARTING),
    "gpu_hold_for": ("hold",),
    "gpu_exec_command": ("exec",),
    "gpu_logs_run": ("logs",),
}
# Ansible imports an action before it forks the workers, so what is loaded here is loaded only once.
_CAN_QUERY = bool(find_spec("jmespath")) and compat.has_filter("community.general.json_query")


def read_setup(run: Invocation, variables: Variables) -> Setup:
    """Reads a node's variables. What is wrong with them is in the result, so that the node still gets a report."""
    setup = Setup(
        operator=default_operator(),
        report_dir=None,
        fleet=run["fleet"],
        only=[],
        containers=[],
        jobs={},
        declared_jobs=[],
        hooks={},
        rollback_auto=False,
        notes=[],
        failures=[],
    )
    try:
        _read_run_variables(setup, variables)
        if run["playbook"] == "watch":
            variables.webhook()
            variables.parsed("gpu_watch_state_file")
        if not _CAN_QUERY:  # or it would show only at the verdict, after the kill
            raise GpuOpsError("controller_incomplete", "the controller lacks community.general or jmespath")
        variables.check_limit()
        _refuse_cut_values()
        setup["notes"] += variables.check_names(run["playbook"])
        if run["by_playbook"]:  # in a play, they may be meant for another role
            setup["notes"] += _ignored(variables, run["playbook"])
        _read_containers(setup, variables, run)
    except GpuOpsError as error:
        setup["failures"] = [error.failure._replace(seen=mask(error.failure.seen)).as_result()]
    return setup


def _read_run_variables(setup: Setup, variables: Variables) -> None:
    """Reads the variables of the run, and first those that are needed to report a failure."""
    setup["operator"] = mask_name(str(variables.get("gpu_operator") or setup["operator"]))
    setup["report_dir"] = _report_folder(variables)
    for hook in reversed(HOOKS):
        if given := variables.parsed(f"gpu_hook_{hook}"):
            setup["hooks"][hook] = _hook_file(f"gpu_hook_{hook}", given, variables)
    setup["fleet"] = variables.fleet()
    setup["only"] = parse_only(variables.get("gpu_only"))
    setup["rollback_auto"] = variables.parsed("gpu_rollback_auto")
    variables.parsed("gpu_restart_deployment")


def _refuse_cut_values() -> None:
    """Refuses a value that Ansible has cut: of -e gpu_exec_command="rm -r old", it keeps only the first word."""
    for name in compat.variables_with_stray_words():
        if name in DECLARED:
            advice = f"""A value with spaces needs quotes of its own: -e "{name}='two words'"."""
            raise GpuOpsError("bad_input", f"-e gives {name} only its first word", advice)


def _ignored(variables: Variables, playbook: str) -> list[str]:
    """Makes notes for variables that -e sets and this playbook ignores. The inventory's settings get no note."""
    misplaced = {name: meant for name, meant in _MEANT_FOR.items() if playbook not in meant}
    notes = [
        f"{name} is ignored by {playbook}.yml. It is for {', '.join(f'{other}.yml' for other in meant)}."
        for name, meant in misplaced.items()
        if not variables.is_default(name)
    ]
    unread = unread_options(WORKFLOWS[playbook].reads)
    typed = [
        name
        for name, option in OPTION_OF_VARIABLE.items()
        if option in unread and name not in misplaced and name in compat.typed_names()
    ]
    return [*notes, f"{playbook}.yml ignores {', '.join(typed)}."] if typed else notes


def _read_containers(setup: Setup, variables: Variables, run: Invocation) -> None:
    playbook, workflow = run["playbook"], WORKFLOWS[run["playbook"]]
    entries = variables.entries(workflow.reads, JobChoice(workflow.unnamed, run["declared_jobs"]))
    targets = [parse_target(entry) for entry in entries]
    setup["containers"] = [target.container for target in targets]
    for container, settings in targets:
        setup["declared_jobs"] = sorted({*setup["declared_jobs"], *settings.declared.watch})
        by_default = workflow.unnamed == "only_job" or settings.job.name != Settings().job.name
        if settings.declared.named or (by_default and not settings.declared.watch):
            setup["jobs"][str(container)] = settings.job.name
        if settings.deployment and (workflow.ships or workflow.deployment in DECLARED):
            raise GpuOpsError("bad_input", f"gpu_rollback_to means nothing to {playbook}", "Use rollback.yml.")
        if workflow.ships:
            _require_source(settings)
        if playbook == "reset":
            _require_name_in_scope_job(settings)
        if MASK in str(settings.job.extra_args) and "gpu_job_extra_args" in compat.typed_names():
            seen = f"gpu_job_extra_args holds {MASK}, which stands for a secret in a printed command"
            raise GpuOpsError("bad_input", seen, "Put the real value in its place.")
    if playbook == "variables":
        _check_every_job(variables)


def _require_name_in_scope_job(settings: Settings) -> None:
    """Requires a job's name under scope job. With gpu_jobs there is no default name."""
    if settings.reset.scope == "job" and settings.declared.watch and not settings.declared.named:
        seen = f"gpu_reset_scope is job, and no job is named (jobs: {', '.join(settings.declared.watch)})"
        raise GpuOpsError("bad_input", seen, "Name one in gpu_job_name, or stop all with -e gpu_reset_scope=gpu.")


def _require_source(settings: Settings) -> None:
    """Fails if there is nothing to deploy. For a job that is not declared, that means a misspelt name."""
    try:
        require_source(settings)
    except GpuOpsError:
        if settings.declared.named and settings.job.name not in settings.declared.watch:
            raise GpuOpsError(*unknown_job(settings.job.name, settings.declared.watch)) from None
        raise


def _check_every_job(variables: Variables) -> None:
    for container in variables.containers(unread_options(WORKFLOWS["variables"].reads)):
        for name in container.jobs.names:
            parse_target(container.settings_of(name))


def remove_old_report(playbook: str, hosts: Iterable[Variables]) -> None:
    """Removes the report of an earlier run, which must not pass for this run's if this run is cut off."""
    folders = set()
    for host in hosts:
        with suppress(GpuOpsError):  # the node reports that when it joins
            folders.add(host.parsed("gpu_report_dir"))
    for folder in filter(None, folders):
        for ending in ("json", "md"):
            with suppress(OSError):
                os.unlink(os.path.join(os.path.expanduser(folder), f"{playbook}.{ending}"))


def _report_folder(variables: Variables) -> str | None:
    given = variables.parsed("gpu_report_dir")
    if not given:
        return None
    folder: str = os.path.abspath(os.path.expanduser(given))
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise GpuOpsError("bad_input", f"gpu_report_dir is {folder}, which is not a folder that can be written to")
    return folder


def _hook_file(name: str, given: str, variables: Variables) -> str:
    """Finds and loads a hook's file now. Ansible would do so only when it is due, which may be after the kill."""
    folders = [variables.raw["playbook_dir"], *map(os.path.dirname, compat.command_line().get("args", ())), "."]
    places = dict.fromkeys(os.path.abspath(os.path.join(folder, os.path.expanduser(given))) for folder in folders)
    for place in places:
        if os.path.isfile(place):
            if problem := compat.problem_in_tasks(place):
                raise GpuOpsError(
                    "bad_input", f"{name} is {given}, which Ansible cannot load: {problem}", "Correct that file."
                )
            return place
    advice = "Give the path of a file of tasks, from your playbook's folder or from where you run Ansible."
    raise GpuOpsError("bad_input", f"{name} is {given}, and there is no such file", advice)
