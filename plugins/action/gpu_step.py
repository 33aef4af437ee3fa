"""Runs one step of a run on one node, if it is due, and keeps its result."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._core.deadlines import longest_call
from ..module_utils._core.failure import GpuOpsError
from ..module_utils._core.results.common import FailureResult
from ..module_utils._core.results.node import NodeResult
from ..module_utils._core.settings import parse_target
from ..module_utils._core.wire import summarise
from ..plugin_utils._report.assemble import node_result
from ..plugin_utils._run import action as _loaded_before_the_fork  # noqa: F401  pylint: disable=unused-import
from ..plugin_utils._run import compat
from ..plugin_utils._run.member import Member
from ..plugin_utils._run.node_run import NodeRun, result_of
from ..plugin_utils._run.pasting import on_node
from ..plugin_utils._run.state import failed_step
from ..plugin_utils._run.step import ON_FAILURE, Step
from ..plugin_utils._run.steps import CHECK_VARIABLES, due_cautions
from ..plugin_utils._run.workflows import final_failures

_NOT_DUE = {"skipped": True, "skip_reason": "The step is not due on this node."}
_MOST_FOLLOWED = 3  # nodes of a batch whose progress is shown. More would be unreadable, and each costs a connection
_MARGIN_SECONDS = 60  # for the connection, beyond the module's own deadline
_CLEAN_UP_SECONDS = 10
_QUIET = {"quiet": True}
_ANSIBLES_KEYS = ("ansible_facts", "diff", "warnings", "deprecations")  # the facts name the Python that was found


class _DeadlinePassed(BaseException):
    """Raised at a step's deadline. It is a BaseException, so that no `except Exception` in Ansible catches it."""


@contextmanager
def _deadline(seconds: int) -> Iterator[None]:
    def ring(*_arguments: object) -> None:
        raise _DeadlinePassed

    signal.signal(signal.SIGALRM, ring)
    # The alarm repeats, because the clean-up uses the same connection and may hang too.
    signal.setitimer(signal.ITIMER_REAL, seconds, _CLEAN_UP_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class ActionModule(ActionBase):
    """The task fails if its step does, and is skipped if the step is not due or an earlier one has failed."""

    _supports_async = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self._task_vars = task_vars or {}
        self._for_ansible: dict[str, Any] = {}
        member = Member(self._task_vars, self._templar.template)
        step = member.workflow.step(self._task.args["step"])
        outcome = self._task.args.get("outcome")
        if outcome == "failed":
            _keep_failure(member, step, self._task_vars)
        elif outcome == "passed":
            member.keep(step.name, summarise([], []))
        else:
            return {"step": step.name, "title": step.title, **self._run_step(member, step)}
        return dict(_QUIET)

    def _run_step(self, member: Member, step: Step) -> Mapping[str, Any]:
        node = member.node
        if step == ON_FAILURE:
            is_due = step.name in node.setup["hooks"] and final_failures(node)
            return _hook(node, step, final_failures(node)) if is_due else _NOT_DUE
        if node.setup["failures"] and step == member.workflow.steps_with(node.run["features"])[0]:
            return summarise([], node.setup["failures"])
        if member.workflow.failures_before(node, step.name) and not step.after_failure:
            return _NOT_DUE
        member.decide(step)
        if "result" in node.decision:
            result = node.decision.pop("result")
        elif not step.containers(node):
            return _QUIET if step == CHECK_VARIABLES else _NOT_DUE
        elif "halt" in node.decision and not step.after_failure:
            result = failed_step(
                "halted", f"stopped before the {step.name} step: {node.decision['halt']}{_left_down(node)}"
            )
        elif step.is_hook:
            return _hook(node, step, [])
        else:
            _show_cautions(node, step)
            result = self._call_module(member, step)
        if node.state["commands"] and any("log_path" in container for container in result["containers"]):
            node.state["commands"]["on_node"] = on_node(self._connection)
            node.state["commands"]["over_ssh"] = self._connection.transport == "ssh"
        member.keep(step.name, result)
        # Ansible would print all containers of a failed step, and the report shows them anyway.
        shown = summarise([], result["failures"]) if result["failures"] else result
        return {**self._for_ansible, **shown, "changed": result["changed"] and not step.dry_run}

    def _call_module(self, member: Member, step: Step) -> NodeResult:
        node = member.node
        targets = step.containers(node)
        try:
            entries = member.entries(targets)
            seconds = (
                int(max(longest_call(step.module, parse_target(each).settings) for each in entries)) + _MARGIN_SECONDS
            )
            options: dict[str, Any] = {"containers": entries, "operator": node.setup["operator"]}
            if requests := {str(each.names[0]): each.request._asdict() for each in targets if each.request}:
                options["requests"] = requests
            if node.setup["only"]:
                options["only"] = node.setup["only"]
            check_mode = step.dry_run or self._task.check_mode
            action = compat.action_for(self, f"gpuops.proxmox.{step.module}", options | step.options(node), check_mode)
            action.shows_progress = node.name in self._task_vars["ansible_play_batch"][:_MOST_FOLLOWED]
            with _deadline(seconds):
                answer = action.run(task_vars=self._task_vars)
            node.state["shown"] += action.last_shown
        except GpuOpsError as error:
            return summarise([], [error.failure.as_result()])
        except AnsibleConnectionFailure as error:
            return failed_step("unreachable", error.message)
        except _DeadlinePassed:
            return failed_step("timeout", f"{step.name}: the node did not answer within {seconds} s")
        self._for_ansible = {key: answer[key] for key in _ANSIBLES_KEYS if key in answer}
        return result_of(step.name, answer)


def _show_cautions(node: NodeRun, step: Step) -> None:
    """Shows what the staging has found, just before the stop. In check mode only the report shows it."""
    if step.name in ("replace", "reset") and not node.run["check_mode"]:
        for container in node.containers_of("stage"):
            for caution in due_cautions(node, container):
                Display().display(f"  {node.name} {container['vmid']} | Caution: {caution['text']}")


def _left_down(node: NodeRun) -> str:
    """Returns a sentence if a node in `together` mode has stopped its jobs and not launched them."""
    stopped = any("reached" in container for container in node.containers_of("reset"))
    return ". Its job has been stopped, and is down" if stopped and "launch" not in node.results else ""


def _hook(node: NodeRun, step: Step, failures: list[FailureResult]) -> dict[str, Any]:
    return {"hook": node.setup["hooks"][step.name], "so_far": node_result(node, failures)}


def _keep_failure(member: Member, step: Step, task_vars: Mapping[str, Any]) -> None:
    """Records the failure of a hook's task, or of a step that ended without a result, unless one is recorded."""
    if member.node.failures and step != ON_FAILURE:
        return
    with suppress(GpuOpsError):
        member.variables.entries(())  # reading the settings registers their secrets for masking
    task, result = task_vars.get("ansible_failed_task") or {}, task_vars.get("ansible_failed_result") or {}
    hidden = task.get("no_log") or result.get("_ansible_no_log")
    said = "its output is hidden by no_log" if hidden else f"{result.get('msg', '')} {result.get('stderr', '')}"
    if step.is_hook:
        name = task.get("name") or task.get("action", "a task")
        member.keep(step.name, failed_step("hook_failed", f"gpu_hook_{step.name}: {name}: {said}"))
    else:
        member.keep(step.name, failed_step("step_failed", f"{step.name}: {said}"))
