"""Describes the sources to the node, and uploads what it lacks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._core import values
from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.manifest import UNKNOWN_VMID, Shipment
from ..module_utils._core.settings import Target
from ..module_utils._core.wire import SPOOL_PREFIX
from ..plugin_utils._calls.action import NodeAction
from ..plugin_utils._files import temporary_folder
from ..plugin_utils._play.node import NodePlay
from ..plugin_utils._settings import parsers
from ..plugin_utils._source.play_files import PlayFiles, keys_of_inventory, play_files
from ..plugin_utils._source.snapshot import Snapshot
from ..plugin_utils._source.sources import Sources

# Another run that starts on the same container clears uploads that look abandoned, and may take ours.
_ATTEMPTS = 4
_SENT_UNASKED_BYTES = 8 << 20  # sending this much takes no longer than asking the node whether it is needed


class ActionModule(NodeAction):
    """Calls the module. If the module lacks some archives, uploads them and calls it again."""

    module = "pct_deploy"
    playbook = "deploy"
    option_sets = ("locking", "sources", "job", "victims", "verdict")
    own_options: ClassVar[dict[str, Any]] = {
        "state": (parsers.choice("staged", "present", "switched"), "present"),
        "restart": (parsers.choice("never", "changed", "always"), "never"),
        "snapshot": (values.name, None),
    }
    _sent_bytes = 0

    def step_name(self, node: NodePlay) -> str:
        return "switch" if self.options["state"] == "switched" else "stage"

    def is_last_step(self, node: NodePlay) -> bool:
        return bool(self.options["state"] != "staged")

    def step_targets(self, node: NodePlay) -> list[Target]:
        if self.options["state"] == "switched" and not node.failures and "ranks" not in node.steps:
            raise GpuOpsError("step_failed", "the task that waits for the other nodes did not run to its end")
        return [] if self.options["state"] == "switched" and node.setup["check_mode"] else super().step_targets(node)

    def carry_out(self) -> dict[str, Any]:
        node, targets = self.node, self.targets
        name = self.options["snapshot"] or (node.setup["task"] if node else str(self._task._uuid))
        self.options["purpose"] = node.playbook if node else "restart" if targets[0].settings.deployment else "redeploy"
        self.options["lineup"] = node.said("ranks", "lineup") if node else None
        snapshot = Snapshot(temporary_folder(name))
        shipping = [target.settings for target in targets if not target.settings.deployment]
        has_folder = any(settings.deploy.src for settings in shipping)
        sources = Sources(snapshot, shipping, self._play_files(snapshot) if has_folder else None)
        vmid = next((target.container for target in targets if isinstance(target.container, int)), UNKNOWN_VMID)
        was_staged = self.options["state"] == "switched"
        unasked = sources.size <= _SENT_UNASKED_BYTES and not (was_staged or self._task.check_mode)
        wanted = set(sources.names if unasked else ())
        for attempts_left in reversed(range(_ATTEMPTS)):
            shipment = sources.described()
            try:
                shipment = self._upload(sources, wanted, vmid) if wanted else shipment
            except GpuOpsError as error:  # the containers may need none of it, and the next try may succeed
                if error.failure.code != "upload_failed" or not attempts_left:
                    raise
            result = self.call_node(shipment=shipment)
            if shipment["spool"] and not result.get("containers"):  # the module ended before it took the upload over
                self.remove_spool(shipment["spool"])
            if not result.get("missing"):
                break
            wanted.update(result["missing"])
        else:
            raise GpuOpsError("upload_failed", "the archive was gone when the module looked for it on the node")
        result.update(snapshot=name, sent_bytes=self._sent_bytes)
        if self._task.diff:
            result["diff"] = {"prepared": "\n".join(_diff_lines(result))}
        return result

    def _play_files(self, snapshot: Snapshot) -> PlayFiles:
        """Lists the play's files once for this node, so that its later calls see the same source."""
        known = snapshot.once(("keys",), lambda: keys_of_inventory(self.task_vars))
        known += self.node.setup["hooks"].values() if self.node else ()
        arguments = (self.task_vars, self._loader, self._templar, self._connection, known)
        return PlayFiles(*snapshot.once(("play", self.task_vars["inventory_hostname"]), lambda: play_files(*arguments)))

    def _upload(self, sources: Sources, names: Collection[str], vmid: int) -> Shipment:
        """Copies archives to a new folder on the node, and returns the shipment that has them."""
        archives, bundled = sources.pack(names)
        spool = self.make_spool(f"{SPOOL_PREFIX}.{vmid}", "upload_failed")
        try:
            for name, archive in archives.items():
                if archive.size > _SENT_UNASKED_BYTES:
                    self.show_progress(f"sending {archive.size / 2**20:.0f} MiB")
                self._transfer_file(archive.path, f"{spool}/{name}.tar")
        except AnsibleError as error:
            self.remove_spool(spool)
            if isinstance(error, AnsibleConnectionFailure):
                raise
            raise GpuOpsError(
                "upload_failed", f"the archive did not reach the node: {str(error.message)[-300:]}"
            ) from None
        self._sent_bytes += sum(archive.size for archive in archives.values())
        uploads = {name: (f"{spool}/{name}.tar", archive.sha256, archive.size) for name, archive in archives.items()}
        return {**sources.described(), "spool": spool, "uploads": uploads, "bundled": bundled}


def _diff_lines(result: Mapping[str, Any]) -> list[str]:
    return [
        f"container {container['vmid']}: {change['change']:<7} {change['path']}"
        for container in result.get("containers", ())
        for change in container.get("changes", ())
    ]
