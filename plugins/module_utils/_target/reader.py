"""Reads a container's processes and GPUs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

from .._core.mask import mask_command, shorten
from .._core.outcome import Outcome
from .._core.results.common import GpuResult, ProcessResult
from .._core.settings import Settings
from .._gpu.driver import NodeView
from .._gpu.probe_lock import while_looking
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
from .._gpu.verdict import Evidence, holders_of
from .._linux.policy import Policy, kept_pids
from .._linux.process import Process
from .._linux.procfs import age_seconds
from .._linux.script import program
from .._linux.tree import Tree
from .._linux.units import job_unit, units_of_job, units_of_jobs
from .cgroup import Cgroup
from .connection import Connection
from .ctconfig import ContainerConfig
from .passthrough import passed_gpus
from .secrets import learn_secrets_of_neighbours


class Reader:
    """Reads one container, from the node and through the container's own nvidia-smi."""

    def __init__(
        self, config: ContainerConfig, settings: Settings, view: NodeView, connection: Connection, outcome: Outcome
    ) -> None:
        self.settings = settings
        self._shares_cards = settings.reset.scope == "container"  # also after a step has narrowed the scope
        self._config = config
        self._view = view
        self._connection = connection
        self._outcome = outcome
        self._cgroup = Cgroup(config.vmid)
        self._fields: Sequence[str] = REQUIRED_FIELDS + HEALTH_FIELDS

    def scan(self, watched: Iterable[int] = ()) -> list[Process]:
        """Lists the container's processes, without our own shells.

        A cgroup stops listing a process as it begins to exit, before its memory is free. `watched` PIDs are followed.
        """
        with while_looking(self.settings.probe_timeout):
            scanned = self._view.procfs.scan(itertools.chain(self._cgroup.pids(), watched))
        by_pid = {process.pid: process for process in scanned}
        found = (by_pid[pid] for pid in sorted(by_pid))
        return [
            each
            for each in found
            if each.vmid == self._config.vmid and each.ct_pid and each.group not in self._connection.own_groups
        ]

    def read(self) -> Reading:
        """Reads what the container's own nvidia-smi says, since that is what the next job will get."""
        while True:
            output = self._connection.shell.nvidia_smi(gpu_query(self._fields))
            fewer = fields_without_rejected(self._fields, *output)
            if fewer is None:
                break
            self._fields = fewer
        rows = parse_gpus(self._fields, *output)
        if not rows.gpus and rows.faults[0].code != "smi_missing":
            fault = rows.faults[0]
            rows.faults[0] = fault._replace(seen=f"{fault.seen}; {self._view.which_side(fault.code)}")
        return assess(rows, self.expected())

    def expected(self) -> Expected:
        """Says which GPUs a reading must show."""
        verify, passed = self.settings.verify, passed_gpus(self._config.entries, self._view.slots)
        self._outcome.note(passed.note)
        devices = self.settings.devices
        return Expected(
            self._view.cards, passed.minors, verify.gpu_count, devices, verify.holders_only, passed.unplaced
        )

    def gather(self, reading: Reading) -> Evidence:
        """Finds who holds those GPUs. The rest of the node matters only where some memory is in use."""
        processes = self.scan()
        apps: list[App] = []
        if any(gpu.used_mib != 0 for gpu in reading.gpus):
            scanned = {each.pid for each in processes}
            others = [each for each in self._view.possible_holders() if each.pid not in scanned]
            learn_secrets_of_neighbours(others)
            processes, apps = self.with_driver_list(processes + others, reading)
        protected = kept_pids(Tree(each for each in processes if each.vmid == self._config.vmid), self.policy(reading))
        return Evidence(
            self._config.vmid,
            reading,
            processes,
            {app.uuid for app in apps},
            protected,
            self.settings.verify.max_used_mib,
            self._shares_cards,
        )

    def with_driver_list(self, processes: list[Process], reading: Reading) -> tuple[list[Process], list[App]]:
        """Adds to these processes what the driver lists for them, and returns that list too."""
        apps = self._view.apps()
        if apps is not None:
            return with_listing(processes, apps, reading.gpus, by_ct_pid=False), apps
        self._outcome.note(
            f"Not seen: the driver's list of processes outside this container. On the node, {self._view.blind}."
        )
        apps = parse_apps(*self._connection.shell.nvidia_smi(APPS_QUERY)) or []
        own = with_listing(
            (each for each in processes if each.vmid == self._config.vmid), apps, reading.gpus, by_ct_pid=True
        )
        return own + [each for each in processes if each.vmid != self._config.vmid], apps

    def policy(self, reading: Reading) -> Policy:
        """Says what a reset is to stop and to spare, given the GPUs of this reading."""
        reset = self.settings.reset
        policy = Policy(self._config.vmid, reset.scope or "gpu", protect=reset.protect, spare=reset.spare)
        policy = policy._replace(
            other_units=units_of_jobs(self.settings.spared),
            named_units=units_of_job(self.settings.job.name) if self.settings.named else (),
            job_signals={job_unit(name): own.reset.signal for name, own in self.settings.of_jobs.items()},
        )
        policy = policy._replace(signal_is_chosen=reset.signal != "TERM" or bool(reset.signal_to))
        if self.settings.stops_only_its_job:
            match = () if reset.scope == "job" else reset.match
            return policy._replace(only_units=units_of_job(self.settings.job.name), match=match)
        indexes = tuple(gpu.index for gpu in reading.gpus)
        return policy._replace(match=reset.match, only_gpus=reading.only_gpus, only_indexes=indexes)

    @cached_property
    def _user_names(self) -> dict[str, str]:
        rows = (
            line.split(":")
            for line in self._connection.shell.run(
                program("head", "-c", 500000, "/etc/passwd"), "reading /etc/passwd"
            ).text.split("\n")
        )
        return {row[2]: row[0][:32] for row in rows if len(row) > 2}

    def describe_process(self, process: Process, reading: Reading) -> ProcessResult:
        """Describes a process for the report."""
        procfs = self._view.procfs
        state, channel = procfs.waiting_on(process)
        uid = str(procfs.container_uid(process))
        mib = [each for each in process.listed_mib.values() if each is not None]
        return {
            "pid": process.ct_pid if process.vmid else process.pid,
            "node_pid": process.pid,
            "vmid": process.vmid,
            "user": self._user_names.get(uid, uid)
            if process.vmid == self._config.vmid and self._connection.shell.usable
            else uid,
            "command": shorten(mask_command(process.argv or [process.command]), 1000),
            "age_seconds": age_seconds(process),
            "memory_mib": sum(mib) if mib else None,
            "gpus": [gpu.index for gpu in reading.gpus if gpu.minor in process.minors],
            "state": state,
            "wait_channel": channel,
        }


def gpu_rows(before: Reading | None, now: Reading | None, processes: Sequence[Process] = ()) -> list[GpuResult]:
    """Lists each GPU of two readings with its memory in both, and counts its holders among these processes."""
    earlier = {gpu.uuid: gpu for gpu in before.gpus} if before else {}
    latest = {gpu.uuid: gpu for gpu in now.gpus} if now else {}
    return [
        {
            "index": gpu.index,
            "uuid": uuid,
            "before_mib": earlier[uuid].used_mib if uuid in earlier else None,
            "used_mib": latest[uuid].used_mib if uuid in latest else None,
            "holder_count": len(holders_of(gpu, processes)),
        }
        for uuid, gpu in {**earlier, **latest}.items()
    ]
