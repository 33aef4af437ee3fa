"""Makes the commands that a report offers to paste, so that they reach the node as the operator's own command did."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import MASK, mask_name, mask_result
from ...module_utils._core.settings import OPTION_OF_VARIABLE, OPTION_SETS, parse_value
from . import compat
from .state import Commands, Invocation
from .variables import DECLARED, Variables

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
_OPTIONS_TO_REPEAT = (
    "devices",
    "job_name",
    "start_timeout",
    "job_settle",
    *OPTION_SETS["victims"],
    *OPTION_SETS["verdict"],
)
_OPTIONS_TO_SHIP = (*OPTION_SETS["sources"], *OPTION_SETS["job"])
_ONE_RUN_ONLY = ("force", "hold_override", "deployment")
_CONNECTION_VARIABLES = tuple(
    f"ansible_{name}"
    for name in ("host", "port", "user", "become", "python_interpreter", "ssh_private_key_file", "ssh_common_args")
)


def commands_for(run: Invocation, variables: Variables) -> Commands:
    """Gives what every printed ansible-playbook command repeats of this run's own."""

    def options(repeated: Collection[str]) -> list[str]:
        missing = _not_in_the_inventory(variables, {*repeated, "vmid"} - {*_ONE_RUN_ONLY})
        return [*_repeated_options(), *(["-e", json.dumps(missing)] if missing else [])]

    to_ship = options((*_OPTIONS_TO_REPEAT, *_OPTIONS_TO_SHIP)) if run["by_playbook"] else None
    return Commands(on_node="", around_name=_around_name(run), options=options(_OPTIONS_TO_REPEAT), to_ship=to_ship)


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


def _not_in_the_inventory(variables: Variables, options: Collection[str]) -> dict[str, Any]:
    """Those of these settings that came from the play or from the command line itself, without their secrets."""
    names = [name for name, option in OPTION_OF_VARIABLE.items() if option in options and option != "job_name"]
    inventory = Variables.of_host(variables.raw, variables.raw["inventory_hostname"])
    missing = {}
    for name in ("gpu_containers", "gpu_jobs", *names, *_CONNECTION_VARIABLES):
        if name not in variables.raw or (name in DECLARED and name in inventory.raw and _is_unread(name)):
            continue
        with suppress(GpuOpsError):  # it needs the vault's password, so it is in a file that is named already
            value = variables.get(name)
            is_default = name in DECLARED and variables.is_default(name)
            by_play = name in DECLARED and not is_default and value != inventory.get(name)
            if value is not None and (by_play or compat.was_typed(name)):
                missing.update(_repeatable({name: value}, options) if name in DECLARED else {name: value})
    return missing


def _is_unread(name: str) -> bool:
    """Whether a variable is left unevaluated here: what is to be deployed counts only if it was typed."""
    return OPTION_OF_VARIABLE.get(name) in {*_OPTIONS_TO_SHIP} - {*_OPTIONS_TO_REPEAT} and not compat.was_typed(name)


def _repeatable(given: Any, options: Collection[str]) -> Any:
    """Keeps only these options of a mapping of variables. A masked gpu_job_env fails when it is pasted, as it should."""
    if not isinstance(given, Mapping):
        return given
    kept: dict[str, Any] = {}
    for name, value in given.items():
        option = OPTION_OF_VARIABLE.get(name, name)
        if name == "gpu_containers":
            kept[name] = [_repeatable(item, options) for item in parse_value(name, values.items, value)]
        elif name == "gpu_jobs":
            jobs = parse_value(name, values.mapping, value)
            kept[name] = {job: _repeatable(own, options) for job, own in jobs.items()}
        elif option in options:
            kept[name] = MASK if option == "env" else mask_result(value, "name")
    return kept
