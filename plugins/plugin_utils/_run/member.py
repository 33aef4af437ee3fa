"""One node's part in a run, as a worker sees it during one task."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ansible.errors import AnsibleActionFail

from ...module_utils._core.results.node import NodeResult
from ...module_utils._core.values import texts
from . import compat, fleet
from .fleet import Peers
from .sequence import Progress
from .setup import read_setup
from .state import Decision, NodeState, Run
from .steps import Choice, Step
from .store import Store
from .variables import Variables, plain

T = TypeVar("T")


def current_run(task_vars: Mapping[str, Any]) -> Run | None:
    """The run that gpu_begin registered, unless that task was skipped."""
    registered = task_vars.get("__gpu_run") or {}
    return plain(registered["run"]) if "run" in registered else None


def peers_of(run: Run, task_vars: Mapping[str, Any]) -> Peers:
    """Loads the state of all nodes that have a part in the run."""
    store = Store(run["folder"])
    everyone, batch = list(task_vars["ansible_play_hosts_all"]), list(task_vars["ansible_play_batch"])
    living = set(task_vars["ansible_play_hosts"])
    first, last = everyone.index(batch[0]), everyone.index(batch[-1])
    earlier, current, lost = [], [], []
    for at, name in enumerate(everyone):
        state = store.load(name)
        # Under a user's own `serial`, each batch is a run of its own.
        if state and at < first:
            earlier.append(Progress(name, state))
        elif state and at <= last and state["run"]["token"] == run["token"]:
            current.append(Progress(name, state))
        elif name not in living:
            lost.append(name)
    return Peers(earlier, current, lost, complete=not living.intersection(everyone[last + 1 :]))


class Member:
    """Loads a node's state. A node that has none in this run joins it, which checks its variables."""

    def __init__(self, task_vars: Mapping[str, Any], template: Callable[[Any], Any], run: Run | None = None) -> None:
        run = run or current_run(task_vars)
        if not run:
            raise AnsibleActionFail("The run did not begin on this host, so nothing was done.")
        self.run = run
        self.store = Store(run["folder"])
        self.variables = Variables(task_vars, template)
        self._task_vars = task_vars
        name = task_vars["inventory_hostname"]
        state = self.store.load(name)
        if not state or state["run"]["token"] != run["token"]:
            state = NodeState(run=run, setup=read_setup(run, self.variables), results={}, decision={}, commands=None)
            self.store.save(name, state)
        self.progress = Progress(name, state)

    def keep(self, step: str, result: NodeResult) -> None:
        """Stores a step's result."""
        self.progress.results[step] = result
        self.store.save(self.progress.name, self.progress.state)

    def decide(self, step: Step) -> None:
        """Takes over what is decided for the whole batch before a step, if anything is."""
        node, decided = self.progress, Decision()
        if node.workflow.halts and step == node.workflow.steps_with(self.run["features"])[0]:
            decided.update(self._once("begin", self._may_begin))
            if node.setup["fleet"] != self.run["fleet"]:
                decided["halt"] = fleet.FLEETS_DIFFER
        if step.name in node.workflow.barriers and "halt" not in decided:
            decided.update(self._once(step.name, lambda peers: fleet.at_barrier(node, step.name, peers)))
        if "halt" in node.decision:
            decided = Decision()
        if decide := step.decide:
            decided.update(self._once(step.name, lambda peers: decide(peers.batch)).get(node.name, {}))
        if decided:
            node.decision.update(decided)
            self.store.save(node.name, node.state)

    def _may_begin(self, peers: Peers) -> Decision:
        size = compat.batch_size(self.run["fleet"]["batch"], len(self._task_vars["ansible_play_hosts_all"]))
        return fleet.may_begin(self.progress, peers, len(self._task_vars["ansible_play_batch"]), size)

    def _once(self, name: str, decide: Callable[[Peers], T]) -> T:
        """Ansible ends a task on all hosts before it begins the next, so the first to ask sees all earlier results."""
        key = (self.run["token"], self._task_vars["ansible_play_batch"][0], name)
        return self.store.once(key, lambda: decide(peers_of(self.run, self._task_vars)))

    def entries(self, choices: Sequence[Choice]) -> list[dict[str, Any]]:
        """The `containers` option of a step's module: each chosen container with all of its settings."""
        entries = [self._for_workflow(entry) for entry in self.variables.entries(self.progress.workflow.reads)]
        by_name = {name: choice for choice in choices for name in choice.names}
        return [{**entry, **by_name[entry["vmid"]].settings} for entry in entries if entry["vmid"] in by_name]

    def _for_workflow(self, entry: dict[str, Any]) -> dict[str, Any]:
        workflow = self.progress.workflow
        if workflow.uses_resume_args:
            entry.update(use_resume_args=True, deployment=self.variables.parsed("gpu_restart_deployment"))
        elif workflow.deployment:
            entry.setdefault("deployment", workflow.deployment)
        reports = self.progress.setup["report_dir"]
        if reports and entry.get("src"):  # or each run's report would make the next one a new release
            source = os.path.realpath(os.path.expanduser(str(entry["src"]).strip()))
            inside = os.path.relpath(os.path.realpath(reports), source)
            if not inside.startswith(".."):
                entry["exclude"] = [*texts(entry.get("exclude", [])), f"/{glob.escape(inside)}"]
        return entry
