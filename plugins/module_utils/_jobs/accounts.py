"""Users and groups of a container."""

from __future__ import annotations

import re

from .._core.failure import GpuOpsError
from .._linux.script import ShellFunction
from .._target.shell import Shell
from .launch import Account

# getent also knows LDAP users, but a small container may lack it.
_PRINT_ENTRIES = ShellFunction("""
    print_account_entries() {
      getent "$1" "$2" 2>/dev/null || head -c 500000 "/etc/$1"
    }""")


def _entry(shell: Shell, database: str, key: str) -> list[str]:
    for line in shell.run(_PRINT_ENTRIES(database, key), f"looking up {key}").text.split("\n"):
        row = line.split(":")
        if len(row) > 3 and key in (row[0], row[2]) and re.fullmatch(r"[\w.@-]+:[0-9]{1,10}", f"{row[0]}:{row[2]}"):
            return row
    raise GpuOpsError("unknown_user", f"the container has no {'user' if database == 'passwd' else 'group'} {key}")


def find_account(shell: Shell, user: str) -> Account:
    """Looks up a user by name or number."""
    row = _entry(shell, "passwd", user)
    if len(row) < 6 or not re.fullmatch(r"[0-9]{1,10}", row[3]):
        raise GpuOpsError("unknown_user", f"the container's entry for user {user} is damaged")
    return Account(row[0], int(row[2]), int(row[3]), row[5] or "/")


def find_owner(shell: Shell, owner: str) -> str:
    """Turns `user` or `user:group` into uid:gid."""
    user, _colon, group = owner.partition(":")
    if user.isdigit() and group.isdigit():
        return owner
    account = find_account(shell, user)
    return f"{account.uid}:{_entry(shell, 'group', group)[2]}" if group else account.owner
