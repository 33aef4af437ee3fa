"""The modules' option `token`, with which a user's own sequence of calls notices another reset. The roles use none."""

from __future__ import annotations

from .._core.failure import GpuOpsError
from .._core.run_folder import run_path, write_run_file
from .._core.text import decode, encode
from .._linux.files import read_file
from .container import Container


def leave_token(container: Container) -> None:
    """Records that this call resets the container."""
    write_run_file(f"{container.vmid}.token", encode(f"{container.settings.token or '-'} {container.operator}"))


def check_token(container: Container) -> None:
    """Fails as superseded if the call has a token, and the latest reset did not leave that token."""
    if container.settings.token:
        token, _space, operator = decode(read_file(run_path(f"{container.vmid}.token"))).partition(" ")
        if token != container.settings.token:
            raise GpuOpsError("superseded", f"{operator or 'another run'} has since reset container {container.vmid}")
