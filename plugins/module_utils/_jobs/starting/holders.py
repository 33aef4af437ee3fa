"""Which GPUs a starting job holds, through its own processes or through a daemon that works for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..._gpu.reading import Reading
from ..._gpu.smi import REQUIRED_FIELDS, App, gpu_query, parse_gpus
from ..._linux.process import Identity, Process
from ..._linux.sockets import connected_to
from ..._linux.tree import Tree
from ..._linux.units import is_ours
from ..._target.container import Container
from ..._target.engines import Workload, clients_of, inspect_containers


class Holding(NamedTuple):
    """What the driver lists at one moment."""

    gpus: int = 0  # on how many of its GPUs the job holds memory
    strangers: Sequence[Process] = ()  # holders in the container that could not be tied to the job
    outside: Sequence[str] = ()  # the UUIDs of GPUs outside gpu_devices that the job holds


class Holders:
    """Measures which GPUs one job holds. A mapping does not count, since a job on the CPU may have one too."""

    def __init__(self, container: Container, reading: Reading, shared: bool) -> None:
        self._container = container
        self._reading = reading
        self._shared = shared
        self._tied: set[Identity] = set()
        self._asked: set[Identity] = set()
        self._workloads: list[Workload] = []

    def measure(self, own: Sequence[Process], everyone: Sequence[Process]) -> Holding:
        """Asks the driver about the unit's processes, `own`, and the rest of the container."""
        own_pids = {process.pid for process in own}
        began = min(process.start for process in own)
        # Beside other holders, one that is older than the job is not its work. Otherwise the GPUs were free.
        others = [
            process
            for process in everyone
            if process.minors
            and process.pid not in own_pids
            and not (process.unit and is_ours(process.unit))
            and not (self._shared and process.start < began)
        ]
        if not others and not any(process.minors for process in own):
            return Holding()
        self._container.view.forget()
        listed, apps = self._container.reader.with_driver_list([*own, *others], self._reading)
        candidates = [process for process in listed if process.pid not in own_pids and process.listed_mib]
        self._tie([process for process in candidates if process.identity not in self._tied], own, everyone)
        job = [process for process in listed if process.pid in own_pids or process.identity in self._tied]
        chosen = {gpu.minor for gpu in self._reading.gpus}
        in_use = {minor for process in job for minor in process.listed_mib if minor in chosen or None in chosen}
        strangers = [process for process in candidates if process.identity not in self._tied]
        return Holding(len(in_use), strangers, self._outside(job, apps))

    def _outside(self, job: Sequence[Process], apps: Sequence[App]) -> list[str]:
        if not self._container.settings.devices:
            return []
        by_ct_pid = bool(self._container.view.blind)  # then the list is the container's own
        pids = {process.ct_pid if by_ct_pid else process.pid for process in job if process.minors}
        return sorted({app.uuid for app in apps if app.pid in pids} - {gpu.uuid for gpu in self._reading.gpus})

    def names_of(self, uuids: Sequence[str]) -> str:
        """Names GPUs by their index in the container."""
        rows = parse_gpus(REQUIRED_FIELDS, *self._container.shell.nvidia_smi(gpu_query(REQUIRED_FIELDS)))
        names = {gpu.uuid: f"GPU {gpu.index} ({gpu.uuid})" for gpu in rows.gpus}
        return ", ".join(names.get(uuid, uuid) for uuid in uuids)

    def _tie(self, candidates: Sequence[Process], own: Sequence[Process], everyone: Sequence[Process]) -> None:
        """Remembers the holders that work for the job.

        The job talks to such a holder, as a Ray driver does to its workers, or is a client of the holder's container.
        """
        if not candidates:
            return
        tree, working = Tree(everyone), connected_to(own, candidates)
        self._workloads += inspect_containers(self._container, tree, self._asked)
        for workload in self._workloads:
            if clients_of(workload, own):
                working |= {process.pid for process in tree.descendants(workload.owner)}
        self._tied |= {holder.identity for holder in candidates if holder.pid in working}
