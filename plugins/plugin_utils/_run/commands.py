"""Makes the commands that a report offers to paste."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from ...module_utils._core.failure import GpuOpsError
from .variables import Variables


def _connection(variables: Variables, name: str) -> Any:
    with suppress(GpuOpsError):  # the connection itself will report that
        return variables.get(f"ansible_{name}")
    return None


def ssh_command(variables: Variables) -> list[str]:
    """The start of a command that runs as root on the node."""
    host = _connection(variables, "host") or variables.raw["inventory_hostname"]
    user, port = _connection(variables, "user"), _connection(variables, "port")
    login = [*(["-p", str(port)] if port else []), f"{user}@{host}" if user else str(host)]
    return ["ssh", "-t", *login, *(["sudo"] if user not in (None, "root") else [])]
