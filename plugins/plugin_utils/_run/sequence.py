"""Where one node stands in a run, worked out from the results that its steps registered. No I/O."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...module_utils._core.failure import failure
from ...module_utils._core.mask import mask, shorten

_RESTART = ("stage", "reset", "switch", "smoke", "launch", "start")
STEPS = {
    "variables": (),
    "reset": ("look", "reset"),
    "verify": ("verify",),
    "status": ("status",),
    "deploy": ("stage", "switch"),
    "job": ("smoke", "start"),
    "redeploy": _RESTART,
    "restart": _RESTART,
    "rollback": _RESTART,
}
_REGISTERED_AS = {
    "look": "__gpu_reset_look",
    "reset": "__gpu_reset_result",
    "verify": "__gpu_verify_reading",
    "status": "__gpu_verify_status",
    "stage": "__gpu_deploy_staged",
    "switch": "__gpu_deploy_switched",
    "smoke": "__gpu_job_tested",
    "launch": "__gpu_job_launched",
    "start": "__gpu_job_started",
}

Fault = dict[str, Any]


def fault(code: str, seen: str) -> Fault:
    return failure(code, shorten(mask(seen[:4000]), 500))._asdict()


def _failures_of(step: str, result: Mapping[str, Any]) -> list[Fault]:
    if result.get("unreachable"):
        return [fault("unreachable", str(result.get("msg", "no connection")))]
    if "failures" not in result:
        said = f"{result.get('msg', '')} {str(result.get('module_stderr') or result.get('module_stdout') or '')[-300:]}"
        return [fault("timeout" if "Timeout (" in said or result.get("timedout") else "step_failed", f"{step}: {said}")]
    containers = result["containers"] if step == "verify" else ()
    return [
        *result["failures"],
        *({"vmid": each["vmid"], **found} for each in containers for found in each["findings"]),
    ]


class Progress:
    """A node is done only when every step that was due has a result without failures."""

    def __init__(self, variables: Mapping[str, Any], before: str | None = None) -> None:
        self.run: Mapping[str, Any] = variables.get("__gpu_run") or {}
        self.fleet: Mapping[str, Any] = variables.get("__gpu_fleet") or {}
        self.results: dict[str, Mapping[str, Any]] = {}
        self.failures: list[Fault] = list(self.run.get("failures", ()))
        self.pending: str | None = None  # the first step that is due and has not run
        if "token" not in self.run:
            self.failures.append(fault("step_failed", f"the run did not begin: {self.run.get('msg', 'no result')}"))
            return
        if self.run["token"] not in self.fleet.get("tokens", ()):  # left by an earlier playbook of this process
            self.fleet = {}
        for step in STEPS[self.run["playbook"]]:
            if self.failures or step == before:
                break
            if self.due(step) == []:
                continue
            result = variables.get(_REGISTERED_AS[step]) or {}
            if not result or result.get("skipped"):
                self.pending = step
                break
            self.results[step] = result
            self.failures += _failures_of(step, result)
        crash = variables.get("__gpu_crash") or {}
        if crash.get("token") == self.run["token"] and not self.failures:
            self.failures += _failures_of(crash["task"], {key: crash["result"].get(key) for key in ("msg", "timedout")})

    @property
    def together(self) -> bool:
        return bool(self.run["fleet"]["mode"] == "together")

    def staged(self) -> list[Mapping[str, Any]]:
        return list(self.results.get("stage", {}).get("containers", ()))

    def restarts(self, container: Mapping[str, Any]) -> bool:
        if self.together and self.run["playbook"] == "redeploy":
            return bool(self.fleet.get("restart", True))
        return bool(container.get("needs_restart"))

    @property
    def can_start_with_switch(self) -> bool:
        return "start" in STEPS[self.run["playbook"]] and all(
            each["needs_switch"] and self.restarts(each) and not each["has_smoke"] for each in self.staged()
        )

    def due(self, step: str) -> list[Mapping[str, Any]] | None:
        """The staged containers that this step is for. None means all that were chosen."""
        playbook = self.run["playbook"]
        alone = not self.together
        if not self.run["containers"] or (step in ("look", "launch") and alone):
            return []
        if self.run["check_mode"] and (
            step in ("switch", "launch") or (step in ("smoke", "start") and playbook != "job")
        ):
            return []
        if step == "start" and self.results.get("switch", {}).get("start_included"):
            return []
        if playbook == "deploy" and step == "switch":
            return [] if alone else self.staged()
        if step == "stage" or "stage" not in STEPS[playbook]:
            return None
        return [
            each
            for each in self.staged()
            if step == "start"
            or (step == "switch" and each["needs_switch"])
            or (self.restarts(each) and (step != "smoke" or each["has_smoke"]))
        ]

    def may_run(self, step: str) -> bool:
        return not (self.failures or self.pending or self.fleet.get("halt")) and self.due(step) != []

    def handover(self, step: str, container: Mapping[str, Any]) -> dict[str, Any]:
        """What earlier steps settled for this container, so that a concurrent run cannot change it in between."""
        settled: dict[str, Any] = {"devices": container["devices"]} if "devices" in container else {}
        if step == "launch":
            settled["wait"] = False
        if self.restarts(container):
            settled["token"] = self.run["token"]
        switched = [
            each for each in self.results.get("switch", {}).get("containers", ()) if each["vmid"] == container["vmid"]
        ]
        if step != "switch" or self.run["playbook"] in ("restart", "rollback"):
            settled["deployment"] = [container, *switched][-1]["deployment"]["number"]
        return settled

    def final_failures(self) -> list[Fault]:
        if self.failures or not self.pending:
            return self.failures
        halt = self.fleet.get("halt")
        if halt:
            return [fault("halted", f"stopped before the {self.pending} step: {halt}")]
        return [fault("step_failed", f"the {self.pending} step did not run")]
