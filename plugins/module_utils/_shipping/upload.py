"""Archives that the controller has put on the node, and their way into a container."""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._core.wire import SPOOL_PREFIX, Upload
from .._linux.child import TimedOut, run_on_node
from .._linux.files import list_folder, read_link
from .._linux.procfs import ProcFs
from .._linux.script import ShellFunction, program
from .._target.container import Container

_MAKE_INCOMING = ShellFunction(r"""
    make_incoming() {
      rm -rf "$1"
      mkdir -p "$1/unpacked"
      chmod 700 "$1"
    }""")

_MEASURE_ARCHIVE = ShellFunction(r"""
    measure_archive() {
      sha256sum <"$1" && wc -c <"$1"
    }""")

_UNPACK_ARCHIVE = ShellFunction(r"""
    unpack_archive() (
      cd "$1/unpacked" || exit
      tar -xpof ../archive.tar
      rm ../archive.tar
    )""")


class Missing(Exception):
    """The container lacks content that the controller has not sent yet: release ids and file hashes."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        self.names = sorted(names)


def hold_spool(spool: str) -> None:
    """Marks an upload folder as in use until this process ends, by keeping it open."""
    with suppress(FileNotFoundError):
        os.open(spool, os.O_RDONLY | os.O_DIRECTORY)


def remove_spool(spool: str) -> None:
    """Deletes an upload folder."""
    if re.fullmatch(rf"{SPOOL_PREFIX}\.[0-9]+\.\w+", spool):
        shutil.rmtree(spool, ignore_errors=True)


def sweep_spools(vmids: Iterable[int]) -> None:
    """Clears what a dropped connection or a killed module left behind."""
    spools = {spool for vmid in vmids for spool in glob.glob(f"{SPOOL_PREFIX}.{vmid}.*")}
    for pid in ProcFs().pids() if spools else ():
        with suppress(PermissionError):
            spools -= {_spool_used_by(f"/proc/{pid}/fd/{fd}") for fd in list_folder(f"/proc/{pid}/fd")}
    for spool in spools:
        remove_spool(spool)


def _spool_used_by(descriptor: str) -> str:
    """The folder that an open file keeps in use: a module holds the folder, and a transfer writes into it.

    A reader alone is the pct push of a dead module.
    """
    path = read_link(descriptor)
    with suppress(FileNotFoundError, ProcessLookupError):
        if os.lstat(descriptor).st_mode & stat.S_IWUSR:  # the link's mode tells how the file was opened
            return os.path.dirname(path)
    return path


def unpack(container: Container, upload: Upload, incoming: str) -> str:
    """Unpacks below `incoming`, and returns where. pct push exits 0 when it fails, so only the checksum counts."""
    shell, seconds = container.shell, container.settings.deploy.transfer_timeout
    archive, folder = f"{incoming}/archive.tar", f"{incoming}/unpacked"
    if os.path.getsize(upload.path) != upload.size:
        raise GpuOpsError("upload_failed", f"{os.path.getsize(upload.path)} of {upload.size} bytes reached the node")
    if shell.run(program("command", "-v", "tar"), "looking for tar").status:
        raise GpuOpsError("missing_program", "the container has no tar", "Install tar in the container.")
    shell.write(_MAKE_INCOMING(incoming), f"making {incoming}", seconds)
    argv = ["pct", "push", str(container.vmid), upload.path, archive, "--perms", "0600"]
    try:
        said = run_on_node(argv, f"{container.vmid}.push", seconds).text
    except TimedOut as error:
        raise GpuOpsError("pct_timeout", f"pct push: {error}") from None
    arrived = shell.run(_MEASURE_ARCHIVE(archive), "sha256sum", seconds)
    if arrived.status or arrived.text.split()[:1] != [upload.sha256]:
        size = "none" if arrived.status else shorten(arrived.text.rstrip().rpartition("\n")[2], 20)
        seen = f"the archive's checksum is wrong after pct push ({size} of {upload.size} bytes arrived)"
        raise GpuOpsError("push_failed", f"{seen}: {shorten(said, 200)}" if said.strip() else seen)
    shell.write(_UNPACK_ARCHIVE(incoming), "unpacking", seconds)
    return folder
