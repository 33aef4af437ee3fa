"""All that the controller needs from Ansible beyond the API for action plugins. A new ansible-core may break it."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.mod_args import ModuleArgsParser
from ansible.parsing.splitter import parse_kv, split_args
from ansible.plugins.loader import action_loader, filter_loader
from ansible.utils.helpers import pct_to_int

try:
    from ansible._internal._datatag._tags import Origin
except ImportError:  # before 2.19
    Origin = None  # pylint: disable=invalid-name

_ROLES = (Path(__file__).resolve().parents[3] / "roles").resolve()


def temporary_folder(name: str) -> str:
    """A path that only this user can reach, and that is removed when ansible-playbook ends."""
    return os.path.join(constants.DEFAULT_LOCAL_TMP, f"gpuops-{name}")


def task_id(task: Any) -> str:
    """Identifies a task. It is the same on all hosts."""
    return str(task._uuid)


def play_id(task: Any) -> str:
    """Identifies a task's play. It is the same in all batches."""
    return str(task.get_play()._uuid)


def strategy_of(task: Any) -> str:
    """The name of the strategy that runs a task."""
    return str(task.get_play().strategy)


def batch_size(batch: int | str, hosts: int) -> int:
    """How many of so many hosts `serial` puts in one batch."""
    return int(pct_to_int(batch, hosts))


def command_line() -> Mapping[str, Any]:
    """The parsed arguments of ansible-playbook."""
    arguments: Mapping[str, Any] = context.CLIARGS
    return arguments


def _typed_variables() -> list[str]:
    """What each -e said, except those that name a file."""
    return [given for given in command_line().get("extra_vars", ()) if not given.startswith("@")]


@cache
def typed_names() -> list[str]:
    """Lists the variables that the command line itself sets."""
    parsed = (DataLoader().load(each) if each.startswith(("{", "[")) else parse_kv(each) for each in _typed_variables())
    return [str(name) for each in parsed for name in each if name != "_raw_params"]


def variables_with_stray_words() -> Iterator[str]:
    """The names in -e name=value that are followed by a word which belongs to no variable."""
    for given in _typed_variables():
        words = [] if given.startswith(("{", "[")) else split_args(given)
        for word, following in zip(words, words[1:]):
            if "=" in word and not re.match(r"\w+=", following):
                yield word.partition("=")[0]


def is_role_default(value: object) -> bool:
    """Whether a variable's value, before it is evaluated, is the one in the defaults of one of our roles."""
    origin = Origin.get_tag(value) if Origin else None
    path = origin.path if origin else getattr(value, "ansible_pos", (None,))[0]
    return bool(path) and Path(str(path)).resolve().parent.parent.parent == _ROLES


def inventories_given() -> list[str]:
    """What -i named. Without it, Ansible fills in the configured inventory."""
    given = list(command_line().get("inventory") or ())
    return [] if given == list(constants.DEFAULT_HOST_LIST) else given


def password_files() -> list[str]:
    """Lists the absolute paths of the files from which this run reads the vault's password, another, or its SSH key."""
    given = command_line()
    ids = [*(given.get("vault_ids") or ()), *(constants.DEFAULT_VAULT_IDENTITY_LIST or ())]
    paths = [*(given.get("vault_password_files") or ()), *(each.split("@", 1)[-1] for each in ids)]
    paths += [given.get(name) for name in ("become_password_file", "connection_password_file", "private_key_file")]
    paths.append(constants.DEFAULT_VAULT_PASSWORD_FILE)
    return [os.path.realpath(os.path.expanduser(path)) for path in paths if path and path != "prompt"]


def variable_sources(task: Any, task_vars: Mapping[str, Any], template: Callable[[Any], Any]) -> list[str]:
    """The absolute paths of the inventories, the group_vars and host_vars, the -e @files and the play's files."""
    inventories = [str(source) for source in task_vars.get("ansible_inventory_sources", ())]
    playbooks = [os.path.dirname(given) for given in command_line().get("args", ())]
    homes = [*inventories, *map(os.path.dirname, inventories), *playbooks, task_vars.get("playbook_dir", "")]
    paths = [*inventories, *(os.path.join(home, name) for home in homes for name in ("group_vars", "host_vars"))]
    paths += [os.path.expanduser(each[1:]) for each in command_line().get("extra_vars", ()) if each.startswith("@")]
    if task._parent:
        paths += _files_of(task.get_play(), task_vars["playbook_dir"], template)
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.exists(path)))


def _files_of(play: Any, folder: str, template: Callable[[Any], Any]) -> Iterator[str]:
    """The play's own file, its roles' variables, and the places where its vars_files may be."""
    yield play.get_path().rpartition(":")[0]
    yield from (os.path.join(role.get_role_path(), part) for role in play.get_roles() for part in ("vars", "defaults"))
    for listed in play.get_vars_files():
        for name in [listed] if isinstance(listed, str) else listed:
            with suppress(AnsibleError):  # Ansible too passes over a name that it cannot evaluate
                yield from [os.path.join(folder, top, template(name)) for top in ("", "vars")]


def unpack_task_result(result: Any) -> tuple[str, Any, dict[str, Any]]:
    """The host's name, the task and the values of a result that a callback gets. They are public from 2.19 on."""
    if hasattr(result, "task"):
        return result.host.get_name(), result.task, result.result
    return result._host.get_name(), result._task, result._result


def has_filter(name: str) -> bool:
    """Whether a Jinja filter can be loaded."""
    try:
        return bool(filter_loader.get(name))
    except (AnsibleError, KeyError):  # which one depends on the version of Ansible
        return False


def action_for(caller: Any, module: str, options: Mapping[str, Any], check_mode: bool) -> Any:
    """Makes another module's action plugin, to run on the caller's connection as if it were the caller's task."""
    task = caller._task.copy(exclude_parent=True, exclude_tasks=True)
    task._parent = caller._task._parent
    task.action, task.args, task.check_mode = module, dict(options), check_mode
    return action_loader.get(
        module,
        task=task,
        connection=caller._connection,
        play_context=caller._play_context,
        loader=caller._loader,
        templar=caller._templar,
        shared_loader_obj=caller._shared_loader_obj,
    )


def _in_strategy(name: str) -> Any:
    """Reads a local variable of the strategy's `run`. A worker is a fork of that call, and has it on its stack."""
    frame = inspect.currentframe()
    while frame and not {"self", "iterator"} <= set(frame.f_locals):
        frame = frame.f_back
    return frame.f_locals[name] if frame else None


def failed_hosts() -> set[str]:
    """Lists the hosts that have failed. No variable tells them from those that `meta: end_host` took out."""
    stats = _in_strategy("self")._tqm._stats
    return {name for counts in (stats.failures, stats.dark) for name, count in counts.items() if count}


def problem_in_tasks(path: str) -> str | None:
    """Says why Ansible could not load a file of tasks, as for bad YAML or a module that does not exist."""
    collections = [*(_in_strategy("iterator")._play.collections or ()), "gpuops.proxmox", "ansible.legacy"]

    def check(tasks: Any) -> None:
        if not isinstance(tasks, (list, type(None))):
            raise AnsibleError("expected a list of tasks")
        for task in tasks or ():
            if isinstance(task, dict) and "block" in task:
                for part in ("block", "rescue", "always"):
                    check(task.get(part))
            else:
                own = task.get("collections") or () if isinstance(task, dict) else ()
                ModuleArgsParser(task, [*own, *collections]).parse()

    try:
        check(_in_strategy("self")._loader.load_from_file(path))
    except AnsibleError as error:
        return str(error.message).partition("\n")[0]
    return None
