"""Tells whether a running job already is the deployment that is wanted, whatever it has written since it began."""

from __future__ import annotations

import stat
from collections.abc import Mapping, Sequence

from .._core.manifest import SourceTree
from .._core.values import Command
from .._jobs.deployment import Deployment, PlacedFile, Release, Run
from .._jobs.history import History
from .._jobs.runs import unit_processes
from .._jobs.store import JobStore
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .._target.container import Container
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


class LiveRun:
    """The run of a job that is alive."""

    def __init__(self, container: Container, store: JobStore, history: History, run: Run) -> None:
        self._container = container
        self._files = Files(container, store)
        self._run = run
        self._seconds = container.settings.deploy.transfer_timeout
        self.deployment = history.numbered(history.last_started)

    @classmethod
    def find(cls, container: Container, store: JobStore, history: History) -> LiveRun | None:
        """The job's run, if it has processes."""
        run = store.run()
        alive = run and unit_processes(container.reader.scan(), job_unit(store.name))
        return cls(container, store, history, run) if run and alive else None

    def runs(self, wanted: Deployment, on_disk: Mapping[str, PlacedFile]) -> bool:
        """Whether the run has this code, files, command, environment, user and GPUs, and any extra arguments given now.

        Files that have only grown still count as the same, even if they had grown before the run began.
        """
        settings, run = self._container.settings, self._run
        wanted = _with_devices(wanted, settings.devices or wanted.job.devices)
        changed = [file for file in wanted.files if on_disk.get(file.dest) != file]
        same = run.fingerprint == wanted.fingerprint(settings.job.extra_args)
        if not same and self.deployment and settings.job.extra_args in (None, run.extra_args):
            edits_stand = set(run.edited) <= {file.dest for file in changed}
            same = edits_stand and _with_devices(self.deployment, run.devices).fingerprint(None) == wanted.fingerprint(
                None
            )
        return same and all(self._has_only_grown(file, on_disk.get(file.dest)) for file in changed)

    def _has_only_grown(self, file: PlacedFile, there: PlacedFile | None) -> bool:
        if not there or there._replace(sha256=file.sha256) != file or _is_program(file.dest, file.mode):
            return False
        script = _BEGINS_WITH_COPY(file.dest, self._files.copy_of(file))
        return not self._container.shell.run(script, f"reading {file.dest}", self._seconds).status

    def began_unedited(self, release: Release, tree: SourceTree, paths: Sequence[str]) -> bool:
        """Whether each of these paths was changed only after the run began, or only grew, as by an earlier run."""
        shell = self._container.shell
        times = shell.read(_CHANGE_TIMES(*(f"{release.path}/{path}" for path in paths)), "stat", self._seconds).split()

        def has_only_grown(path: str) -> bool:
            if path not in tree["sizes"]:
                return False
            _kind, mode, sha256 = tree["manifest"][path].split(":")
            script = _BEGINS_WITH(f"{release.path}/{path}", tree["sizes"][path], sha256)
            return not _is_program(path, mode) and not shell.run(script, f"reading {path}", self._seconds).status

        return all(int(at) >= self._run.at or has_only_grown(path) for path, at in zip(paths, times))


def fingerprint_as_found(
    container: Container, deployment: Deployment, on_disk: Mapping[str, PlacedFile], extra_args: Command | None
) -> str:
    """Hashes a start of this deployment with its files as they are, so that an edit never passes for the original."""
    as_found = _with_devices(deployment._replace(files=list(on_disk.values())), container.settings.devices)
    return as_found.fingerprint(extra_args)


def was_started_last(container: Container, store: JobStore, deployment: Deployment) -> bool:
    """Whether the job's last run is the start that these settings would make of this deployment."""
    run, on_disk = store.run(), Files(container, store).on_disk(file.dest for file in deployment.files)
    if run and run.fingerprint == fingerprint_as_found(
        container, deployment, on_disk, container.settings.job.extra_args
    ):
        return True
    live = LiveRun.find(container, store, store.history())
    return live is not None and live.runs(deployment, on_disk)
