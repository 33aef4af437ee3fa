"""Tells whether a running job already is the deployment that is wanted, whatever it has written since it began."""

from __future__ import annotations

import stat
from collections.abc import Mapping, Sequence

from .._core.values import Command
from .._jobs.deployment import Deployment, PlacedFile, Release, Run
from .._jobs.history import History
from .._jobs.runs import last_run, unit_processes
from .._jobs.store import JobStore
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .._target.container import Container
from .free_cards import asked_for
from .going_on import given_extra_args
from .single_files import Files

_BEGINS_WITH = ShellFunction(r"""
    begins_with() (
      file=$1 size=$2 sha256=$3
      [ -f "$file" ] && [ "$(head -c "$size" "$file" | sha256sum)" = "$sha256  -" ]
    )""")

_BEGINS_WITH_COPY = ShellFunction(
    r"""
    begins_with_copy() {
      [ -f "$2" ] && begins_with "$1" "$(wc -c <"$2")" "${2##*/}"
    }""",
    _BEGINS_WITH,
)

# For a path that was removed, the time of its folder is used.
_CHANGE_TIMES = ShellFunction(r"""
    change_times() (
      for path; do
        until [ -e "$path/" ] || [ -e "$path" ] || [ -L "$path" ]; do path=${path%/*}; done
        stat -c %Z "$path"
      done
    )""")


def _is_program(path: str, mode: str) -> bool:
    """Whether a file is a program. Lines that are added to one are an edit, and not the job's output."""
    return path.endswith((".py", ".sh")) or bool(int(mode, 8) & stat.S_IXUSR)


def _with_devices(deployment: Deployment, devices: Sequence[str]) -> Deployment:
    return deployment._replace(job=deployment.job._replace(devices=list(devices)))


def _as_asked(container: Container, deployment: Deployment, run: Run) -> Sequence[str]:
    """Returns the wanted gpu_devices in the run's own words, if they are the UUIDs of its cards."""
    asked = asked_for(container, deployment)
    return run.devices if asked and set(asked) == set(run.cards) else asked


class LiveRun:
    """The run of a job that an unchanged redeploy leaves alone."""

    def __init__(self, container: Container, store: JobStore, history: History, run: Run) -> None:
        self._container = container
        self._files = Files(container, store)
        self._run = run
        self._seconds = container.settings.deploy.transfer_timeout
        self.deployment = history.numbered(history.last_started)

    @classmethod
    def find(cls, container: Container, store: JobStore, history: History) -> LiveRun | None:
        """The job's run, if it has processes, or has finished and is not to begin afresh."""
        run = store.run()
        stands = run and (
            unit_processes(container.reader.scan(), job_unit(store.name)) or stays_finished(container, store)
        )
        return cls(container, store, history, run) if run and stands else None

    def runs(self, wanted: Deployment, on_disk: Mapping[str, PlacedFile]) -> bool:
        """Whether the run has this code, files, command, environment, user and GPUs, and any extra arguments given now.

        Files that have only grown since the run began still count as the same.
        """
        run, extra_args = self._run, given_extra_args(self._container.settings, wanted)
        wanted = _with_devices(wanted, _as_asked(self._container, wanted, run))
        same = run.fingerprint == wanted.fingerprint(extra_args)
        if not same and self.deployment and extra_args in (None, run.extra_args) and not run.edited:
            same = _with_devices(self.deployment, run.devices).fingerprint(None) == wanted.fingerprint(None)
        changed = (file for file in wanted.files if on_disk.get(file.dest) != file)
        return same and all(self._has_only_grown(file, on_disk.get(file.dest)) for file in changed)

    def _has_only_grown(self, file: PlacedFile, there: PlacedFile | None) -> bool:
        if not there or there._replace(sha256=file.sha256) != file or _is_program(file.dest, file.mode):
            return False
        script = _BEGINS_WITH_COPY(file.dest, self._files.copy_of(file))
        return not self._container.shell.run(script, f"reading {file.dest}", self._seconds).status

    def began_unedited(self, release: Release, paths: Sequence[str]) -> bool:
        """Whether each of these paths was changed only after the run began."""
        script = _CHANGE_TIMES(*(f"{release.path}/{path}" for path in paths))
        return all(int(at) >= self._run.at for at in self._container.shell.read(script, "stat", self._seconds).split())


def stays_finished(container: Container, store: JobStore) -> bool:
    """Whether the last run has finished, and the settings do not ask for it to be done again."""
    last = last_run(container, store) if container.settings.job.resume is not False else None
    return last is not None and last.outcome == "finished"


def fingerprint_as_found(
    deployment: Deployment, on_disk: Mapping[str, PlacedFile], devices: Sequence[str], extra_args: Command | None
) -> str:
    """Hashes a start of this deployment with its files as they are, so that an edit never passes for the original."""
    return _with_devices(deployment._replace(files=list(on_disk.values())), devices).fingerprint(extra_args)


def was_started_last(container: Container, store: JobStore, deployment: Deployment) -> bool:
    """Whether the job's last run is the start that these settings would make of this deployment."""
    run, on_disk = store.run(), Files(container, store).on_disk(file.dest for file in deployment.files)
    if not run:
        return False
    devices, extra_args = _as_asked(container, deployment, run), given_extra_args(container.settings, deployment)
    if run.fingerprint == fingerprint_as_found(deployment, on_disk, devices, extra_args):
        return True
    live = LiveRun.find(container, store, store.history())
    return live is not None and live.runs(deployment, on_disk)
