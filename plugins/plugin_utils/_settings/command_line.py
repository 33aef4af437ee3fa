"""What the command line of ansible-playbook says, and which files the play reads."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ansible import constants, context
from ansible.errors import AnsibleError
from ansible.parsing.dataloader import DataLoader
from ansible.parsing.splitter import parse_kv, split_args


def arguments() -> Mapping[str, Any]:
    """The parsed arguments of ansible-playbook."""
    parsed: Mapping[str, Any] = context.CLIARGS
    return parsed


def _typed_variables() -> list[str]:
    """What each -e said, except those that name a file."""
    return [given for given in arguments().get("extra_vars", ()) if not given.startswith("@")]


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


def inventories_given() -> list[str]:
    """What -i named. Without it, Ansible fills in the configured inventory."""
    given = list(arguments().get("inventory") or ())
    return [] if given == list(constants.DEFAULT_HOST_LIST) else given


def password_files() -> list[str]:
    """Lists the paths of the files from which this play reads the vault's password, another, or its SSH key."""
    given = arguments()
    ids = [*(given.get("vault_ids") or ()), *(constants.DEFAULT_VAULT_IDENTITY_LIST or ())]
    paths = [*(given.get("vault_password_files") or ()), *(each.split("@", 1)[-1] for each in ids)]
    paths += [given.get(name) for name in ("become_password_file", "connection_password_file", "private_key_file")]
    paths.append(constants.DEFAULT_VAULT_PASSWORD_FILE)
    return [os.path.realpath(os.path.expanduser(path)) for path in paths if path and path != "prompt"]


def variable_sources(task: Any, task_vars: Mapping[str, Any], template: Callable[[Any], Any]) -> list[str]:
    """The absolute paths of the inventories, the group_vars and host_vars, the -e @files and the play's files."""
    inventories = [str(source) for source in task_vars.get("ansible_inventory_sources", ())]
    playbooks = [os.path.dirname(given) for given in arguments().get("args", ())]
    homes = [*inventories, *map(os.path.dirname, inventories), *playbooks, task_vars.get("playbook_dir", "")]
    paths = [*inventories, *(os.path.join(home, name) for home in homes for name in ("group_vars", "host_vars"))]
    paths += [os.path.expanduser(each[1:]) for each in arguments().get("extra_vars", ()) if each.startswith("@")]
    if "playbook_dir" in task_vars:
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
