"""Tells the node which files the controller has, and saves those that the node sends."""

from __future__ import annotations

import glob
import os
import shutil
import time
from contextlib import ExitStack
from typing import Any

from ..module_utils._core.failure import GpuOpsError, failure
from ..module_utils._core.mask import mask_result
from ..module_utils._core.results.node import ContainerResult
from ..module_utils._core.settings import Target
from ..module_utils._core.text import byte_size
from ..plugin_utils._calls.action import summarised_again
from ..plugin_utils._calls.arrivals import WRITE_ADVICE, Arrivals
from ..plugin_utils._calls.job_copies import RUNS, JobCopies
from ..plugin_utils._calls.streaming import Messages, StreamingAction
from ..plugin_utils._source.fetched import make_results_folder

_PROGRESS_SECONDS = 5


class ActionModule(StreamingAction):
    module = "pct_fetch"
    playbook = "fetch"
    option_sets = ("job_name", "fetch")

    def carry_out(self) -> dict[str, Any]:
        self._arrivals: dict[str, Arrivals] = {}  # by "vmid/job"
        self._shown_at = time.monotonic()
        try:
            free = {dest: _free_bytes(dest) for dest in {target.settings.fetch.dest for target in self.targets}}
            self._copies = {
                f"{target.settings.fetch.dest}/{job}": self._read_copies(target.settings.fetch.dest, job)
                for target in self.targets
                for job in self._fetched_before(target)
            }
            copies = {key: found.for_the_node() for key, found in self._copies.items()}
            result = self.call_streaming(self._receive, free=free, copies=copies)
        except OSError as error:
            raise GpuOpsError("write_failed", f"saving on the controller failed: {error}", WRITE_ADVICE) from None
        if not result.get("containers"):
            return result
        for container in result["containers"]:
            if "fetched" in container:
                self._confirm(container)
        return summarised_again(result)

    def _confirm(self, container: ContainerResult) -> None:
        """Adds the folders to a job's result, and a failure unless all that was sent has been saved."""
        fetched = container["fetched"]
        job = f"{container['vmid']}/{fetched['job']}"
        if self._task.check_mode:
            names = [(container["vmid"], fetched["job"]), (container["name"], fetched["job"])]
            target = next(each for each in self.targets if (each.container, each.settings.job.name) in names)
            fetched["folder"] = self._folder(target.settings.fetch.dest, job)
            return
        arrivals = self._arrivals.get(job)
        failures = arrivals.failures if arrivals else []
        if arrivals and arrivals.folder:
            fetched["folder"], fetched["copy"] = arrivals.folder, arrivals.copy
            container["changed"] |= arrivals.changed
        else:
            failures = failures or [failure("unreachable", "not all files reached the controller")]
            del container["fetched"]
        container["failures"] += mask_result([found.as_result() for found in failures])

    def _folder(self, dest: str, job: str = "") -> str:
        return os.path.join(_absolute(dest), self.task_vars["inventory_hostname"], job)

    def _fetched_before(self, target: Target) -> set[str]:
        """Lists each "vmid/job" that the target may be. Only the node knows the VMID of a container's name."""
        top, name = glob.escape(self._folder(target.settings.fetch.dest)), target.settings.job.name
        vmid = target.container if isinstance(target.container, int) else "*"
        paths = (path for ending in ("", RUNS) for path in glob.glob(f"{top}{vmid}/{name}{ending}"))
        return {f"{path.split('/')[-2]}/{name}" for path in paths}

    def _read_copies(self, dest: str, job: str) -> JobCopies:
        return JobCopies(self._folder(dest, job), lambda: self._show_now_and_then("reading the earlier copies"))

    def _show_now_and_then(self, line: str) -> None:
        if time.monotonic() - self._shown_at >= _PROGRESS_SECONDS:
            self.show_progress(line)
            self._shown_at = time.monotonic()

    def _receive(self, messages: Messages) -> None:
        total = received = 0
        with ExitStack() as at_the_end:
            for message, data in messages:
                job = message["job"]
                if "begin" in message:
                    dest = message["dest"]
                    make_results_folder(_absolute(dest), self.task_vars["inventory_hostname"])
                    self._arrivals[job] = Arrivals(self._copies.get(f"{dest}/{job}") or self._read_copies(dest, job))
                    at_the_end.callback(self._arrivals[job].close)
                    total += message["total"]
                self._arrivals[job].take(message, data)
                if data:
                    received += len(data)
                    self._show_now_and_then(f"fetched {byte_size(min(received, total))} of {byte_size(total)}")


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
