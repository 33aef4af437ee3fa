"""The base of the action plugins whose modules run on a node."""

from __future__ import annotations

import gc
import shlex
import uuid
from collections import deque
from contextlib import nullcontext, suppress
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import mask
from ...module_utils._core.settings import container_entries, parse_only, parse_targets
from ...module_utils._core.wire import SEALED_OPTIONS, seal, summarise
from . import compat
from .follow import following
from .variables import default_operator, hide_secrets, plain

_PRINTED = ("msg", "module_stdout", "module_stderr", "exception")
_MOST_REMEMBERED = 200  # lines of progress


class NodeAction(ActionBase):
    """Calls a module. Options are sent sealed, which keeps secrets out of Ansible's output and the node's log."""

    module = ""
    shows_progress = False  # gpu_step sets it
    follows_node = True  # whether the module's lines of progress are fetched from the node
    _supports_async = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.last_shown: deque[str] = deque(maxlen=_MOST_REMEMBERED)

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

    def show_progress(self, line: str) -> None:
        """Prints a line of progress, if this node is one of those that are followed."""
        if self.shows_progress:
            self.last_shown.append(mask(line))
            Display().display(f"  {self._variables['inventory_hostname']} {mask(line)}")

    def make_spool(self, prefix: str, code: str) -> str:
        """Makes a folder on the node for files on their way. It belongs to the login user, who may not be root."""
        made = self._low_level_execute_command(f"mktemp -d {prefix}.XXXXXXXX", sudoable=False)
        spool: str | None = next((word for word in made["stdout"].split() if word.startswith(prefix)), None)
        if not spool:
            seen = f"mktemp failed on the node: {made['stderr'] or made['stdout']}"
            raise GpuOpsError(code, seen, "Check free space in /var/tmp on the node, then run again.")
        return spool

    def remove_spool(self, spool: str) -> None:
        """Removes such a folder, if the node can still be reached."""
        with suppress(AnsibleError):
            self._low_level_execute_command(f"rm -rf {shlex.quote(spool)}", sudoable=False)

    def own_files(self) -> list[str]:
        """The files and folders that this run's inventory and variables may have come from."""
        return compat.variable_sources(self._task, self._variables, self._templar.template)

    def call_node(self, options: dict[str, Any], **more: Any) -> dict[str, Any]:
        """Runs the module once. `more` travels sealed, beside the settings."""
        sealed = {name: value for name, value in options.items() if name in SEALED_OPTIONS}
        arguments = {name: value for name, value in options.items() if name not in SEALED_OPTIONS}
        call = uuid.uuid4().hex if self.shows_progress and self.follows_node else None
        arguments["sealed"] = seal({**sealed, **more, "progress": call})
        with following(call, self._low_level_execute_command, self.show_progress) if call else nullcontext():
            result: dict[str, Any] = self._execute_module(
                f"gpuops.proxmox.{self.module}", arguments, task_vars=self._variables
            )
        result.pop("invocation", None)
        if "failures" not in result:  # it crashed, and nothing has masked what it printed
            result.update({key: mask(result[key]) for key in _PRINTED if isinstance(result.get(key), str)})
        return result


def summarised_again(result: dict[str, Any]) -> dict[str, Any]:
    """Updates a module's result after the action plugin has added changes or failures to its containers."""
    of_node = [found for found in result["failures"] if not found.get("vmid")]
    return {**result, **summarise(result["containers"], of_node)}


def _check_settings(options: dict[str, Any]) -> None:
    """Parses the settings as the node will, so that a bad value needs no connection."""
    for entry in container_entries(options.get("containers"), options):
        hide_secrets(entry)
    parse_targets(options)
    parse_only(options.get("only"))
