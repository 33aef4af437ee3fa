"""Describes the sources to the node, and uploads what it lacks."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._core import values
from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.manifest import HINTS_FOLDER, UNKNOWN_VMID, Shipment
from ..module_utils._core.settings import parse_targets, parse_value
from ..module_utils._core.wire import SPOOL_PREFIX
from ..plugin_utils._run import compat
from ..plugin_utils._run.action import NodeAction
from ..plugin_utils._source.secrets import secrets_of_inventory
from ..plugin_utils._source.snapshot import Snapshot
from ..plugin_utils._source.sources import Sources

# Another run that starts on the same container clears uploads that look abandoned, and may take ours.
_ATTEMPTS = 3
_SENT_UNASKED_BYTES = 8 << 20  # travel about as fast as the module can be asked whether they are needed


class ActionModule(NodeAction):
    """Calls the module, and again with archives if it says that some are missing."""

    module = "pct_deploy"
    _sent_bytes = 0
    _upload_trouble = "it was gone when the module looked"

    def carry_out(self, options: dict[str, Any]) -> dict[str, Any]:
        name = parse_value("snapshot", values.name, options.get("snapshot") or compat.task_id(self._task))
        targets = parse_targets(options)
        sources = Sources(
            Snapshot(compat.temporary_folder(name)),
            [target.settings for target in targets if not target.settings.deployment],
            self.own_files(),
            lambda: secrets_of_inventory(self._variables),
        )
        vmid = next((target.container for target in targets if isinstance(target.container, int)), UNKNOWN_VMID)
        first = options.get("state") not in ("switched", "started")
        shipment = sources.described(first)
        if first and sources.names and sources.size <= _SENT_UNASKED_BYTES and not self._task.check_mode:
            shipment = self._upload(shipment, sources, sources.names, vmid, unless_staged=True)
        result = self._call_with(options, shipment)
        missing: set[str] = set()
        for _attempt in range(_ATTEMPTS):
            if not result.get("missing"):
                break
            missing.update(result["missing"])
            shipment = self._upload(sources.described(first=False), sources, missing, vmid)
            if shipment["spool"]:
                result = self._call_with(options, shipment)
        if result.get("missing"):
            raise GpuOpsError("upload_failed", f"the archive did not reach the node: {self._upload_trouble}")
        result.update(snapshot=name, sent_bytes=self._sent_bytes)
        if self._task.diff:
            result["diff"] = {"prepared": "\n".join(_diff_lines(result))}
        return result

    def _call_with(self, options: dict[str, Any], shipment: Shipment) -> dict[str, Any]:
        result = self.call_node(options, shipment=shipment)
        if shipment["spool"] and not result.get("containers"):  # the module ended before it took the upload over
            self._remove_spool(shipment["spool"])
        return result

    def _upload(
        self, shipment: Shipment, sources: Sources, names: Collection[str], vmid: int, unless_staged: bool = False
    ) -> Shipment:
        """Copies archives to a new folder on the node, and adds them to the shipment if they arrive.

        The folder belongs to the login user, who may not be root.
        """
        command = f"mktemp -d {SPOOL_PREFIX}.{vmid}.XXXXXXXX"
        if unless_staged:
            command = f"grep -rqs {sources.content} {HINTS_FOLDER} || {command}"
        made = self._low_level_execute_command(command, sudoable=False)
        spool = next((word for word in made["stdout"].split() if word.startswith(SPOOL_PREFIX)), None)
        if not spool:
            self._upload_trouble = made["stderr"] or made["stdout"] or self._upload_trouble
            return shipment
        try:
            archives, bundled = sources.pack(names)
            for name, archive in archives.items():
                if archive.size > _SENT_UNASKED_BYTES:
                    self.show_progress(f"sending {archive.size / 2**20:.0f} MiB")
                self._transfer_file(archive.path, f"{spool}/{name}.tar")
        except (GpuOpsError, AnsibleConnectionFailure):
            self._remove_spool(spool)
            raise
        except AnsibleError as error:
            self._remove_spool(spool)
            self._upload_trouble = str(error.message)[-300:]
            return shipment
        self._sent_bytes += sum(archive.size for archive in archives.values())
        uploads = {name: (f"{spool}/{name}.tar", archive.sha256, archive.size) for name, archive in archives.items()}
        return {**shipment, "spool": spool, "uploads": uploads, "bundled": bundled}

    def _remove_spool(self, spool: str) -> None:
        with suppress(AnsibleError):
            self._low_level_execute_command(f"rm -rf {shlex.quote(spool)}", sudoable=False)


def _diff_lines(result: Mapping[str, Any]) -> list[str]:
    return [
        f"container {container['vmid']}: {change['change']:<7} {change['path']}"
        for container in result.get("containers", ())
        for change in container.get("changes", ())
    ]
