"""Removes old releases, and says why any of them has to stay."""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Collection, Iterator
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.manifest import lies_in
from .._core.text import decode, some_of
from .._jobs.commands import statements
from .._jobs.deployment import Deployment
from .._jobs.history import CURRENT_AND_PREVIOUS
from .._jobs.store import JobStore, all_stores
from .._linux.files import list_folder, read_file, read_link
from .._linux.process import Process, describe
from .._linux.procfs import age_seconds
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .releases import ReleaseRecord, Releases
from .single_files import Files

_RESOLVE = ShellFunction(r"""
    resolve_paths() {
      printf '%s\0' "$@" | xargs -0 readlink -mz -- 2>/dev/null || :
    }""")
_ABSOLUTE_PATH = re.compile(r"""(?<![\w./-])/[^\s"':;,|&<>()]+""")


def _paths_in_use(process: Process) -> str:
    folder = f"/proc/{process.pid}"
    paths = [process.command, read_link(f"{folder}/cwd"), read_link(f"{folder}/exe")]
    with suppress(PermissionError):
        paths += [read_link(f"{folder}/fd/{fd}") for fd in list_folder(f"{folder}/fd")]
        if not process.opaque:
            paths += [decode(read_file(f"{folder}/{name}")) for name in ("maps", "environ")]
    return "\n".join(
        path
        for text in paths
        for path in text.replace("\0", "\n").split("\n")
        if "/releases/" in path and not path.startswith("OLDPWD=")
    )


def _resolved(container: Container, paths: Collection[str]) -> list[str]:
    return container.shell.read(_RESOLVE(*paths), "following links").split("\0")[:-1] if paths else []


def _releases_folder(container: Container, dest: str) -> str:
    return container.shell.read(program("readlink", "-m", f"{dest}/releases"), f"resolving {dest}")[:-1]


def _paths_of(container: Container, deployment: Deployment) -> Iterator[str]:
    """Yields the paths that a start of this deployment needs, as far as its record shows them."""
    job, release = deployment.job, deployment.release
    words = [job.command] if isinstance(job.command, str) else job.command or ()
    named = [path for text in (*words, *job.environment.values()) for path in _ABSOLUTE_PATH.findall(text)]
    # Other text may be a secret, which must not get into a command line.
    yield from (path for path in (*named, *words) if re.match(r"/.*/(current|releases)(/|$)", path))
    yield from (part.argv[0] for part in statements(job.command or "") if part.argv and part.argv[0].startswith("/"))
    yield from (file.dest for file in deployment.files)
    top = release.path if release else "/"
    yield from (
        posixpath.join(top, path) for path in (job.venv, job.venv and f"{job.venv}/bin/python", job.chdir) if path
    )
    if release:
        yield top
        with suppress(GpuOpsError):  # it was pruned
            manifest = Releases(container, release.dest).contents(release.name).manifest
            yield from (f"{top}/{path}" for path, entry in manifest.items() if entry.startswith("l"))


class ReleaseUsers:
    """Knows which releases of a folder the processes and the other jobs of a container need.

    `own` names the jobs that have no say. With `keep`, another job needs only what its own pruning would leave.
    """

    def __init__(self, container: Container, dest: str, own: Collection[str], keep: int | None = None) -> None:
        self._folder = _releases_folder(container, dest)
        self._processes = [(process, _paths_in_use(process)) for process in container.reader.scan()]
        self._jobs: dict[str, list[str]] = {}
        self.is_shared = False  # whether another job deploys to this folder, under any name
        for store in (store for store in all_stores(container) if store.name not in own):
            history = store.history()
            needed = [
                each
                for each in history.deployments
                if keep is None
                or not each.release
                or each.release.name in history.releases_to_keep(each.release.dest, keep)
            ]
            self._jobs[store.name] = _resolved(
                container, {path for each in needed for path in _paths_of(container, each)}
            )
            for other in {each.release.dest for each in history.deployments if each.release}:
                if _releases_folder(container, other) == self._folder:
                    self.is_shared = True
                else:  # a process's release is found by its name, and jobs with the same code have releases of one name
                    theirs = re.compile(rf"(?<![^\s=:]){re.escape(other)}/releases/")
                    self._processes = [(process, theirs.sub("", paths)) for process, paths in self._processes]

    def why_kept(self, record: ReleaseRecord) -> str | None:
        """Says why removing a release would do harm, if it would."""
        release = record.release
        for job, needed in self._jobs.items():
            if any(lies_in(path, [f"{self._folder}/{release.name}"]) for path in needed):
                return f"job {job} uses it"
        for process, paths in self._processes:
            # Which release "current" meant when the process started is not known, so every older one stays.
            through_link = (
                f"{release.dest}/current" in process.command and record.at <= time.time() - age_seconds(process) + 1
            )
            if through_link or re.search(rf"/releases/{re.escape(release.name)}(?![\w.])", paths):
                return f"{describe(process)} still runs from it"
        return None


def _remove_old_releases(container: Container, releases: Releases) -> list[str]:
    """Removes the releases that are not needed, and returns their paths.

    Every job of the container has a say, since jobs may share a folder.
    """
    keep = {releases.current()}
    for store in all_stores(container):
        keep |= store.history().releases_to_keep(releases.dest, container.settings.deploy.keep)
    records = releases.records()
    others = sorted((record for name, record in records.items() if name not in keep), key=lambda each: -each.at)
    # A history that was lost names nothing, and must not take the code with it.
    room = max(container.settings.deploy.keep, CURRENT_AND_PREVIOUS) - (len(records) - len(others))
    old = others[max(room, 0) :]
    if not old:
        return []
    users, removed = (
        ReleaseUsers(container, releases.dest, [container.settings.job.name], container.settings.deploy.keep),
        [],
    )
    for record in old:
        if why := users.why_kept(record):
            container.outcome.note(f"Kept release {record.release.name}: {why}.")
            continue
        if written := releases.retire(record):
            container.outcome.note(f"Pruned {record.release.path}. What the job wrote there stays: {some_of(written)}.")
        removed.append(record.release.path)
    return removed


def prune(container: Container, store: JobStore) -> None:
    """Removes the job's old releases, deployments and copies of files. The caller holds its staging and job locks."""
    outcome, dest = container.outcome, container.settings.deploy.dest
    outcome.facts["pruned"] = []
    try:
        if dest and container.settings.deploy.src:
            outcome.facts["pruned"] = _remove_old_releases(container, Releases(container, dest))
            outcome.changed |= bool(outcome.facts["pruned"])
        history = store.history()
        trimmed = history.trimmed(container.settings.deploy.keep, outcome.facts["pruned"], store.last_started())
        if trimmed != history:
            store.save_history(trimmed)
        Files(container, store).drop_copies_except({file.sha256 for one in trimmed.deployments for file in one.files})
    except GpuOpsError as error:  # the deployment itself has succeeded
        outcome.note(f"Pruning was cut short: {error.failure.seen}.")
