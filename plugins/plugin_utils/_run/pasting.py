"""Makes the commands that a report offers to paste, so that they reach the node as the operator's own command did."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import mask_name
from ...module_utils._core.settings import OPTION_OF_VARIABLE, OPTION_SETS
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
_ONE_RUN_ONLY = ("force", "hold_override")
_CONNECTION_VARIABLES = tuple(
    f"ansible_{name}"
    for name in ("host", "port", "user", "become", "python_interpreter", "ssh_private_key_file", "ssh_common_args")
)


def commands_for(run: Invocation, connection: Any, variables: Variables) -> Commands:
    """Gives the start of a command that runs as root on the node, and of one that rolls it back."""
    rollback = ["ansible-playbook", _playbook_name(run, "rollback"), *_repeated_options()]
    if missing := _not_in_the_inventory(variables):
        rollback += ["-e", json.dumps(missing)]
    return Commands(on_node=shlex.join(_ssh(connection)), rollback=shlex.join(rollback))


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


def _playbook_name(run: Invocation, wanted: str) -> str:
    """Names a playbook as the operator named the one that is running: by its file, or in the collection."""
    for given in compat.command_line().get("args", ()):
        folder, name = os.path.split(given)
        beside = os.path.join(folder, f"{wanted}.yml")
        if name == f"{run['playbook']}.yml" and os.path.realpath(folder) in _OUR_FOLDERS and os.path.isfile(beside):
            return beside
    return f"gpuops.proxmox.{wanted}"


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
    """The settings that came from the play or from the command line itself. None of these holds a secret."""
    options = {*_OPTIONS_TO_REPEAT, "vmid"} - {*_ONE_RUN_ONLY}
    names = [name for name, option in OPTION_OF_VARIABLE.items() if option in options and option != "job_name"]
    inventory = Variables.of_host(variables.raw, variables.raw["inventory_hostname"])
    missing = {}
    for name in ("gpu_containers", *names, *_CONNECTION_VARIABLES):
        with suppress(GpuOpsError):  # it needs the vault's password, so it is in a file that is named already
            value = variables.get(name)
            is_default = name in DECLARED and variables.is_default(name)
            by_play = name in DECLARED and not is_default and value != inventory.get(name)
            if value is not None and (by_play or compat.was_typed(name)):
                missing[name] = value
    if "gpu_containers" in missing:
        entries = Variables({"gpu_containers": missing["gpu_containers"]}, lambda value: value).entries(
            ("reset", "verify")
        )
        missing["gpu_containers"] = [_only(entry, options) for entry in entries]
    return missing


def _only(entry: Mapping[str, Any], options: set[str]) -> dict[str, Any]:
    return {option: value for option, value in entry.items() if option in options}
