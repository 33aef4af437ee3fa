"""Which GPUs a starting job holds, through its own processes or through a daemon that works for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..._gpu.reading import Reading
from ..._gpu.smi import REQUIRED_FIELDS, App, gpu_query, parse_gpus
from ..._linux.files import read_link
from ..._linux.process import Identity, Process
from ..._linux.script import program
from ..._linux.units import is_ours
from ..._target.container import Container
from .sockets import connected_to

_CONTAINER_ID = re.compile(r"(libpod)?[-/]([0-9a-f]{64})")
_INSPECT = '{{.Name}}\n{{.Config.Image}}\n{{index .Config.Labels "com.docker.compose.project.working_dir"}}'


class Holding(NamedTuple):
    """What the driver lists at one moment."""

    gpus: int = 0  # on how many of its GPUs the job holds memory
    strangers: Sequence[Process] = ()  # holders in the container that could not be tied to the job
    outside: Sequence[str] = ()  # the UUIDs of GPUs outside gpu_devices that the job holds


class Holders:
    """Measures one job's hold on the GPUs. A mapping does not count, since a job on the CPU may have one too."""

    def __init__(self, container: Container, reading: Reading, shared: bool) -> None:
        self._container = container
        self._reading = reading
        self._shared = shared
        self._tied: set[Identity] = set()
        self._inspected: dict[str, list[str]] = {}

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
        self._tie([process for process in candidates if process.identity not in self._tied], own)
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

    def _tie(self, candidates: Sequence[Process], own: Sequence[Process]) -> None:
        """Remembers the holders that the job talks to, as a Ray driver does to its workers, or whose client it is."""
        connected = connected_to(own, candidates) if candidates else set()
        self._tied |= {
            holder.identity for holder in candidates if holder.pid in connected or self._has_client(holder, own)
        }

    def _has_client(self, holder: Process, own: Sequence[Process]) -> bool:
        """Says whether the holder is in a Docker or Podman container that a process of the job names or composes."""
        found = _CONTAINER_ID.search(holder.cgroup)
        if not found:
            return False
        engine, container_id = "podman" if found[1] else "docker", found[2]
        if container_id not in self._inspected:
            status, text = self._container.shell.run(program(engine, "inspect", "-f", _INSPECT, container_id), engine)
            self._inspected[container_id] = ["", "", ""] if status else [*text.split("\n"), "", ""][:3]
        name, image, compose_folder = self._inspected[container_id]
        labels = {
            name.lstrip("/"),
            image,
            image.rpartition("/")[2].removesuffix(":latest"),
            container_id,
            container_id[:12],
        } - {""}
        return any(
            labels.intersection(word.rpartition("=")[2] for word in client.argv[1:])
            or (compose_folder and compose_folder == read_link(f"/proc/{client.pid}/cwd"))
            for client in own
        )
