"""One target container during one module call: how to see into it, and what to report about it."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from .._core.failure import Failure, GpuOpsError
from .._core.mask import mask, mask_all, mask_command, secret_values, shorten
from .._core.settings import Settings
from .._gpu.driver import NodeView
from .._gpu.reading import Expected, Reading, assess, with_listing
from .._gpu.smi import (
    APPS_QUERY,
    HEALTH_FIELDS,
    REQUIRED_FIELDS,
    App,
    fields_without_rejected,
    gpu_query,
    parse_apps,
    parse_gpus,
)
from .._gpu.verdict import Evidence
from .._linux.lock import ContainerLock
from .._linux.policy import Policy, protected_pids
from .._linux.process import Process
from .._linux.procfs import age_seconds
from .._linux.tree import Tree
from .cgroup import Cgroup
from .ctconfig import ContainerConfig
from .shell import Shell

_THAW_POLL_SECONDS = 0.1


class Container:
    shell: Shell

    def __init__(self, config: ContainerConfig, settings: Settings, view: NodeView, operator: str) -> None:
        self.config = config
        self.vmid = config.vmid
        self.settings = settings
        self.view = view
        self.cgroup = Cgroup(config.vmid)
        self.lock = ContainerLock(config.vmid, operator)
        self.secrets = secret_values(settings.env or {})
        self.changed = False
        self.failures: list[Failure] = []
        self.notes: list[str] = []
        self.facts: dict[str, Any] = {}
        self._fields: Sequence[str] = REQUIRED_FIELDS + HEALTH_FIELDS
        self._own_groups: set[int] = set()

    def open_shell(self, slot: str = "shell") -> Shell:
        deadline = time.monotonic() + self.settings.probe_timeout
        while self.cgroup.frozen():
            if time.monotonic() > deadline:
                raise GpuOpsError("container_frozen", f"container {self.vmid} is frozen")
            time.sleep(_THAW_POLL_SECONDS)
        shell = Shell(self.vmid, self.settings.probe_timeout, slot)
        self._own_groups.add(shell.group)
        shell.shake_hands()
        return shell

    def connect(self) -> None:
        self.shell = self.open_shell()

    def close(self) -> None:
        if hasattr(self, "shell"):
            self.shell.close()
        self.lock.release()

    def adopt_devices(self, recorded: Iterable[str]) -> None:
        """Whoever restarts a colleague's job need not know its GPUs, and must not reset the others."""
        if not self.settings.devices:
            self.settings = dataclasses.replace(self.settings, devices=tuple(recorded))

    def note(self, text: str | None) -> None:
        if text and text not in self.notes:
            self.notes.append(text)

    def scan(self, watched: Iterable[int] = ()) -> list[Process]:
        """A cgroup stops listing a process as it begins to exit, before its memory is free. Name those to follow."""
        by_pid = {each.pid: each for each in self.view.procfs.scan(itertools.chain(self.cgroup.pids(), watched))}
        found = (by_pid[pid] for pid in sorted(by_pid))
        return [each for each in found if each.vmid == self.vmid and each.ct_pid and each.group not in self._own_groups]

    def read(self) -> Reading:
        """What the container's own nvidia-smi says, since that is what the next job will get."""
        while True:
            output = self.shell.nvidia_smi(gpu_query(self._fields))
            fewer = fields_without_rejected(self._fields, *output)
            if fewer is None:
                break
            self._fields = fewer
        rows = parse_gpus(self._fields, *output)
        if not rows.gpus and rows.faults[0].code != "smi_missing":
            fault = rows.faults[0]
            rows.faults[0] = fault._replace(seen=f"{fault.seen}; {self.view.which_side(fault.code)}")
        return assess(rows, self.expected())

    def expected(self) -> Expected:
        settings = self.settings
        return Expected(self.view.cards, self.config.minors, settings.count, settings.devices, settings.holders_only)

    def gather(self, reading: Reading) -> Evidence:
        """Who holds those GPUs. The rest of the node matters only where some memory is in use."""
        processes = self.scan()
        apps: list[App] = []
        if any(gpu.used_mib != 0 for gpu in reading.gpus):
            scanned = {each.pid for each in processes}
            others = [each for each in self.view.possible_holders() if each.pid not in scanned]
            processes, apps = self.with_driver_list(processes + others, reading)
        protected = protected_pids(Tree(each for each in processes if each.vmid == self.vmid), self.settings.protect)
        return Evidence(
            self.vmid, reading, processes, {app.uuid for app in apps}, protected, self.settings.max_used_mib
        )

    def with_driver_list(self, processes: list[Process], reading: Reading) -> tuple[list[Process], list[App]]:
        apps = self.view.apps()
        if apps is not None:
            return with_listing(processes, apps, reading.gpus, by_ct_pid=False), apps
        self.note(f"Not seen: the driver's list of processes outside this container. On the node, {self.view.blind}.")
        apps = parse_apps(*self.shell.nvidia_smi(APPS_QUERY)) or []
        own = with_listing((each for each in processes if each.vmid == self.vmid), apps, reading.gpus, by_ct_pid=True)
        return own + [each for each in processes if each.vmid != self.vmid], apps

    def policy(self, reading: Reading) -> Policy:
        settings = self.settings
        return Policy(self.vmid, settings.scope, settings.match, settings.protect, reading.only_gpus)

    @cached_property
    def _user_names(self) -> dict[str, str]:
        rows = (
            line.split(":")
            for line in self.shell.run("head -c 500000 /etc/passwd", "reading /etc/passwd").text.split("\n")
        )
        return {row[2]: row[0][:32] for row in rows if len(row) > 2}

    def portray(self, process: Process, reading: Reading) -> dict[str, Any]:
        procfs = self.view.procfs
        state, channel = procfs.waiting_on(process)
        uid = str(procfs.container_uid(process))
        mib = [each for each in process.listed_mib.values() if each is not None]
        return {
            "pid": process.ct_pid if process.vmid else process.pid,
            "node_pid": process.pid,
            "vmid": process.vmid,
            "user": self._user_names.get(uid, uid) if process.vmid == self.vmid and self.shell.usable else uid,
            "command": shorten(mask_command(process.argv or [process.command], self.secrets), 1000),
            "age_seconds": age_seconds(process),
            "memory_mib": sum(mib) if mib else None,
            "gpus": [gpu.index for gpu in reading.gpus if gpu.minor in process.minors],
            "state": state,
            "wait_channel": channel,
        }

    def result(self) -> dict[str, Any]:
        failures = [each._asdict() for each in dict.fromkeys(self.failures)]
        identity = {"vmid": self.vmid, "name": mask(self.config.name), "changed": self.changed}
        # Facts are masked where they are made: a secret that happens to equal an id must not break the next step.
        return {
            **identity,
            **self.facts,
            "notes": mask_all(self.notes, self.secrets),
            "failures": [{**each, "seen": mask(each["seen"], self.secrets)} for each in failures],
        }


def gpu_rows(before: Reading | None, now: Reading | None) -> list[dict[str, Any]]:
    earlier = {gpu.uuid: gpu for gpu in before.gpus} if before else {}
    latest = {gpu.uuid: gpu for gpu in now.gpus} if now else {}
    return [
        {
            "index": gpu.index,
            "uuid": uuid,
            "before_mib": earlier[uuid].used_mib if uuid in earlier else None,
            "used_mib": latest[uuid].used_mib if uuid in latest else None,
        }
        for uuid, gpu in {**earlier, **latest}.items()
    ]
