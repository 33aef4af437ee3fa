"""Spared processes that may start a job again, and how to stop the job for good. No I/O."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable
from typing import NamedTuple

from .._linux.kinds import NEVER_PART_OF_A_JOB, NEVER_STOPPED, Kind, name_of, program_of
from .._linux.process import Process, describe, engine_id
from .._linux.tree import Tree
from .._linux.units import is_ours

# The names only word the advice.
_REMEDIES = (
    (r"supervisord", "supervisorctl stop <program> (supervisorctl status lists them)"),
    (r"crond?", "crontab -e as the job's user, or an edit in /etc/cron.d"),
    (r"containerd.*|dockerd", "docker stop {container}"),
    (r"conmon", "podman stop {container}"),
    (r"runsv", "sv down {folder}"),
    (r"s6-supervise", "s6-svc -d {folder}"),
    (r"monit", "monit stop <service>"),
    (r"circusd", "circusctl stop <watcher>"),
    (r"slurm.*", "scancel <job>"),
    (r"raylet", "ray job stop <job>"),
)


class Restarter(NamedTuple):
    """A spared parent of a job, and what keeps it from starting that job again."""

    process: Process
    remedy: str
    usually_restarts: bool = True  # most jobs start at a prompt, and few in a loop

    @property
    def advice(self) -> str:
        """The remedy, as a sentence."""
        return f"To stop it for good, in the container: {self.remedy}."

    @property
    def warning(self) -> str | None:
        """What the report says of it in any case."""
        if not self.usually_restarts:
            return None
        return f"{describe(self.process)} started the job and may start it again. {self.advice}"


def as_restarter(
    tree: Tree, parent: Process, stopped: list[Process], kept: bool, folder_of: Callable[[Process], str]
) -> Restarter | None:
    """Describes a spared parent of these processes. None for one that starts nothing twice, such as init or sshd."""
    kind = tree.kind(parent)
    if kind is Kind.PROMPT:
        return Restarter(parent, "press Ctrl-C in that terminal", usually_restarts=False)
    if kind in (NEVER_PART_OF_A_JOB - {Kind.SUPERVISOR}) or kind is Kind.CONSOLE:
        return None
    # cron forks once per job, as a queue forks its workers, and the daemon above that fork starts the next.
    daemon = [parent, *(above for above in tree.ancestors(parent) if program_of(above) == program_of(parent))][-1]
    if command := _pm2_command(parent, stopped):
        return Restarter(parent, command)
    if kind is Kind.SUPERVISOR:
        found = engine_id(" ".join([*(each.cgroup for each in tree.children(parent)), parent.command]))
        remedy = next((text for names, text in _REMEDIES if re.fullmatch(names, name_of(parent))), None)
        blanks = {"container": found[:12] if found else "<container>", "folder": shlex.quote(folder_of(parent))}
        return Restarter(daemon, remedy.format(**blanks) if remedy else f"cancel it in {name_of(parent)}")
    if kept:
        return Restarter(daemon, f"cancel it in {name_of(parent)}", usually_restarts=False)
    return Restarter(daemon, f"systemctl stop {daemon.unit.name}" if daemon.unit else f"kill {daemon.ct_pid}")


def _pm2_command(parent: Process, stopped: list[Process]) -> str | None:
    """The command that stops just these apps, if the parent is pm2's daemon: that gives each app a number."""
    apps = [child.environment for child in stopped if child.ppid == parent.pid and "pm_id" in child.environment]
    if not apps or "pm_id" in parent.environment:
        return None
    home = f"PM2_HOME={shlex.quote(apps[0]['PM2_HOME'])} " if "PM2_HOME" in apps[0] else ""
    return home + shlex.join(["pm2", "stop", *(app["pm_id"] for app in apps)])


def started_since(tree: Tree, restarter: Restarter, since: int) -> list[Process]:
    """Lists what a spared parent has started since then, and not what its older children have."""
    parent = restarter.process
    alive = tree.find(parent.pid)
    if not alive or alive.identity != parent.identity:
        return []

    def is_part_of_parent(child: Process) -> bool:
        return program_of(child) == program_of(parent) and tree.kind(parent) is not Kind.PROMPT

    below = tree.descendants(parent, lambda child: child.start >= since or is_part_of_parent(child))
    return [process for process in below if process.start >= since]


def started_by_others(tree: Tree, since: int) -> list[tuple[Restarter, Process]]:
    """Lists what any process has started since then, as a queue may that is no parent of the job.

    Logins are left out, and so are this collection's own jobs and what comes in from the node. So is what a notebook
    server starts: it replaces a stopped kernel with an empty one, which has the same command line and runs no cell.
    """
    found = []
    for process in tree:
        above = list(tree.ancestors(process)) if process.start >= since else []
        starter = next((parent for parent in above if parent.start < since), None)
        if not starter or above[-1].ct_pid != 1 or (process.unit and is_ours(process.unit)):
            continue
        is_login = any(tree.kind(each) in NEVER_STOPPED for each in (process, *above[: above.index(starter)]))
        if not is_login and tree.kind(starter) is not Kind.NOTEBOOK:
            found.append((Restarter(starter, "empty or pause the queue that started it", False), process))
    return found
