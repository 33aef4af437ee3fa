"""Has the node pack the logs that are to be saved, then fetches and unpacks them."""

from __future__ import annotations

import filecmp
import gzip
import os
import shutil
import tempfile
import zlib
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._core import values
from ..module_utils._core.failure import GpuOpsError, failure
from ..module_utils._core.results.logs import SPOOL_PREFIX, spooled_name
from ..module_utils._core.results.node import ContainerResult
from ..module_utils._core.settings import Settings, Target
from ..plugin_utils._calls.action import NodeAction, summarised_again
from ..plugin_utils._settings.options import parse_value
from ..plugin_utils._source.fetched import make_results_folder


class ActionModule(NodeAction):
    module = "pct_logs"
    playbook = "logs"
    option_sets = ("job_name", "logs")

    def carry_out(self) -> dict[str, Any]:
        saving = [target for target in self.targets if target.settings.logs.dest]
        if not saving or self._task.check_mode:
            return self._save_all(self.call_node(), saving, None)
        for target in saving:
            _make_folder(_dest_of(target.settings), self.task_vars["inventory_hostname"])
        spool = self.make_spool(SPOOL_PREFIX, "write_failed")
        try:
            return self._save_all(self.call_node(spool=spool), saving, spool)
        finally:
            self.remove_spool(spool)

    def _save_all(self, result: dict[str, Any], saving: list[Target], spool: str | None) -> dict[str, Any]:
        """Saves the logs of each container that has gpu_logs_dest, and adds the outcome to the module's result."""
        if not saving or not result.get("containers"):
            return result
        for container in result["containers"]:
            for named, settings, _request in saving:
                is_its_job = container.get("job_name", settings.job.name) == settings.job.name
                if is_its_job and named in (container["vmid"], container["name"]):
                    self._save_logs(container, settings, spool)
                    break
        return summarised_again(result)

    def _save_logs(self, container: ContainerResult, settings: Settings, spool: str | None) -> None:
        """Saves one container's logs. Without a spool, as in check mode, it only says where each would go."""
        node = self.task_vars["inventory_hostname"]
        folder = os.path.join(_dest_of(settings), node, f"{container['vmid']:d}", settings.job.name)
        for position, log in enumerate(container.get("logs", ())):
            # The container chose the name, and must not choose the folder.
            path = os.path.join(folder, parse_value("a log's name", values.name, log["name"]))
            if not spool:
                container["notes"].append(f"Would save run {log['run']} as {path}")
                container["changed"] = True
                continue
            try:
                packed = f"{spool}/{settings.job.name}.{spooled_name(container['vmid'], position)}"
                container["changed"] |= self._fetch(packed, path)
                log["saved_as"] = path
            except AnsibleConnectionFailure:
                raise
            except (AnsibleError, OSError, EOFError, zlib.error) as error:
                advice = "Check free space in gpu_logs_dest, then run again."
                container["failures"].append(
                    failure("write_failed", f"saving {path} failed: {error}", advice).as_result()
                )

    def _fetch(self, packed_on_node: str, path: str) -> bool:
        """Replaces a file with a log from the node, whole or not at all, and says whether that changed it."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".") as scratch:
            packed, unpacked = os.path.join(scratch, "log.gz"), os.path.join(scratch, "log")
            self._connection.fetch_file(packed_on_node, packed)
            with gzip.open(packed) as source, open(unpacked, "wb") as target:
                shutil.copyfileobj(source, target)
            if os.path.exists(path) and filecmp.cmp(unpacked, path, shallow=False):
                return False
            os.chmod(unpacked, 0o600)
            os.replace(unpacked, path)
        return True


def _dest_of(settings: Settings) -> str:
    return os.path.abspath(os.path.expanduser(settings.logs.dest or ""))


def _make_folder(folder: str, node: str) -> None:
    """Checks that gpu_logs_dest is writable, before the node spends minutes on a large log."""
    try:
        make_results_folder(folder, node)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        seen = f"gpu_logs_dest is {folder}, which cannot be written: {error.strerror}"
        raise GpuOpsError("bad_input", seen, "Give it a folder on the machine that runs Ansible.") from None
