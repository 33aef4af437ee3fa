"""Tells the node which phases of a start or a replacement to carry out for each job."""

from __future__ import annotations

import uuid
from typing import Any, ClassVar

from ..module_utils._core import values
from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.request import PHASES, Phase, Request
from ..module_utils._core.settings import Target
from ..plugin_utils._calls.action import NodeAction, Result
from ..plugin_utils._play import requests
from ..plugin_utils._play.node import NodePlay, peers_of
from ..plugin_utils._settings import parsers

_PHASES_OF_STATE: dict[str, tuple[Phase, ...]] = {
    "tested": ("smoke",),
    "started": ("launch", "prove"),
    "replaced": PHASES,
    "resumed": ("stop", "verify"),
}


class ActionModule(NodeAction):
    module = "pct_job"
    playbook = "job"
    option_sets = ("locking", "job", "verdict", "scope")
    own_options: ClassVar[dict[str, Any]] = {
        "state": (parsers.choice(*_PHASES_OF_STATE), "started"),
        "phases": (values.texts, None),
    }
    by_pct = True

    @property
    def _phases(self) -> tuple[Phase, ...]:
        return self.options["phases"] or _PHASES_OF_STATE[self.options["state"]]

    def step_name(self, node: NodePlay) -> str:
        return f"{self.options['state']} {self._phases[0]}"

    def is_last_step(self, node: NodePlay) -> bool:
        return "prove" in self._phases and self.options["state"] != "resumed"

    def step_targets(self, node: NodePlay) -> list[Target]:
        if self.options["state"] == "resumed":
            batch = [] if "stop" in self._phases else peers_of(node, self.task_vars).batch
            return requests.resumes(node, self._phases, batch)
        if self.options["state"] != "replaced" or node.failures:
            return super().step_targets(node)
        if "stage" not in node.steps or (node.setup["together"] and "ranks" not in node.steps):
            raise GpuOpsError("step_failed", "the task that stages and checks the code did not run to its end")
        return requests.replacements(node, self._phases)

    def takes_verdict(self, target: Target) -> bool:
        request = target.request
        return bool(request and "verify" in request.phases and request.purpose != "undo" and not self._task.check_mode)

    def carry_out(self) -> Result:
        if self.options["state"] in ("tested", "started") and not self.options["phases"]:
            request = Request(uuid.uuid4().hex, "start", self._phases, group="all")
            self.targets = [target._replace(request=request) for target in self.targets]
        elif not self.node:
            seen = "phases, and the states replaced and resumed, are only for the roles of this collection"
            raise GpuOpsError("bad_input", seen, "To replace a job, use the role gpu_redeploy.")
        return self.call_node()
