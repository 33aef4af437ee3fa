"""The base of the action plugins whose modules run on a node."""

from __future__ import annotations

import base64
import fnmatch
import gc
import json
import shlex
import signal
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, ClassVar

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

from ...module_utils._core.deadlines import longest_call
from ...module_utils._core.failure import GpuOpsError, unknown_job
from ...module_utils._core.mask import mask, remember_environment, remember_identifiers, shorten_end
from ...module_utils._core.settings import Target, as_json
from ...module_utils._core.wire import summarise
from .._play.node import NodePlay, Step, node_failure, with_job_name
from .._play.pasting import on_node
from .._report.printing import show
from .._settings.host import Variables, default_operator, plain
from .._settings.jobs import ContainerJobs, Jobs, unchanged
from .._settings.options import OPTION_SETS, container_entry, container_items, parse_option, parse_value, unknown_name
from .._settings.parsers import is_glob
from .._settings.playbooks import PLAYBOOKS
from .follow import following
from .readings import readings_of

Result = dict[str, Any]

_PRINTED = ("msg", "module_stdout", "module_stderr", "exception")
_MOST_REMEMBERED = 200  # lines of progress
_MOST_FOLLOWED = 3  # nodes of a batch whose progress is shown. More would be unreadable, and each costs a connection
_MARGIN_SECONDS = 60  # for the connection, beyond the module's own deadline
_CLEAN_UP_SECONDS = 10


class _DeadlinePassed(BaseException):
    """Raised at a step's deadline. It is a BaseException, so that no `except Exception` in Ansible catches it."""


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    def ring(*_arguments: object) -> None:
        raise _DeadlinePassed

    signal.signal(signal.SIGALRM, ring)
    # The alarm repeats, because the clean-up uses the same connection and may hang too.
    signal.setitimer(signal.ITIMER_REAL, seconds, _CLEAN_UP_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


class NodeAction(ActionBase):
    """Calls a module with finished settings, which come from the task's options or, in a role, from gpu_settings.

    They are sent sealed, which keeps secrets out of Ansible's output and the node's log.
    """

    module = ""
    playbook = ""  # the one that chooses a job as this module does
    option_sets: tuple[str, ...] = ()  # as its documentation extends them
    own_options: ClassVar[Mapping[str, tuple[Callable[[object], Any], Any]]] = {}  # the parser and default of each
    by_pct = False  # a call that stops a job or proves the GPUs free enters with pct exec, any other with lxc-attach
    is_streamed = False  # whether its lines come through a stream, and not through the node's file of progress
    _supports_async = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        gc.disable()  # this process ends with the task, and collecting doubles the time it takes to pack a module
        self.task_vars = task_vars or {}
        self.node = NodePlay.of_task(self.task_vars) if "settings" in self._task.args else None
        self._shown: deque[str] = deque(maxlen=_MOST_REMEMBERED)
        given = {name: plain(value) for name, value in self._task.args.items() if name != "settings"}
        try:
            self.options = self._own_options(given)
            if self.node:
                return self._run_step(self.node)
            self.targets, self._only = self._targets_from(given), parse_option("only", given.get("only")) or []
            self._operator, self._shows_progress = given.get("operator") or default_operator(), self.is_streamed
            return self._call()
        except GpuOpsError as error:
            return _failed(error)

    def carry_out(self) -> Result:
        """Does the module's work. A module that needs more than one call to the node overrides this."""
        return self.call_node()

    def step_name(self, node: NodePlay) -> str:
        """Names the step that this task is in a role."""
        return node.playbook

    def is_last_step(self, node: NodePlay) -> bool:
        """Whether a node that has passed this step has done all that its playbook is for."""
        return True

    def step_targets(self, node: NodePlay) -> list[Target]:
        """Lists what the step has to work on. Nothing is, once an earlier step has failed."""
        return [] if node.failures else node.targets

    def takes_verdict(self, target: Target) -> bool:
        """Whether the call has to show this target's GPUs free."""
        return False

    def _own_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        known = [*self.own_options, *(name for each in ("targets", *self.option_sets) for name in OPTION_SETS[each])]
        for name in given.keys() - {*known, "env"}:  # any module masks the values of env
            raise unknown_name("option of this module:", name, known)
        return {
            name: default if given.get(name) is None else parse_value(name, parse, given[name])
            for name, (parse, default) in self.own_options.items()
        }

    def _targets_from(self, given: Mapping[str, Any]) -> list[Target]:
        targets = []
        for item in container_items(given.get("containers")):
            entry = container_entry(item, given)
            remember_environment(*(parse_option(name, entry.get(name)) or {} for name in ("env", "public_env")))
            container, names = (
                ContainerJobs(entry, Jobs(None, unchanged)),
                parse_option("job_name", entry.get("job_name")),
            )
            for name in names or [None]:
                targets.append(Target(entry["vmid"], container.resolve(self.playbook, name, chosen=names or ())))
        if not targets:
            raise GpuOpsError("no_containers", "no containers are listed for this node")
        return targets

    def _run_step(self, node: NodePlay) -> Step:
        """Runs the task as a step of a role. Whatever happens, the node stays in the play until the report."""
        name, self._only, self._operator = self.step_name(node), node.setup["only"], node.setup["operator"]
        self._shows_progress = node.name in self.task_vars["ansible_play_batch"][:_MOST_FOLLOWED] or self.is_streamed
        variables, is_needed = (
            Variables(self.task_vars, self._templar),
            "job" in PLAYBOOKS[node.playbook].reads,
        )
        try:
            self.targets = [variables.with_environment(target, is_needed) for target in self.step_targets(node)]
            if not self.targets:
                return node.as_step(name, summarise([], []), self.is_last_step(node))
            with _deadline(self._seconds + _MARGIN_SECONDS):
                result = _whole(name, self._call())
        except GpuOpsError as error:
            result = _failed(error)
        except AnsibleError as error:
            code = "unreachable" if isinstance(error, AnsibleConnectionFailure) else "step_failed"
            result = dict(summarise([], [node_failure(code, str(error.message))]))
        except _DeadlinePassed:
            seen = f"{name}: the node did not answer within {self._seconds + _MARGIN_SECONDS:.0f} s"
            result = dict(summarise([], [node_failure("timeout", seen)]))
        result["shown"] = list(self._shown)
        if result["containers"]:
            result["readings"] = readings_of(result, [each for each in self.targets if self.takes_verdict(each)], node)
        if any("log_path" in container for container in result["containers"]):
            result["on_node"] = {"command": on_node(self._connection), "is_ssh": self._connection.transport == "ssh"}
        if self._task.check_mode and not node.setup["check_mode"]:  # the role only looks
            result["changed"] = False
        return node.as_step(name, result, self.is_last_step(node))

    def _call(self) -> Result:
        remember_identifiers(
            name for each in self.targets for name in (each.settings.job.name, *each.settings.declared)
        )
        try:
            return self._match_globs() or self.carry_out()
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)

    def _match_globs(self) -> Result | None:
        """Replaces each glob that no declared job has matched with the recorded jobs. Returns only a failed call."""
        globs = [each for each in self.targets if each.settings.named and is_glob(each.settings.job.name)]
        if not globs:
            return None
        named, self.targets = [each for each in self.targets if each not in globs], globs
        listed = self.call_node(lists_jobs=True)
        if listed.get("failed") or "containers" not in listed:
            return listed
        found = {(each.container, each.settings.job.name): each for each in named}
        for target in globs:
            own = [each for each in listed["containers"] if target.container in (each["vmid"], each["name"])]
            for name in fnmatch.filter(own[0]["job_names"] if own else [], target.settings.job.name):
                found.setdefault((target.container, name), with_job_name(target, name))
        for glob in (each.settings.job.name for each in globs if listed["containers"]):
            if not fnmatch.filter([name for _container, name in found], glob):
                raise GpuOpsError(
                    *unknown_job(glob, sorted({name for each in listed["containers"] for name in each["job_names"]}))
                )
        self.targets = list(found.values()) or globs
        return None

    @property
    def _seconds(self) -> float:
        return max(longest_call(self.module, target.settings) for target in self.targets)

    def show_progress(self, line: str) -> None:
        """Prints a line of progress, if this node is one of those that are followed."""
        if self._shows_progress:
            self._shown.append(mask(line))
            show(self._task, f"  {self.task_vars['inventory_hostname']} {mask(line)}")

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

    def call_node(self, **more: Any) -> Result:
        """Runs the module once. `more` reaches it beside the targets and its own options."""
        call = uuid.uuid4().hex if self._shows_progress and not self.is_streamed else None
        targets = [{**each._asdict(), "settings": as_json(each.settings)} for each in self.targets]
        common = {"targets": targets, "only": self._only, "by_pct": self.by_pct, "seconds": self._seconds}
        # One value for Ansible to hide. Marking env no_log would blank every "1" in the results.
        sealed = base64.b64encode(json.dumps({**self.options, **common, "progress": call, **more}).encode()).decode()
        with following(call, self._low_level_execute_command, self.show_progress) if call else nullcontext():
            result: Result = self._execute_module(
                f"gpuops.proxmox.{self.module}",
                {"sealed": sealed, "operator": self._operator},
                task_vars=self.task_vars,
            )
        result.pop("invocation", None)
        if "failures" not in result:  # it crashed, and nothing has masked what it printed
            result.update({key: mask(result[key]) for key in _PRINTED if isinstance(result.get(key), str)})
        return result


def _failed(error: GpuOpsError) -> Result:
    return dict(summarise([], [error.failure._replace(seen=mask(error.failure.seen)).as_result()]))


def _whole(step: str, answer: Result) -> Result:
    """Turns anything but a module's whole answer into a failure."""
    if answer.get("unreachable"):
        return dict(summarise([], [node_failure("unreachable", str(answer.get("msg", "no connection")))]))
    if "failures" not in answer or (answer.get("failed") and not answer["failures"]):
        printed = str(answer.get("module_stderr") or answer.get("module_stdout") or "")
        # The module's last resort is faulthandler, which has no way to tell but this line.
        code = "timeout" if "Timeout (" in printed else "step_failed"
        return dict(summarise([], [node_failure(code, f"{step}: {answer.get('msg', '')} {shorten_end(printed, 300)}")]))
    return answer


def summarised_again(result: Result) -> Result:
    """Updates a module's result after the action plugin has added changes or failures to its containers."""
    of_node = [found for found in result["failures"] if not found.get("vmid")]
    return {**result, **summarise(result["containers"], of_node)}
