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
from .._core.manifest import UNKNOWN_VMID, Shipment
from .._core.mask import shorten
from .._core.wire import SPOOL_PREFIX, Upload
from .._linux.child import Output, TimedOut, run_on_node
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


class Uploads:
    """What one call of the module was sent."""

    def __init__(self, node: Node) -> None:
        """Takes over this call's archives, which are removed when the call ends, and clears abandoned ones."""
        self.shipment: Shipment = node.options["shipment"]
        spool = self.shipment["spool"]
        if spool:
            _hold_spool(spool)
            node.on_close.callback(_remove_spool, spool)
        if not node.check_mode:
            _sweep_spools((container.vmid for container in node.containers), spool)

    def _upload(self, name: str) -> Upload:
        return Upload(*self.shipment["uploads"][name])

    def has(self, name: str) -> bool:
        """Whether the archive of this release id, or FILES_BUNDLE, is on the node."""
        return name in self.shipment["uploads"] and os.path.exists(self._upload(name).path)

    def unpack(self, container: Container, name: str, incoming: str) -> str:
        """Brings an archive into a container, unpacks it below `incoming`, and returns where."""
        shell, seconds, upload = container.shell, container.settings.deploy.transfer_timeout, self._upload(name)
        archive, size = f"{incoming}/archive.tar", os.path.getsize(upload.path)
        if size != upload.size:
            raise GpuOpsError("upload_failed", f"{size} of {upload.size} bytes reached the node")
        if shell.run(program("command", "-v", "tar"), "looking for tar").status:
            raise GpuOpsError("missing_program", "the container has no tar", "Install tar in the container.")
        shell.write(_MAKE_INCOMING(incoming), f"making {incoming}", seconds)
        pushed = _push(container, upload, archive, seconds)
        if damage := _damage(container, upload, archive):
            said = f": {shorten(pushed.text, 200)}" if pushed.text.strip() else ""
            raise GpuOpsError("push_failed", f"the archive's checksum is wrong after pct push ({damage}){said}")
        shell.write(_UNPACK_ARCHIVE(incoming), "unpacking", seconds)
        return f"{incoming}/unpacked"


def _push(container: Container, upload: Upload, path: str, seconds: float) -> Output:
    argv = ["pct", "push", str(container.vmid), upload.path, path, "--perms", "0600"]
    try:
        pushed = run_on_node(argv, f"{container.vmid}.push", seconds)
    except TimedOut as error:
        raise GpuOpsError("pct_timeout", f"pct push: {error}") from None
    require_got_lock(container.vmid, pushed)
    return pushed


def _damage(container: Container, upload: Upload, path: str) -> str | None:
    """Says how much has arrived, unless the checksum is right. Only that counts: pct push exits 0 when it fails."""
    arrived = container.shell.run(_MEASURE_ARCHIVE(path), "sha256sum", container.settings.deploy.transfer_timeout)
    if not arrived.status and arrived.text.split()[:1] == [upload.sha256]:
        return None
    size = "none" if arrived.status else shorten(arrived.text.rstrip().rpartition("\n")[2], 20)
    return f"{size} of {upload.size} bytes arrived"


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

    A process that only reads is the pct push of a dead module, and does not count.
    """
    path = read_link(descriptor)
    with suppress(FileNotFoundError, ProcessLookupError):
        if os.lstat(descriptor).st_mode & stat.S_IWUSR:  # the link's mode tells how the file was opened
            return os.path.dirname(path)
    return path
