"""Refuses to remove a job that nobody has named."""

from __future__ import annotations

from typing import Any

from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.settings import container_entries
from ..plugin_utils._run.action import NodeAction


class ActionModule(NodeAction):
    module = "pct_remove"

    def carry_out(self, options: dict[str, Any]) -> dict[str, Any]:
        if not all("job_name" in entry for entry in container_entries(options.get("containers"), options)):
            advice = "Name the job with -e gpu_job_name=NAME. status.yml lists the jobs."
            raise GpuOpsError("bad_input", "gpu_job_name is not set, and no job is removed by default", advice)
        return self.call_node(options)
