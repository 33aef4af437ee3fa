"""What the command line of ansible-playbook says, and which files the play reads."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from ansible import constants, context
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


def named_files() -> list[str]:
    """Lists ansible.cfg, the files of -e @, and those from which this play reads a password or its SSH key."""
    given = arguments()
    ids = [*(given.get("vault_ids") or ()), *(constants.DEFAULT_VAULT_IDENTITY_LIST or ())]
    paths = [*(given.get("vault_password_files") or ()), *(each.split("@", 1)[-1] for each in ids)]
    paths += [given.get(name) for name in ("become_password_file", "connection_password_file", "private_key_file")]
    paths += [constants.DEFAULT_VAULT_PASSWORD_FILE, constants.DEFAULT_PRIVATE_KEY_FILE, constants.CONFIG_FILE]
    paths += [constants.BECOME_PASSWORD_FILE, constants.CONNECTION_PASSWORD_FILE]
    paths += [each[1:] for each in given.get("extra_vars", ()) if each.startswith("@")]
    return [path for path in paths if path and path != "prompt"]
