"""One node's part in a run, as a worker sees it during one task."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from ansible.errors import AnsibleActionFail

from ...module_utils._core.results.node import NodeResult
from ...module_utils._core.values import texts
from . import compat, fleet
from .fleet import Peers
from .jobs import JobChoice
from .node_run import NodeRun
from .pasting import commands_for
from .run_store import RunStore
from .setup import read_setup
from .state import Decision, Invocation, NodeState
from .step import Step, StepTarget
from .variables import DECLARED, Variables, plain
from .workflows import workflow_of

T = TypeVar("T")


def current_run(task_vars: Mapping[str, Any]) -> Invocation | None:
    """The run that gpu_begin registered, unless that task was skipped."""
    registered = task_vars.get("__gpu_run") or {}
    return plain(registered["run"]) if "run" in registered else None


def peers_of(run: Invocation, task_vars: Mapping[str, Any]) -> Peers:
    """Loads the state of all nodes that have a part in the run."""
    store = RunStore(run["folder"])
    everyone, batch = list(task_vars["ansible_play_hosts_all"]), list(task_vars["ansible_play_batch"])
    first, last = everyone.index(batch[0]), everyone.index(batch[-1])
    earlier: list[NodeRun] = []
    current: list[NodeRun] = []
    lost, failed = [], compat.failed_hosts() - set(task_vars["ansible_play_hosts"])
    for at, name in enumerate(everyone):
        state = store.load(name)
        if state and state["run"]["token"] == run["token"]:
            # A host that a hook has lost has left Ansible's batch, and still belongs to a run that has no batches.
            (earlier if at < first and run["fleet"]["mode"] == "rolling" else current).append(NodeRun(name, state))
        elif state and everyone.index(state["run"]["last_host"]) < first:
            earlier.append(NodeRun(name, state))  # under a user's own `serial`, each batch is a run of its own
        elif name in failed:
            lost.append(name)
    return Peers(earlier, current, lost, complete=not set(task_vars["ansible_play_hosts"]) & set(everyone[last + 1 :]))


class Member:
    """Loads a node's state. A node that has none in this run joins it, which checks its variables."""

    def __init__(
        self, task_vars: Mapping[str, Any], template: Callable[[Any], Any], run: Invocation | None = None
    ) -> None:
        run = run or current_run(task_vars)
        if not run:
            raise AnsibleActionFail("The run did not begin on this host, so nothing was done.")
        self.run = run
        self.store = RunStore(run["folder"])
        self.variables = Variables(task_vars, template)
        self._task_vars = task_vars
        name = task_vars["inventory_hostname"]
        state = self.store.load(name)
        if not state or state["run"]["token"] != run["token"]:
            setup, commands = read_setup(run, self.variables), commands_for(run, self.variables)
            state = NodeState(run=run, setup=setup, results={}, decision={}, commands=commands, shown=[])
            self.store.save(name, state)
        self.node = NodeRun(name, state)
        self.workflow = workflow_of(self.node)

    def keep(self, step: str, result: NodeResult) -> None:
        """Stores a step's result."""
        self.node.results[step] = result
        self.store.save(self.node.name, self.node.state)

    def decide(self, step: Step) -> None:
        """Takes over what is decided for the whole batch before a step, if anything is."""
        node, decided = self.node, Decision()
        if self.workflow.halts and step == self.workflow.steps_with(self.run["features"])[0]:
            decided.update(self._once("begin", self._may_begin))
            if node.setup["fleet"] != self.run["fleet"]:
                decided["halt"] = fleet.FLEETS_DIFFER
        if step.name in self.workflow.barriers and "halt" not in decided:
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
        return fleet.may_begin(self.node, peers, len(self._task_vars["ansible_play_batch"]), size)

    def _once(self, name: str, decide: Callable[[Peers], T]) -> T:
        """Decides once for all nodes. Ansible ends a task on all hosts first, so all earlier results are there."""
        key = (self.run["token"], self._task_vars["ansible_play_batch"][0], name)
        return self.store.once(key, lambda: decide(peers_of(self.run, self._task_vars)))

    def entries(self, targets: Sequence[StepTarget]) -> list[dict[str, Any]]:
        """Makes the `containers` option of a step's module: each target with all of its settings."""
        jobs = {name: target.job for target in targets for name in target.names if target.job}
        choice = JobChoice(self.workflow.unnamed, self.run["declared_jobs"], jobs)
        names = {name for target in targets for name in target.names}
        entries = self.variables.entries(self.workflow.reads, choice)
        return [self._for_workflow(entry) for entry in entries if entry["vmid"] in names]

    def _for_workflow(self, entry: dict[str, Any]) -> dict[str, Any]:
        if deployment := self.workflow.deployment:
            entry.setdefault("deployment", self.variables.parsed(deployment) if deployment in DECLARED else deployment)
        if entry.get("src"):  # or each report and each fetch would make a new release
            source = _real_path(str(entry["src"]).strip())
            inside = (os.path.relpath(folder, source) for folder in self._output_folders())
            if lines := [f"/{glob.escape(path)}" for path in inside if not path.startswith("..")]:
                entry["exclude"] = [*texts(entry.get("exclude", [])), *lines]
        return entry

    def _output_folders(self) -> list[str]:
        """Lists the folders on the controller that hold only reports or fetched results."""
        reports, results = self.node.setup["report_dir"], _real_path(self.variables.parsed("gpu_fetch_dest"))
        folders = [_real_path(reports)] if reports else []
        with suppress(OSError):
            present = set(os.listdir(results))
            fetched = sorted(present.intersection(self._task_vars["groups"]["all"]))
            whole = fetched and len(fetched) == len(present)
            folders += [results] if whole else [os.path.join(results, node) for node in fetched]
        return folders


def _real_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))
