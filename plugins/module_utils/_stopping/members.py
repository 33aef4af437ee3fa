"""Which processes belong to a job, given its top and those that were chosen. No I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

from .._linux.kinds import PLUMBING, Kind, program_of
from .._linux.policy import Policy
from .._linux.process import Process
from .._linux.tree import Tree


def members_of(
    tree: Tree, top: Process, chosen: Sequence[Process], stoppable: Callable[[Process], bool]
) -> dict[int, str]:
    """Finds a job's processes, and says by PID why each belongs. The chosen ones bring their own reasons."""

    def may_go_along(process: Process) -> bool:
        wrapped = tree.children(process) if tree.kind(process) is Kind.WRAPPER else ()  # it would pass TERM on
        return all(map(stoppable, (process, *wrapped)))

    members = {process.pid: "" for process in chosen}
    lineage = list(chosen)  # the chosen, and all between them and the top
    for process in chosen:
        child = process
        for parent in tree.ancestors(process):
            if child.pid == top.pid or parent.pid in members:
                break
            members[parent.pid] = "launches the job"
            lineage.append(parent)
            child = parent
    programs = {program_of(process) for process in lineage if tree.kind(process) not in PLUMBING}
    tools = []
    for process in lineage:
        may_start_strangers = tree.kind(process) in PLUMBING and bool(members[process.pid])
        for child in tree.children(process):
            if child.pid in members or not may_go_along(child):
                continue
            branch = [child, *tree.descendants(child, may_go_along)]
            if may_start_strangers and not any(each.minors or program_of(each) in programs for each in branch):
                if any(tree.kind(each) not in PLUMBING for each in (child, *tree.descendants(child))):
                    continue
                tools += branch
            members.update({each.pid: "started by the job" for each in branch if each.pid not in members})
    spared = _fed_by_bystanders(tree, members, tools)
    return {pid: reason for pid, reason in members.items() if pid not in spared}


def _fed_by_bystanders(tree: Tree, members: Collection[int], tools: Sequence[Process]) -> set[int]:
    """Finds the tools that must keep running: a bystander that prints to a `tee` would die of a broken pipe."""
    pending = [process for process in tree if process.writes and process.pid not in members] if tools else []
    spared: set[int] = set()
    while pending:
        writer = pending.pop()
        fed = [tool for tool in tools if tool.reads in writer.writes and tool.pid not in spared]
        spared.update(tool.pid for tool in fed)
        pending += fed
    return spared


def bound_for_other_gpus(tree: Tree, job: Sequence[Process], policy: Policy) -> Process | None:
    """Finds a process of the job that holds no GPU yet, and may be about to take one outside gpu_devices."""
    if policy.only_gpus is None:
        return None
    uuids, indexes = policy.only_gpus.values(), set(map(str, policy.only_indexes))
    holders = [process for process in job if process.minors]
    launchers = [parent for holder in holders for parent in tree.ancestors(holder)]
    helpers = [child for holder in holders if holder.listed_mib for child in tree.descendants(holder)]
    accounted_for = {process.pid for process in (*holders, *launchers, *helpers)}
    programs = {program_of(holder) for holder in holders}
    inherited = {_visible_gpus(process) for process in (*holders, *launchers)}
    for process in job:
        if process.pid in accounted_for or process.forked_without_exec:
            continue
        given = _visible_gpus(process)
        ours = [word in indexes or any(uuid.startswith(word) for uuid in uuids) for word in given or ()]
        if given is not None and all(ours):
            continue
        set_apart = given is not None and given not in inherited
        if program_of(process) in programs or (set_apart and not (any(ours) and tree.kind(process) in PLUMBING)):
            return process
    return None


def _visible_gpus(process: Process) -> tuple[str, ...] | None:
    """The indexes and UUIDs that CUDA_VISIBLE_DEVICES gives a process. None stands for all GPUs."""
    given = process.environment.get("CUDA_VISIBLE_DEVICES")
    return None if given is None else tuple(re.findall(r"(?:^|,) *([0-9]+|(?:GPU|MIG)-[\w-]+)", given))
