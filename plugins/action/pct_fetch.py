"""Tells the node which files the controller has, and saves those that the node sends."""

from __future__ import annotations

import glob
import os
import shutil
import time
from contextlib import ExitStack
from typing import Any

from ..module_utils._core.failure import GpuOpsError, failure
from ..module_utils._core.results.node import ContainerResult
from ..module_utils._core.settings import Settings
from ..module_utils._core.stream import Copies
from ..module_utils._core.text import byte_size
from ..plugin_utils._calls.action import summarised_again
from ..plugin_utils._calls.arrivals import Arrivals, copies_in
from ..plugin_utils._calls.streaming import Messages, StreamingAction
from ..plugin_utils._source.fetched import make_results_folder

_PROGRESS_SECONDS = 5


class ActionModule(StreamingAction):
    module = "pct_fetch"
    playbook = "fetch"
    option_sets = ("job_name", "fetch")

    def carry_out(self) -> dict[str, Any]:
        targets = {target.container: target.settings for target in self.targets}
        self._arrivals: dict[int, Arrivals] = {}
        try:
            free = {settings.fetch.dest: _free_bytes(settings.fetch.dest) for settings in targets.values()}
            copies = dict(found for target in targets.items() for found in self._copies(*target))
            result = self.call_streaming(self._receive, free=free, copies=copies)
        except OSError as error:
            advice = "Check that path and the free space in gpu_fetch_dest, then run fetch.yml again."
            raise GpuOpsError("write_failed", f"saving on the controller failed: {error}", advice) from None
        if not result.get("containers"):
            return result
        for container in result["containers"]:
            if "fetched" in container:
                self._confirm(container, targets.get(container["vmid"]) or targets[container["name"]])
        return summarised_again(result)

    def _confirm(self, container: ContainerResult, settings: Settings) -> None:
        """Adds the folder to a container's result, or a failure unless every file that was sent has been saved."""
        vmid, fetched = container["vmid"], container["fetched"]
        fetched["folder"] = self._folder(settings.fetch.dest, vmid, settings.job.name)
        saved = self._arrivals[vmid].saved if vmid in self._arrivals else 0
        if saved != fetched["files"] and not self._task.check_mode:
            seen = f"only {saved} of {fetched['files']} files reached the controller"
            container["failures"].append(failure("unreachable", seen).as_result())
            del container["fetched"]

    def _folder(self, dest: str, *below: int | str) -> str:
        return os.path.join(_absolute(dest), self.task_vars["inventory_hostname"], *map(str, below))

    def _copies(self, container: int | str, settings: Settings) -> list[tuple[str, Copies]]:
        """Lists what earlier runs fetched, by "dest/vmid/job". Only the node knows the VMID of a container's name."""
        top, vmid = self._folder(settings.fetch.dest), container if isinstance(container, int) else "*"
        folders = glob.glob(f"{glob.escape(top)}/{vmid}/{settings.job.name}")
        return [(f"{settings.fetch.dest}/{os.path.relpath(folder, top)}", copies_in(folder)) for folder in folders]

    def _receive(self, messages: Messages) -> None:
        total = received = 0
        shown_at = time.monotonic()
        with ExitStack() as at_the_end:
            for message, data in messages:
                vmid = message["vmid"]
                if "total" in message:
                    make_results_folder(_absolute(message["dest"]), self.task_vars["inventory_hostname"])
                    self._arrivals[vmid] = Arrivals(self._folder(message["dest"], vmid, message["job"]))
                    at_the_end.callback(self._arrivals[vmid].drop_partial)
                    total += message["total"]
                    shown_at = time.monotonic() - _PROGRESS_SECONDS
                else:
                    self._arrivals[vmid].take(message, data)
                    received += len(data)
                if total and time.monotonic() - shown_at >= _PROGRESS_SECONDS:
                    done = f"fetched {byte_size(received)} of" if received else "fetching"
                    self.show_progress(f"{done} {byte_size(total)}")
                    shown_at = time.monotonic()


def _absolute(dest: str) -> str:
    return os.path.abspath(os.path.expanduser(dest))


def _free_bytes(dest: str) -> int:
    """Measures the room in gpu_fetch_dest, which need not exist yet."""
    folder = _absolute(dest)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        seen = f"gpu_fetch_dest is {dest}, and {folder} is not a folder that can be written to"
        raise GpuOpsError("bad_input", seen, "Give it a folder on the machine that runs Ansible.")
    return shutil.disk_usage(folder).free
