"""Makes the commands that a report offers to paste, so that they reach the node as the operator's own command did."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import MASK, mask_name, mask_result, secret_values
from ...module_utils._core.settings import CONTAINER_OPTIONS, OPTION_OF_VARIABLE, OPTION_SETS, parse_value
from . import compat
from .state import Commands, Invocation
from .variables import Variables, unread_options
from .workflows import WORKFLOWS

_TOP = Path(__file__).resolve().parents[3]
_OUR_FOLDERS = (str(_TOP), str(_TOP / "playbooks"))
_ANSIBLES_OWN_SSH_OPTIONS = re.compile(r"(^|\s)(-C|-o\s*(Control|ServerAlive)\w+=\S+)(?=\s|$)")
_OPTIONS_WITH_VALUE = {
    "remote_user": "--user",
    "private_key_file": "--private-key",
    "ssh_common_args": "--ssh-common-args",
    "ssh_extra_args": "--ssh-extra-args",
    "connection_password_file": "--connection-password-file",
    "become_password_file": "--become-password-file",
    "vault_password_files": "--vault-password-file",
    "vault_ids": "--vault-id",
}
_FLAGS = {"become": "-b", "ask_pass": "-k", "become_ask_pass": "-K", "ask_vault_pass": "-J"}
# Without the settings that spare processes, a pasted rollback would stop more than the failed run did.
_ALWAYS_READ = ("devices", "start_timeout", "job_settle", *OPTION_SETS["victims"], *OPTION_SETS["verdict"])
_ONLY_TO_SHIP = {*OPTION_SETS["sources"], *OPTION_SETS["job"]} - {*_ALWAYS_READ}
_NEVER_REPEATED = {"force", "hold_override", "hold_for", "deployment", "attach_restart", "attach_state"}
_CONNECTION_VARIABLES = tuple(
    f"ansible_{name}"
    for name in ("host", "port", "user", "become", "python_interpreter", "ssh_private_key_file", "ssh_common_args")
)


def commands_for(run: Invocation, variables: Variables) -> Commands:
    """Finds what every printed ansible-playbook command repeats of this run's own."""
    given = _not_in_the_inventory(variables)
    return Commands(
        on_node="",
        over_ssh=False,
        around_name=_around_name(run),
        options=list(_repeated_options()),
        variables={playbook: _repeatable(given, _options_for(playbook)) for playbook in WORKFLOWS if given},
        can_ship=run["by_playbook"],
    )


def _options_for(playbook: str) -> set[str]:
    workflow = WORKFLOWS[playbook]
    unwanted = {*unread_options(workflow.reads), *_NEVER_REPEATED, *(() if workflow.ships else _ONLY_TO_SHIP)}
    return {*CONTAINER_OPTIONS, "vmid"} - unwanted | {"job_name"}


def on_node(connection: Any) -> str:
    """Gives the start of a command that runs as root on the node."""
    return shlex.join(_ssh(connection))


def _ssh(connection: Any) -> Iterator[str]:
    if connection.transport == "ssh":
        option = connection.get_option
        yield from (option("ssh_executable"), "-t")
        if option("port"):
            yield from ("-p", str(option("port")))
        if option("private_key_file"):
            yield from ("-i", os.path.expanduser(option("private_key_file")))
        given = " ".join(option(name) or "" for name in ("ssh_args", "ssh_common_args", "ssh_extra_args"))
        yield from map(mask_name, shlex.split(_ANSIBLES_OWN_SSH_OPTIONS.sub("", given)))
        yield f"{option('remote_user')}@{option('host')}" if option("remote_user") else option("host")
    if connection.become:
        yield "sudo"


def _around_name(run: Invocation) -> list[str]:
    """Finds how the operator named the playbook that is running: by its file, or in the collection."""
    for given in compat.command_line().get("args", ()):
        folder, name = os.path.split(given)
        if name == f"{run['playbook']}.yml" and os.path.realpath(folder) in _OUR_FOLDERS:
            return [os.path.join(folder, ""), ".yml"]
    return ["gpuops.proxmox.", ""]


def _repeated_options() -> Iterator[str]:
    given = compat.command_line()
    for inventory in compat.inventories_given():
        yield from ("-i", inventory)
    for name, option in _OPTIONS_WITH_VALUE.items():
        value = given.get(name)
        if value:
            yield from (f"{option}={mask_name(each)}" for each in ([value] if isinstance(value, str) else value))
    yield from (flag for name, flag in _FLAGS.items() if given.get(name))
    for extra in given.get("extra_vars", ()):
        if extra.startswith("@"):
            yield from ("-e", extra)


def _not_in_the_inventory(variables: Variables) -> dict[str, Any]:
    """Finds the variables that came from the command line itself, and the settings that came from the play."""
    typed = [name for name in compat.typed_names() if name != "gpu_job_name"]
    in_any_play = ["gpu_containers", "gpu_jobs", *(CONTAINER_OPTIONS[option].variable for option in _ALWAYS_READ)]
    inventory = Variables.of_host(variables.raw, variables.raw["inventory_hostname"])
    found = {}
    for name in (*typed, *(name for name in in_any_play if name and name in variables.raw)):
        with suppress(GpuOpsError):  # it needs the vault's password, so it is in a file that is named already
            value = variables.get(name)
            if name in typed or not (variables.is_default(name) or value == inventory.get(name)):
                found[name] = value
    return {name: value for name, value in found.items() if _may_be_shown(name, value)}


def _may_be_shown(name: str, value: Any) -> bool:
    """Says whether a variable goes into a command. A user's own does only if it is too short to be a secret."""
    if name in (*OPTION_OF_VARIABLE, "gpu_containers", "gpu_jobs", *_CONNECTION_VARIABLES):
        return True
    is_users_own = not name.startswith(("gpu", "ansible_"))
    return is_users_own and isinstance(value, (str, int, float)) and not secret_values({name: str(value)})


def _repeatable(given: Any, options: Collection[str], nested: bool = False) -> Any:
    """Keeps only these options of a mapping of variables. gpu_job_env is masked, so a pasted command is refused."""
    if not isinstance(given, Mapping):
        return given
    kept: dict[str, Any] = {}
    for name, value in given.items():
        option = OPTION_OF_VARIABLE.get(name, name if nested else None)
        with suppress(GpuOpsError):  # the run itself reports a value that cannot be parsed
            if name == "gpu_containers":
                kept[name] = [_repeatable(item, options, True) for item in parse_value(name, values.items, value)]
            elif name == "gpu_jobs":
                jobs = parse_value(name, values.mapping, {} if value is None else value)
                kept[name] = {job: _repeatable(own, options, True) for job, own in jobs.items()}
            elif option is None or option in options:
                kept[name] = MASK if option == "env" else mask_result(value, "name")
    return kept
