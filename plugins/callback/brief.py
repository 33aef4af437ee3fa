# GNU General Public License v3.0+ (see LICENSE)

from __future__ import annotations

DOCUMENTATION = r"""
name: brief
type: stdout
short_description: A line for each step, and the report
version_added: 1.1.0
author: The gpuops.proxmox developers (!UNKNOWN)
description:
  - Prints one line as each step of this collection ends, in place of Ansible's banners and YAML.
  - Your own plays and tasks, hooks included, are printed as the default callback prints them. With C(-v), all are.
extends_documentation_fragment:
  - default_callback
  - result_format_callback
requirements:
  - C(stdout_callback = gpuops.proxmox.brief) under C([defaults]) in C(ansible.cfg)
"""

import io
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ansible import constants, context
from ansible.plugins.callback import default

_COLLECTION = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
_OUR_FOLDERS = tuple(os.path.join(_COLLECTION, folder, "") for folder in ("playbooks", "roles"))
_MOST_NODES_PER_STEP = 8
_WITHOUT_AN_ANSWER = {"unreachable", "timeout", "step_failed"}  # so nobody knows what the node has changed


def _unpacked(result: Any) -> tuple[str, Any, dict[str, Any]]:
    """The host's name, the task and the values of a result. They have public names from ansible-core 2.19 on."""
    if hasattr(result, "task"):
        return result.host.get_name(), result.task, result.result
    return result._host.get_name(), result._task, result._result


def _title(task: Any) -> str:
    return str(task.get_name()).rpartition(" : ")[2]


def _is_ours(play_or_task: Any) -> bool:
    """Whether a play or task is in one of this collection's files, or is the check that Ansible adds to our roles."""
    if getattr(play_or_task, "action", None) == "ansible.builtin.validate_argument_spec":
        return bool(play_or_task.get_name().startswith("gpuops.proxmox."))
    file: str = play_or_task.get_path().rpartition(":")[0]
    return os.path.realpath(file).startswith(_OUR_FOLDERS)


class CallbackModule(default.CallbackModule):
    """Prints as the default callback does, except for this collection's own plays and tasks."""

    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpuops.proxmox.brief"

    def __init__(self) -> None:
        super().__init__()
        self._nodes_shown = 0
        self._needs_recap = False  # our report has all that the recap would say of our own plays
        self._changed_and_failed: set[str] = set()  # Ansible does not count what a failed task has changed
        self._lost_a_node = False
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # otherwise a CI log gets no progress until the end

    def _is_brief(self, play_or_task: Any) -> bool:
        return not self._display.verbosity and _is_ours(play_or_task)

    def _unless_brief(self, as_usual: Callable[[Any], None], result: Any) -> None:
        _node, task, _values = _unpacked(result)
        if not self._is_brief(task):
            as_usual(result)

    def _show_step(self, node: str, title: str, step: Mapping[str, Any]) -> None:
        """Prints a step's line. Only the first few nodes get one: the report has every node."""
        self._nodes_shown += 1
        if self._nodes_shown <= _MOST_NODES_PER_STEP:
            color = constants.COLOR_CHANGED if step.get("changed") else constants.COLOR_OK
            self._display.display(f"{node}: {title}: ok, {step['seconds']:.1f} s", color=color)
        elif self._nodes_shown == _MOST_NODES_PER_STEP + 1:
            self._display.display(f"{title}: continuing with the other nodes")

    def v2_playbook_on_play_start(self, play: Any) -> None:
        if self._is_brief(play):
            self._play = play  # the default callback needs it for a hook's tasks
        else:
            self._needs_recap = True
            super().v2_playbook_on_play_start(play)

    def v2_playbook_on_stats(self, stats: Any) -> None:
        if self._needs_recap:
            super().v2_playbook_on_stats(stats)
        elif (nodes := set(stats.processed) - {"localhost"} | set(stats.changed)) and not self._lost_a_node:
            title = "Nodes that would be changed" if context.CLIARGS.get("check") else "Nodes changed"
            self._display.display(f"{title}: {len({*stats.changed, *self._changed_and_failed})} of {len(nodes)}.")

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool) -> None:
        self._nodes_shown = 0
        if not self._is_brief(task):
            super().v2_playbook_on_task_start(task, is_conditional)

    def v2_playbook_on_include(self, included_file: Any) -> None:
        if self._display.verbosity:
            super().v2_playbook_on_include(included_file)

    def v2_runner_on_ok(self, result: Any) -> None:
        node, task, values = _unpacked(result)
        if not self._is_brief(task):
            super().v2_runner_on_ok(result)
            return
        self._handle_warnings(values)
        if "step" in values and "seconds" in values:
            self._show_step(node, _title(task), values)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        node, task, values = _unpacked(result)
        action = task.action.rpartition(".")[2]
        if self._is_brief(task) and ("step" in values or action == "assert"):
            codes = dict.fromkeys(found["code"] for found in values.get("failures", ()))
            self._changed_and_failed |= {node} if values.get("changed") else set()
            self._lost_a_node |= not _WITHOUT_AN_ANSWER.isdisjoint(codes)
            why = ", ".join(codes) or values.get("msg", "hidden by no_log")
            self._display.display(f"{node}: {_title(task)}: FAILED, {why}", color=constants.COLOR_ERROR)
        elif not (self._is_brief(task) and (action in ("gpu_settings", "fail") or "ok" in values)):  # as reported
            super().v2_runner_on_failed(result, ignore_errors)

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._unless_brief(super().v2_runner_on_skipped, result)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        self._unless_brief(super().v2_runner_item_on_ok, result)

    def v2_runner_item_on_failed(self, result: Any) -> None:
        self._unless_brief(super().v2_runner_item_on_failed, result)

    def v2_runner_item_on_skipped(self, result: Any) -> None:
        self._unless_brief(super().v2_runner_item_on_skipped, result)
