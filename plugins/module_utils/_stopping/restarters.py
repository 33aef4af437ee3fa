"""Spared processes that may start a job again, and how to stop the job for good. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from .._core.failure import Failure, failure
from .._linux.kinds import HOSTS, Kind, name_of, program_of
from .._linux.process import Process, describe
from .._linux.tree import Tree
from .plan import Victim

_REMEDIES = (
    (r"supervisord", "supervisorctl stop <program> (supervisorctl status lists them)"),
    (r"crond?", "crontab -e as the job's user, or an edit in /etc/cron.d"),
    (r"containerd.*|dockerd", "docker stop {container}"),
    (r"conmon", "podman stop {container}"),
    (r"runsv", "sv down <service>"),
    (r"s6-supervise", "s6-svc -d <service folder>"),
    (r"monit", "monit stop <service>"),
    (r"circusd", "circusctl stop <watcher>"),
    (r"slurm.*", "scancel <job>"),
    (r"raylet", "ray job stop <job>"),
)


class Restarter(NamedTuple):
    process: Process
    kind: Kind
    remedy: str

    @property
    def advice(self) -> str:
        return f"To stop it for good, in the container: {self.remedy}."


def as_restarter(tree: Tree, parent: Process) -> Restarter | None:
    """None for parents that start nothing twice, such as init, sshd and tmux."""
    kind = tree.kind(parent)
    if kind is Kind.PROMPT:
        return Restarter(parent, kind, "press Ctrl-C in that terminal")
    if kind is Kind.SUPERVISOR:
        ids = [re.search(r"[0-9a-f]{64}", child.cgroup + parent.command) for child in tree.children(parent)]
        container = next((found[0][:12] for found in ids if found), "<container>")
        remedy = next((text for names, text in _REMEDIES if re.fullmatch(names, name_of(parent))), None)
        # cron forks once per job, and the daemon above that fork starts the next.
        daemon = [parent, *(each for each in tree.ancestors(parent) if program_of(each) == program_of(parent))][-1]
        return Restarter(daemon, kind, (remedy or f"cancel it in {name_of(parent)}").format(container=container))
    if kind in HOSTS or kind is Kind.CONSOLE:
        return None
    return Restarter(parent, kind, f"systemctl stop {parent.unit.name}" if parent.unit else f"kill {parent.ct_pid}")


def warning_about(restarter: Restarter) -> str | None:
    if restarter.kind is Kind.PROMPT:  # most jobs start at a prompt, and few in a loop
        return None
    return f"{describe(restarter.process)} started the job and may start it again. {restarter.advice}"


def find_returns(tree: Tree, restarters: Iterable[Restarter], stopped: Iterable[Victim], since: int) -> list[Failure]:
    """A job that was started again counts before it reaches the GPU."""
    programs = {program_of(victim.process) for victim in stopped if victim.process.minors}
    alive = {process.identity for process in tree}
    found = []
    for restarter in restarters:
        below = tree.descendants(restarter.process) if restarter.process.identity in alive else []
        for process in below:
            goes_on = restarter.kind is Kind.SCRIPT and process.ppid == restarter.process.pid
            if process.start >= since and (goes_on or program_of(process) in programs):
                seen = f"{describe(restarter.process)} has since started {describe(process)}"
                found.append(failure("respawned", seen, restarter.advice))
                break
    return found
