"""Makes the commands that a report offers to paste, so that they reach the node as the operator's own command did."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import MASK, mask_name, mask_result
from .._settings import command_line, parsers
from .._settings.host import Variables
from .._settings.options import OPTION_SETS, parse_value, unread_options
from .._settings.playbooks import PLAYBOOKS
from .._settings.variables import JOB_OPTIONS, OPTION_OF_VARIABLE, VARIABLES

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
_NEVER_REPEATED = {"force", "hold_override", "hold_for", "deployment", "attach_restart", "attach_state", "resume"}
_CONNECTION_VARIABLES = tuple(
    f"ansible_{name}"
    for name in ("host", "port", "user", "become", "python_interpreter", "ssh_private_key_file", "ssh_common_args")
)
# A command for another playbook sets these itself, or has no use for them.
_OF_ONE_PLAY = ("gpu_job_name", "gpu_only", "gpu_restart_deployment", "gpu_watch_notify", "gpu_watch_state_file")


class Invocation(TypedDict):
    """What a printed ansible-playbook command repeats of this play's own. MASK stands for what may be a secret."""

    around_name: list[str]  # what stands before and after a playbook's name
    options: list[str]  # how the nodes were reached, and which files of variables were read
    variables: dict[str, Any]  # those that -e or the play has set


def invocation_of(playbook: str, variables: Variables) -> Invocation:
    """Finds how this play was started."""
    given = _repeatable(_not_in_the_inventory(variables), {*JOB_OPTIONS, "vmid"})
    return Invocation(around_name=_around_name(playbook), options=list(_repeated_options()), variables=given)


def variables_for(playbook: str, invocation: Invocation, is_again: bool) -> dict[str, Any]:
    """Picks the variables that a command for this playbook repeats. The same play again gets them all."""
    if is_again:
        return invocation["variables"]
    given = {name: value for name, value in invocation["variables"].items() if name not in _OF_ONE_PLAY}
    other = PLAYBOOKS[playbook]
    unwanted = {*unread_options(other.reads), *_NEVER_REPEATED, *(() if other.ships else _ONLY_TO_SHIP)}
    if playbook in ("doctor", "attach"):  # they start CUDA as the job would
        unwanted -= {"user", "venv"}
    repeated: dict[str, Any] = _repeatable(given, {*JOB_OPTIONS, "vmid"} - unwanted | {"job_name"})
    return repeated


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


def _around_name(playbook: str) -> list[str]:
    """Finds how the operator named the playbook that is running: by its file, or in the collection."""
    for given in command_line.arguments().get("args", ()):
        folder, name = os.path.split(given)
        if name == f"{playbook}.yml" and os.path.realpath(folder) in _OUR_FOLDERS:
            return [os.path.join(folder, ""), ".yml"]
    return ["gpuops.proxmox.", ""]


def _repeated_options() -> Iterator[str]:
    given = command_line.arguments()
    for inventory in command_line.inventories_given():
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
    typed = command_line.typed_names()
    in_any_play = ["gpu_containers", "gpu_jobs", *(JOB_OPTIONS[option].name for option in _ALWAYS_READ)]
    inventory = Variables.of_host(variables.raw, variables.raw["inventory_hostname"])
    # Nothing tells whether a variable of the user's own is a secret, or which settings are built from it.
    found = {
        name: MASK for name in typed if name not in (*VARIABLES, *_CONNECTION_VARIABLES) or name == "gpu_watch_notify"
    }
    for name in (*(name for name in typed if name not in found), *in_any_play):
        with suppress(GpuOpsError):  # it needs the vault's password, so it is in a file that is named already
            if name in typed or not (variables.is_default(name) or variables.get(name) == inventory.get(name)):
                found[name] = variables.get(name)
    return found


def _repeatable(given: Any, options: Collection[str], nested: bool = False) -> Any:
    """Keeps only these options of a mapping of variables, and masks their secrets."""
    if not isinstance(given, Mapping):
        return given
    kept: dict[str, Any] = {}
    for name, value in given.items():
        option = OPTION_OF_VARIABLE.get(name, name if nested else None)
        with suppress(GpuOpsError):  # the play itself reports a value that cannot be parsed
            if name == "gpu_containers":
                kept[name] = [_repeatable(item, options, True) for item in parse_value(name, values.items, value)]
            elif name == "gpu_jobs":
                jobs = parse_value(name, parsers.mapping, {} if value is None else value)
                kept[name] = {job: _repeatable(own, options, True) for job, own in jobs.items()}
            elif option is None or option in options:
                kept[name] = MASK if option == "env" else mask_result(value, "name")
    return kept
