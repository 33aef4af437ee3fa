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
from .._core.manifest import HINTS_FOLDER, UNKNOWN_VMID
from .._core.mask import shorten
from .._core.settings import require_source
from .._core.wire import SPOOL_PREFIX, Upload
from .._linux.child import TimedOut, run_on_node
from .._linux.files import list_folder, read_link
from .._linux.procfs import ProcFs
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .._target.node import Node
from .._target.pve import require_got_lock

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


def receive(node: Node) -> bool:
    """Checks that there is something to deploy, takes over this call's upload, and clears abandoned ones."""
    spool = node.options["shipment"]["spool"]
    if spool:
        _hold_spool(spool)
        node.on_close.callback(_remove_spool, spool)
    for container in node.containers:
        if not container.settings.deployment:
            require_source(container.settings)
    if node.options["shipment"]["first"] and not node.check_mode:
        _sweep_spools((container.vmid for container in node.containers), spool)
    return True


def _hold_spool(spool: str) -> None:
    """Marks an upload folder as in use until this process ends, by keeping it open."""
    with suppress(FileNotFoundError):
        os.open(spool, os.O_RDONLY | os.O_DIRECTORY)


def _remove_spool(spool: str) -> None:
    """Deletes an upload folder."""
    if re.fullmatch(rf"{SPOOL_PREFIX}\.[0-9]+\.\w+", spool):
        shutil.rmtree(spool, ignore_errors=True)


def _sweep_spools(vmids: Iterable[int], own: str | None) -> None:
    """Clears what a dropped connection or a killed module left behind."""
    spools = {spool for vmid in (*vmids, UNKNOWN_VMID) for spool in glob.glob(f"{SPOOL_PREFIX}.{vmid}.*")} - {own}
    for pid in ProcFs().pids() if spools else ():
        with suppress(PermissionError):
            spools -= {_spool_used_by(f"/proc/{pid}/fd/{fd}") for fd in list_folder(f"/proc/{pid}/fd")}
    for spool in spools:
        _remove_spool(spool)


def _spool_used_by(descriptor: str) -> str:
    """The folder that an open file keeps in use: a module holds the folder, and a transfer writes into it.

    A reader alone is the pct push of a dead module.
    """
    path = read_link(descriptor)
    with suppress(FileNotFoundError, ProcessLookupError):
        if os.lstat(descriptor).st_mode & stat.S_IWUSR:  # the link's mode tells how the file was opened
            return os.path.dirname(path)
    return path


def leave_hint(container: Container, content: str) -> None:
    """Notes on the node what was staged, for any login to read. It only spares the next run an upload."""
    path = f"{HINTS_FOLDER}/{container.vmid}.{container.settings.job.name}"
    with suppress(OSError):
        os.makedirs(HINTS_FOLDER, exist_ok=True)
        with open(path, "w", encoding="ascii") as file:
            file.write(f"{content}\n")
        os.chmod(HINTS_FOLDER, 0o755)
        os.chmod(path, 0o644)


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
        pushed = run_on_node(argv, f"{container.vmid}.push", seconds)
    except TimedOut as error:
        raise GpuOpsError("pct_timeout", f"pct push: {error}") from None
    require_got_lock(container.vmid, pushed)
    arrived = shell.run(_MEASURE_ARCHIVE(archive), "sha256sum", seconds)
    if arrived.status or arrived.text.split()[:1] != [upload.sha256]:
        size = "none" if arrived.status else shorten(arrived.text.rstrip().rpartition("\n")[2], 20)
        seen = f"the archive's checksum is wrong after pct push ({size} of {upload.size} bytes arrived)"
        raise GpuOpsError("push_failed", f"{seen}: {shorten(pushed.text, 200)}" if pushed.text.strip() else seen)
    shell.write(_UNPACK_ARCHIVE(incoming), "unpacking", seconds)
    return folder
