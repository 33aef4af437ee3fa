"""Resolves a node's gpu_* variables into the settings that all later tasks of a role work with."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from ansible.plugins.action import ActionBase
from ansible.utils.helpers import pct_to_int

from ..module_utils._core.failure import GpuOpsError, failure_from
from ..module_utils._core.mask import mask
from ..plugin_utils._files import SharedFolder, temporary_folder
from ..plugin_utils._play import fleet
from ..plugin_utils._play.node import Setup, peer
from ..plugin_utils._play.pasting import invocation_of
from ..plugin_utils._play.setup import declared_jobs, fill_setup
from ..plugin_utils._settings.host import DEFAULT_FLEET, Fleet, Variables, default_operator, plain
from ..plugin_utils._settings.playbooks import PLAYBOOKS

T = TypeVar("T")


class ActionModule(ActionBase):
    """What is wrong with the variables is in the result, so that the node still gets a report."""

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        self._task_vars = task_vars = task_vars or {}
        if "__gpu_inside_hook" in task_vars:  # this result replaces the one that the outer role still needs
            return {**plain(task_vars["__gpu_settings"]), "failed": True, "is_nested": True}
        variables, setup = Variables(task_vars, self._templar), self._empty_setup(task_vars)
        try:
            fill_setup(setup, variables, self._jobs_in_play)
            setup["started_with"] = invocation_of(setup["playbook"], variables)
            if PLAYBOOKS[setup["playbook"]].changes_nodes:
                self._require_turn(setup)
        except Exception as error:  # the task is no_log, so only the report can show even a bug
            found = failure_from(error)
            setup["failures"] = [found._replace(seen=mask(found.seen)).as_result()]
        return {**setup, "failed": bool(setup["failures"])}

    def _empty_setup(self, task_vars: Mapping[str, Any]) -> Setup:
        play = self._task.get_play()
        everyone, left, batch = (list(task_vars[f"ansible_play_{part}"]) for part in ("hosts_all", "hosts", "batch"))
        return Setup(
            id=uuid.uuid4().hex,
            playbook=str(self._task.args["playbook"]),
            by_playbook="__gpu_playbook" in task_vars,
            play=str(play._uuid),
            task=str(self._task._uuid),
            batch=self._first_of_batch(play, everyone, task_vars["inventory_hostname"]),
            is_last_batch=not set(left) & set(everyone[everyone.index(batch[-1]) + 1 :]),
            missing=[],
            in_step=str(play.strategy).endswith(("linear", "debug")),
            began=time.time(),
            check_mode=bool(self._task.check_mode),
            limit=plain(task_vars.get("ansible_limit")),
            operator=default_operator(),
            report_dir=None,
            fleet=DEFAULT_FLEET,
            together=False,
            only=[],
            hooks={},
            rollback_auto=False,
            targets="[]",
            started_with=None,
            notes=[],
            failures=[],
        )

    @staticmethod
    def _first_of_batch(play: Any, everyone: list[str], own: str) -> str:
        """Names a host's batch. ansible_play_batch would not do, since it loses each host that fails."""
        sizes, start = [pct_to_int(size, len(everyone)) for size in play.serial or [0]], 0
        while sizes[0] > 0 and start + sizes[0] <= everyone.index(own):
            start, sizes = start + sizes[0], sizes[1:] or sizes
        return everyone[start]

    def _once(self, question: str, answer: Callable[[], T]) -> T:
        """Answers a question about all hosts once. Each host's asking would take time in the square of their number."""
        return SharedFolder(temporary_folder("hosts")).once((str(self._task._uuid), question), answer)

    def _all_hosts(self) -> list[Variables]:
        return [Variables.of_host(self._task_vars, name) for name in self._task_vars["ansible_play_hosts_all"]]

    def _jobs_in_play(self) -> list[str]:
        def names() -> list[str]:
            # hostvars gives no gpu_jobs at all if one of its values is undefined, or needs the vault's password.
            hosts, hostvars = self._task_vars["ansible_play_hosts_all"], self._task_vars["hostvars"]
            as_written = [Variables(hostvars.raw_get(host)) for host in hosts]
            return [name for host in (*self._all_hosts(), *as_written) for name in declared_jobs(host)]

        return self._once("jobs", names)

    def _require_turn(self, setup: Setup) -> None:
        task_vars = self._task_vars
        everyone, batch = list(task_vars["ansible_play_hosts_all"]), list(task_vars["ansible_play_batch"])
        if setup["by_playbook"] and everyone[1:]:
            fleets = self._once("fleets", lambda: [each for host in self._all_hosts() if (each := _fleet_of(host))])
            if any(each != fleets[0] for each in fleets):
                raise fleet.fleets_differ()
        if setup["fleet"]["mode"] != "all":
            others = {name: peer(setup, name, task_vars) for name in everyone if name not in batch}
            earlier = [other for other in others.values() if other and other.setup["batch"] != setup["batch"]]
            setup["missing"] = [
                name for name in others if name not in task_vars["ansible_play_hosts"] and not others[name]
            ]
            fleet.require_turn(setup, earlier, len(batch), len(everyone))


def _fleet_of(host: Variables) -> Fleet | None:
    with suppress(GpuOpsError):  # that host reports it
        return host.fleet()
    return None
