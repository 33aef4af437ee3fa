"""Resolves and checks a node's variables, once and before the node is contacted."""

from __future__ import annotations

import fnmatch
import json
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from importlib.util import find_spec

from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.plugins.loader import filter_loader
from ansible.utils.vars import load_extra_vars

from ...module_utils._core.failure import GpuOpsError, unknown_job
from ...module_utils._core.mask import mask_name
from ...module_utils._core.settings import Settings, Target, as_json
from .._settings import command_line
from .._settings.host import ENVIRONMENTS, Variables
from .._settings.jobs import ContainerJobs
from .._settings.options import options_of, parse_option, parse_settings, require_source, unread_options
from .._settings.parsers import is_glob
from .._settings.playbooks import PLAYBOOKS, STARTING
from .._settings.variables import DURATION, JOB_OPTIONS, OPTION_OF_VARIABLE, TIME_LIMIT, VARIABLES
from .node import HOOKS, Setup

_MEANT_FOR = {
    "gpu_job_extra_args": STARTING,
    "gpu_job_resume": (*STARTING, "watch"),
    "gpu_rollback_to": ("rollback",),
    "gpu_restart_deployment": ("restart",),
    "gpu_reset_force": ("reset",),
    "gpu_hold_override": ("attach", "hold", "reset", *STARTING),
    "gpu_hold_for": ("hold",),
    "gpu_exec_command": ("exec",),
    "gpu_logs_run": ("logs",),
}


def _can_query() -> bool:
    with suppress(AnsibleError, KeyError):  # which of them depends on the version of Ansible
        return bool(find_spec("jmespath") and filter_loader.get("community.general.json_query"))
    return False


# Ansible imports an action before it forks the workers, so the filter is loaded only once.
_CAN_QUERY = _can_query()


def fill_setup(setup: Setup, variables: Variables, jobs_in_play: Callable[[], Collection[str]]) -> None:
    """Reads the variables into `setup`, and first those that are needed to report a bad value among the others."""
    playbook = setup["playbook"]
    setup["operator"] = mask_name(str(variables.get("gpu_operator") or setup["operator"]))
    setup["report_dir"] = _report_folder(variables, playbook)
    for hook in reversed(HOOKS):
        if given := variables.parsed(f"gpu_hook_{hook}"):
            setup["hooks"][hook] = _hook_file(f"gpu_hook_{hook}", given, variables)
    setup["fleet"] = variables.fleet()
    setup["together"] = setup["fleet"]["mode"] == "together"
    setup["only"] = variables.parsed("gpu_only") or []
    setup["rollback_auto"] = variables.parsed("gpu_rollback_auto")
    if playbook == "watch":
        variables.webhook()
        variables.parsed("gpu_watch_state_file")
    if not _CAN_QUERY:  # or it would show only at the assertion, after the kill
        raise GpuOpsError("controller_incomplete", "the controller lacks community.general or jmespath")
    variables.check_limit()
    _refuse_cut_values()
    setup["notes"] += variables.check_names(playbook)
    if setup["by_playbook"]:  # in a user's play, they may be meant for another role
        setup["notes"] += _refuse_ignored(variables, playbook)
    targets = [_finished(each, setup, variables) for each in _targets(setup, variables, jobs_in_play)]
    setup["targets"] = json.dumps([[target.container, as_json(target.settings)] for target in targets])


def declared_jobs(variables: Variables) -> set[str]:
    """Lists the names in a host's gpu_jobs, for the containers that gpu_only leaves."""
    with suppress(GpuOpsError):  # that host reports it
        only, containers = variables.parsed("gpu_only"), variables.containers(JOB_OPTIONS)
        return {name for each in containers if _may_match(each.entry["vmid"], only) for name in each.jobs.names}
    return set()


def _targets(setup: Setup, variables: Variables, jobs_in_play: Callable[[], Collection[str]]) -> list[Target]:
    """Gives each container of gpu_containers and gpu_only the settings of the job that the play is for."""
    playbook = setup["playbook"]
    containers = variables.containers(unread_options(PLAYBOOKS[playbook].reads) | ENVIRONMENTS)
    if not containers and not setup["only"]:
        raise GpuOpsError("no_containers", "gpu_containers is not set, or empty, for this node")
    on_node = sorted({name for container in containers for name in container.jobs.names})
    targets = []
    for container in (each for each in containers if _may_match(each.entry["vmid"], setup["only"])):
        given = _given_names(container, playbook, variables, bool(on_node))
        # A container without gpu_jobs may have a flat job of that name, unless the name is meant for declared ones.
        is_for_all = given and given == variables.parsed("gpu_job_name") and (on_node or _is_asked_for(variables))
        is_flat = not container.jobs.names and not is_for_all
        chosen: list[str] = []
        for name in given:
            declared = fnmatch.filter(container.jobs.names, name)
            if declared or is_flat or not (fnmatch.filter(on_node, name) or fnmatch.filter(jobs_in_play(), name)):
                chosen += declared or [name]  # otherwise it is declared for other containers
        for job in dict.fromkeys(chosen) if given else [None]:
            settings = container.resolve(playbook, job, () if is_flat else on_node, chosen)
            targets.append(Target(container.entry["vmid"], settings))
        if chosen[1:] and (playbook == "attach" or (setup["together"] and playbook in STARTING)):
            what = "attach.yml" if playbook == "attach" else "gpu_fleet_mode=together"
            raise GpuOpsError("bad_input", f"{what} is not for several jobs at once", "Name one job, or none.")
        for job in container.jobs.names if playbook == "variables" else ():
            parse_settings(container.settings_of(job))
    return targets


def _given_names(container: ContainerJobs, playbook: str, variables: Variables, has_gpu_jobs: bool) -> tuple[str, ...]:
    """Returns gpu_job_name if it chooses jobs. Among flat variables in an inventory it only names the one job."""
    names: tuple[str, ...] = parse_option("job_name", container.entry.get("job_name")) or ()
    takes_all = PLAYBOOKS[playbook].unnamed == "container" and playbook != "watch"
    return () if names and takes_all and not has_gpu_jobs and not _is_asked_for(variables) else names


def _is_asked_for(variables: Variables) -> bool:
    """Whether gpu_job_name comes from -e or from the play, and not from the inventory."""
    name = variables.get("gpu_job_name")
    if not name or "gpu_job_name" in load_extra_vars(DataLoader()):
        return bool(name)
    return bool(name != Variables.of_host(variables.raw, variables.raw["inventory_hostname"]).get("gpu_job_name"))


def _may_match(container: int | str, only: list[int | str] | None) -> bool:
    """Whether gpu_only may mean this container. Only the node can tell whether a name and a VMID are the same."""
    return not only or any(container == each or type(container) is not type(each) for each in only)


def _finished(target: Target, setup: Setup, variables: Variables) -> Target:
    """Checks a job's settings against the playbook, and adds what follows from the playbook."""
    playbook, settings = setup["playbook"], target.settings
    variables.with_environment(target, is_needed="job" in PLAYBOOKS[playbook].reads)
    if settings.deployment and playbook in ("deploy", "redeploy"):
        raise GpuOpsError("bad_input", f"gpu_rollback_to means nothing to {playbook}", "Use rollback.yml.")
    if playbook == "reset" and settings.reset.scope == "job" and settings.declared and not settings.named:
        seen = f"gpu_reset_scope is job, and no job is named (jobs: {', '.join(settings.declared)})"
        raise GpuOpsError("bad_input", seen, "Name one in gpu_job_name, or stop all with -e gpu_reset_scope=gpu.")
    if settings.auto_devices and setup["together"] and playbook in STARTING:
        raise GpuOpsError("bad_input", "gpu_devices is auto, and the nodes go together", "Name the ranks' GPUs.")
    if PLAYBOOKS[playbook].ships:
        if is_glob(settings.job.name):
            raise GpuOpsError(*unknown_job(settings.job.name, settings.spared))
        _require_source(settings)
    recorded = {"restart": variables.parsed("gpu_restart_deployment"), "rollback": "previous"}.get(playbook)
    # The deployment that a rollback goes to is meant to differ from the job as it is declared now.
    typed = () if playbook == "rollback" and _declares_the_job() else tuple(command_line.typed_names())
    return target._replace(settings=settings._replace(deployment=settings.deployment or recorded, typed=typed))


def _require_source(settings: Settings) -> None:
    """Fails if there is nothing to deploy. For a job that is not declared, that means a misspelt name."""
    try:
        require_source(settings)
    except GpuOpsError:
        if settings.job.name not in settings.declared:
            raise GpuOpsError(*unknown_job(settings.job.name, settings.declared)) from None
        raise


def _refuse_cut_values() -> None:
    """Refuses a value that Ansible has cut: of -e gpu_exec_command="rm -r old", it keeps only the first word."""
    for name in command_line.variables_with_stray_words():
        if name in VARIABLES:
            advice = f"""A value with spaces needs quotes of its own: -e "{name}='two words'"."""
            raise GpuOpsError("bad_input", f"-e gives {name} only its first word", advice)


def is_named(playbook: str) -> bool:
    """Whether the command line names this playbook and no other. An imported one shares its variables with others."""
    paths = command_line.arguments().get("args", ())
    return len(paths) == 1 and playbook in os.path.basename(paths[0]).split(".")


def _declares_the_job() -> bool:
    """Whether -e has the whole job, as it would stand in an inventory. One such line may serve every playbook."""
    typed = command_line.typed_names()
    return "gpu_jobs" in typed or (
        "gpu_job_command" in typed and not {"gpu_deploy_src", "gpu_deploy_files"}.isdisjoint(typed)
    )


def _refuse_ignored(variables: Variables, playbook: str) -> list[str]:
    """Refuses what is typed with -e and would be ignored. Returns notes for waits, and for one-off settings."""
    unread = unread_options(PLAYBOOKS[playbook].reads)
    if playbook in ("restart", "rollback"):
        unread |= {*options_of("deploy")} - {"transfer_timeout", "check_timeout", "keep"}
    if _declares_the_job():
        unread = set()
    misplaced = {name: meant for name, meant in _MEANT_FOR.items() if playbook not in meant}
    notes = []
    for name in (*misplaced, *(name for name, option in OPTION_OF_VARIABLE.items() if option in unread)):
        # Every playbook masks the values of gpu_job_env.
        is_typed = name in command_line.typed_names() and name != "gpu_job_env" and not _declares_the_job()
        if (is_typed or name in misplaced) and not variables.is_default(name):
            meant = f" It is for {', '.join(f'{other}.yml' for other in misplaced[name])}." if name in misplaced else ""
            # A limit for a wait that does not happen changes no result.
            if is_typed and is_named(playbook) and VARIABLES[name].type not in (DURATION, TIME_LIMIT):
                raise GpuOpsError("bad_input", f"{playbook}.yml would ignore {name}", f"Leave it out of -e.{meant}")
            notes += [f"{name} is ignored by {playbook}.yml.{meant}"] if name != "gpu_job_resume" else []
    return notes


def _report_folder(variables: Variables, playbook: str) -> str | None:
    """Makes gpu_report_dir, and removes the last report, which must not pass for this play's if this is cut off."""
    given = variables.parsed("gpu_report_dir")
    if not given:
        return None
    folder: str = os.path.abspath(os.path.expanduser(given))
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise GpuOpsError("bad_input", f"gpu_report_dir is {folder}, which is not a folder that can be written to")
    for ending in ("json", "md"):
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, f"{playbook}.{ending}"))
    return folder


def _hook_file(name: str, given: str, variables: Variables) -> str:
    """Finds and reads a hook's file now. Ansible would do so only when it is due, which may be after the kill."""
    playbooks = command_line.arguments().get("args", ())
    folders = [variables.raw["playbook_dir"], *map(os.path.dirname, playbooks), "."]
    places = (os.path.abspath(os.path.join(folder, os.path.expanduser(given))) for folder in folders)
    path = next(filter(os.path.isfile, places), None)
    if not path:
        advice = "Give the path of a file of tasks, from your playbook's folder or from where you run Ansible."
        raise GpuOpsError("bad_input", f"{name} is {given}, and there is no such file", advice)
    with open(path, encoding="utf-8", errors="replace") as file, suppress(AnsibleError):
        text = file.read()
        if text.startswith("$ANSIBLE_VAULT") or isinstance(DataLoader().load(text), (list, type(None))):
            return path
    raise GpuOpsError("bad_input", f"{name} is {given}, which is not a list of tasks in YAML", "Correct that file.")
