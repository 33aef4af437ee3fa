"""What the action plugins of the modules that run on a node do alike."""

from __future__ import annotations

import gc
from typing import Any

from ansible.plugins.action import ActionBase

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import mask
from ...module_utils._core.settings import container_entries, parse_only, parse_targets
from ...module_utils._core.wire import SEALED_OPTIONS, seal, summarise
from .variables import default_operator, hide_secrets, plain

_PRINTED = ("msg", "module_stdout", "module_stderr", "exception")


class NodeAction(ActionBase):
    """Options that may hold secrets travel sealed, which keeps them out of Ansible's output and the node's log."""

    module = ""
    _supports_async = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        gc.disable()  # this process ends with the task, and collecting doubles the time it takes to pack a module
        self._variables = task_vars or {}
        options = plain(self._task.args)
        options["operator"] = options.get("operator") or default_operator()
        try:
            _check_settings(options)
            return self.carry_out(options)
        except GpuOpsError as error:
            return dict(summarise([], [error.failure._replace(seen=mask(error.failure.seen)).as_result()]))
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def carry_out(self, options: dict[str, Any]) -> dict[str, Any]:
        """Does the module's work. A module that needs more than one call to the node overrides this."""
        return self.call_node(options)

    def call_node(self, options: dict[str, Any], **more: Any) -> dict[str, Any]:
        """Runs the module once. `more` travels sealed, beside the settings."""
        sealed = {name: value for name, value in options.items() if name in SEALED_OPTIONS}
        arguments = {name: value for name, value in options.items() if name not in SEALED_OPTIONS}
        arguments["sealed"] = seal({**sealed, **more})
        result: dict[str, Any] = self._execute_module(
            f"gpuops.proxmox.{self.module}", arguments, task_vars=self._variables
        )
        result.pop("invocation", None)
        if "failures" not in result:  # it crashed, and nothing has masked what it printed
            result.update({key: mask(result[key]) for key in _PRINTED if isinstance(result.get(key), str)})
        return result


def _check_settings(options: dict[str, Any]) -> None:
    """Parses the settings as the node will, so that a bad value needs no connection."""
    for entry in container_entries(options.get("containers"), options):
        hide_secrets(entry)
    parse_targets(options)
    parse_only(options.get("only"))
