"""Which processes belong to a job, given its top and those that were chosen. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from .._linux.kinds import PLUMBING, Kind, program_of
from .._linux.process import Process
from .._linux.tree import Tree


def members_of(
    tree: Tree, top: Process, seeds: Sequence[Process], stoppable: Callable[[Process], bool]
) -> dict[int, str]:
    """Why each one belongs, by PID. The seeds bring their own reasons."""

    def may_go_along(process: Process) -> bool:
        wrapped = tree.children(process) if tree.kind(process) is Kind.WRAPPER else ()  # it would pass TERM on
        return all(map(stoppable, (process, *wrapped)))

    members = {seed.pid: "" for seed in seeds}
    spine = list(seeds)
    for process in spine:
        parent = tree.parent(process)
        if process.pid != top.pid and parent and parent.pid not in members:
            members[parent.pid] = "launches the job"
            spine.append(parent)
    programs = {program_of(each) for each in spine if tree.kind(each) not in PLUMBING}
    tools = []
    for process in spine:
        # A script may also start things that have nothing to do with the job.
        choosy = tree.kind(process) in PLUMBING and bool(members[process.pid])
        for child in tree.children(process):
            if child.pid in members or not may_go_along(child):
                continue
            branch = [child, *tree.descendants(child, may_go_along)]
            if choosy and not any(each.minors or program_of(each) in programs for each in branch):
                if any(tree.kind(each) not in PLUMBING for each in (child, *tree.descendants(child))):
                    continue
                tools += branch
            members.update({each.pid: "started by the job" for each in branch if each.pid not in members})
    spared = _fed_by_bystanders(tree, members, tools)
    return {pid: reason for pid, reason in members.items() if pid not in spared}


def _fed_by_bystanders(tree: Tree, members: Collection[int], tools: Sequence[Process]) -> set[int]:
    """Without the `tee` that it prints to, a bystander would die of a broken pipe."""
    writers = [each for each in tree if each.writes and each.pid not in members] if tools else []
    spared: set[int] = set()
    for writer in writers:
        for tool in tools:
            if tool.reads in writer.writes and tool.pid not in spared:
                spared.add(tool.pid)
                writers.append(tool)
    return spared
