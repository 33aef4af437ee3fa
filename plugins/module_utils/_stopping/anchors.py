"""Anchors: processes whose end makes the system end others, such as a unit's main process. No I/O."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._linux.kinds import LAUNCHING, Kind, is_shell, kind_of_program, name_of
from .._linux.process import ONE_OFF, Process, UnitName
from .._linux.tree import Tree
from .._linux.units import Unit


def leads_unit(process: Process, units: Mapping[UnitName, Unit]) -> bool:
    """Whether it is the main process of its unit."""
    name = process.unit
    return name is not None and name in units and units[name].main_pid == process.ct_pid


def supervisord_of(tree: Tree, process: Process) -> Process | None:
    """The supervisord that started this very process."""
    parent = tree.parent(process)
    return parent if parent and name_of(parent) == "supervisord" else None


def monitors_container(tree: Tree, process: Process) -> bool:
    """Whether it is the monitor of a Docker or Podman container, which ends by itself after that container."""
    return tree.kind(process) is Kind.SUPERVISOR and any(child.nested_pid == 1 for child in tree.children(process))


def ended_along_with(tree: Tree, process: Process, units: Mapping[UnitName, Unit]) -> list[Process]:
    """Lists what the kernel, systemd, supervisord or a closing terminal ends when this process does."""
    if process.nested_pid == 1:
        inside = [each for each in tree if each.nested_pid and each.cgroup == process.cgroup]
        others = inside + [each for each in tree.descendants(process) if each.cgroup != process.cgroup]
    elif process.unit and leads_unit(process, units) and units[process.unit].kills_all:
        others = tree.by_unit[process.unit]
    elif supervisord_of(tree, process):
        others = [each for each in tree.descendants(process) if each.group == process.group]
    elif process.has_terminal and process.session == process.pid:
        others = [each for each in tree if each.session == process.pid and not each.ignores("HUP")]
    else:
        others = []
    return [each for each in others if each.pid != process.pid]


def runs_one_off(parent: Process, child: Process) -> bool:
    """Whether a parent is a playbook's own shell, which waits to report how its command ended."""
    return ONE_OFF in child.cgroup and ONE_OFF not in parent.cgroup


def in_background(process: Process) -> bool:
    """Whether a script's child was started with `&`, for which a shell has it ignore QUIT."""
    return process.ignores("QUIT")


def ends_in_wait(script: str) -> bool:
    """Whether a shell script's last command is a bare `wait`, and its only one."""
    code = re.sub(r"(?m)(^|\s)#.*", "", script).rstrip("; \t\n")
    return len(re.findall(r"\bwait\b", code)) == 1 and bool(re.search(r"(^|[;\n]|(?<!&)&)\s*wait$", code))


def is_awaited_by_pid_1(tree: Tree, top: Process) -> bool:
    """Whether the container's first process started this one as a script or launcher would, and so ends with it.

    Orphans are its children too, but come from another session, or from `pct exec` with its own cgroup.
    """
    first = tree.parent(top)
    if first is None or first.ct_pid != 1 or first.cgroup != top.cgroup or kind_of_program(first) not in LAUNCHING:
        return False
    if kind_of_program(first) is Kind.WRAPPER:  # such as tini, which runs one command
        return top.pid == min(tree.children(first), key=lambda child: (child.start, child.pid)).pid
    own = [child for child in tree.children(first) if child.session == first.session]
    waits_for_another = is_shell(first) and in_background(top) and not all(map(in_background, own))
    return top in own and not waits_for_another
