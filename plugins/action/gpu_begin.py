"""Checks a node's variables and opens its run. It never fails, so that the node still gets a line in the report."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.plugins.loader import filter_loader, lookup_loader

from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.mask import mask, mask_all
from ..module_utils._core.settings import longest_step, parse_only, parse_target, require_source
from ..plugin_utils._run import variables

_MARGIN_SECONDS = 60


def _load_json_query() -> bool:
    try:
        return bool(find_spec("jmespath") and filter_loader.get("community.general.json_query"))
    except (AnsibleError, KeyError):  # which one depends on the version of Ansible
        return False


# Ansible imports this file before it forks a worker per node and task, so what is loaded here is loaded only once.
lookup_loader.get("gpuops.proxmox.containers", class_only=True)
_CAN_QUERY = _load_json_query()


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        run: dict[str, Any] = {
            "playbook": self._task.args["playbook"],
            "token": uuid.uuid4().hex,
            "began": time.time(),
            "check_mode": bool(self._task.check_mode),
            "operator": variables.default_operator(),
            "fleet": variables.Fleet()._asdict(),
            "serial": 0,
            "deadline": _MARGIN_SECONDS,
            "report_dir": None,
            "only": [],
            "containers": [],
            "failures": [],
            "login": self._login(task_vars),
        }
        try:
            self._read(run, task_vars)
        except GpuOpsError as error:
            run["failures"] = [mask_all(error.failure._asdict())]
        return run

    def _read(self, run: dict[str, Any], task_vars: Mapping[str, Any]) -> None:
        """What the report and the other nodes depend on comes first."""
        shared = variables.read_variables(task_vars, self._templar, variables.RUN_VARIABLES[1:])
        run["operator"] = mask(str(shared.get("gpu_operator") or run["operator"]))
        run["report_dir"] = _writable(variables.report_folder(shared))
        fleet = variables.fleet_of(shared)
        run.update(fleet=fleet._asdict(), serial=fleet.batch if fleet.mode == "rolling" else 0)
        run["only"] = parse_only(shared.get("gpu_only"))
        if not _CAN_QUERY:  # or it would show only at the verdict, after the kill
            raise GpuOpsError("controller_incomplete", "the controller lacks community.general or jmespath")
        variables.refuse_vague_limit(task_vars)
        variables.refuse_misspellings(task_vars)
        targets = [
            parse_target(entry)
            for entry in variables.chosen_entries(variables.read_variables(task_vars, self._templar))
        ]
        run["containers"] = [target.container for target in targets]
        for _container, settings in targets:
            if settings.deployment and run["playbook"] in ("deploy", "redeploy", "restart"):
                raise GpuOpsError(
                    "bad_input", f"gpu_rollback_to means nothing to {run['playbook']}", "Use rollback.yml."
                )
            if run["playbook"] in ("deploy", "redeploy"):
                require_source(settings)
            run["deadline"] = max(run["deadline"], int(longest_step(settings)) + _MARGIN_SECONDS)

    def _login(self, task_vars: Mapping[str, Any]) -> dict[str, Any]:
        """For the commands that the report offers to paste."""
        login = {"host": task_vars["inventory_hostname"]}
        for key in ("host", "user", "port"):
            with suppress(GpuOpsError):  # the connection itself will report that
                login[key] = variables.read_variables(task_vars, self._templar, [f"ansible_{key}"]).get(
                    f"ansible_{key}", login.get(key)
                )
        return login


def _writable(folder: str | None) -> str | None:
    if folder:
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
        if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise GpuOpsError("bad_input", f"gpu_report_dir is {folder}, which is not a folder that can be written to")
    return folder
