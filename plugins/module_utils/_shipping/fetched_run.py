"""What a fetch saves beside a run's files: its record and its logs. Both are masked."""

from __future__ import annotations

import codecs
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from .._core import values
from .._core.copies import some_paths
from .._core.failure import GpuOpsError
from .._core.mask import mask, mask_command, mask_name, mask_stream
from .._core.text import encode
from .._core.times import iso_time
from .._jobs.logs import Log, LogStat
from .._jobs.outputs import Outputs
from .._jobs.runs import last_run, unit_processes
from .._jobs.store import JobStore
from .._linux.units import job_unit
from .._target.container import Container


class FetchedRun:
    """The job's last run. For a job that was never started, only its current deployment."""

    def __init__(self, container: Container) -> None:
        self._container = container
        self._store = JobStore(container, container.settings.job.name)
        self._state = state = last_run(container, self._store)
        history = self._store.history()
        deployment = history.numbered(history.last_started) or history.current
        if not deployment:
            raise GpuOpsError("no_job", f"job {self._store.name} has no deployment here")
        self.deployment = deployment
        self._is_its_deployment = not state or bool(history.last_started)
        self.id = state.id if state else None
        self.is_running = bool(state and (state.outcome == "running" or state.retrying))
        self.logs: dict[str, tuple[Log, LogStat]] = {}  # by the name of the copy
        if state:
            outputs = Outputs(container, state.log, state.ended_at)
            if self.is_running:
                outputs.discover(unit_processes(container.reader.scan(), job_unit(self._store.name)))
            for position, log in enumerate(outputs.logs()):
                if stat := log.stat():
                    self.logs[f"run.{position}.log" if position else "run.log"] = log, stat

    def was_replaced(self) -> bool:
        """Whether another run has started since."""
        run = self._store.run()
        return (run.id if run else None) != self.id

    def doubts(self, modified: Mapping[str, float]) -> Iterator[str]:
        """Says why files with these times, by name, may not be the results of this run."""
        state = self._state
        if not state:
            return
        if not self.is_running and state.outcome != "finished":
            yield f"The run did not finish ({state.outcome}), so its results may be incomplete."
        was_resumed = state.run and (state.run.resumes or state.run.arguments != state.run.extra_args)
        if not was_resumed and (older := [name for name in modified if modified[name] < state.started_at]):
            yield f"These files are older than the run, so they are not its results: {some_paths(sorted(older))}."

    def record(self) -> dict[str, Any]:
        """Says what made the files. docs/formats.md describes the keys."""
        state, deployment = self._state, self.deployment if self._is_its_deployment else None
        run, release = state.run if state else None, deployment.release if deployment else None
        public = deployment.job.public_env if deployment else None
        return {
            "job": self._store.name,
            "vmid": self._container.vmid,
            "run": self.id,
            "resumes": run and run.resumes,
            "deployment": deployment and deployment.number,
            "release": release and release.id,
            "commit": release and release.revision,
            "dirty": release and release.dirty,
            "command": _masked(deployment.job.command if deployment else None),
            "arguments": _masked(run.arguments if run else None),
            "public_env": {name: mask(value) for name, value in (public or {}).items()},
            "gpus": list(run.own_gpus) if run else [],
            "started_by": run and mask_name(run.by),
            "started_at": state and iso_time(state.started_at),
            "ended_at": iso_time(state.ended_at) if state and state.ended_at else None,
            "outcome": state.outcome if state else "never started",
            "exit": state.exit.text if state and state.exit else None,
            "logs": {
                name: {"path": mask_name(log.path), "bytes": stat.size, "modified": iso_time(stat.modified)}
                for name, (log, stat) in self.logs.items()
            },
        }


def _masked(command: values.Command | None) -> str | None:
    if command is None or isinstance(command, str):
        return command and mask(command)
    masked = mask_command(command)
    return shlex.join(command) if masked.split() == " ".join(command).split() else masked


def masked_pieces(log: Log, size: int) -> Iterator[tuple[int, bytes]]:
    """Yields the start of a log, with each piece's offset in the masked text."""
    offset = 0
    for text in mask_stream(codecs.iterdecode(log.pieces(0, size), "utf-8", "surrogateescape")):
        piece = encode(text)
        yield offset, piece
        offset += len(piece)
    if log.size() < size:
        raise GpuOpsError("read_failed", f"{log.path} was cut short while it was read", "Run fetch.yml again.")
