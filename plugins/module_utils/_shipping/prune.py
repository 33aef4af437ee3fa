"""Removes old releases, and says why any of them has to stay."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.text import decode, some_of
from .._jobs.history import CURRENT_AND_PREVIOUS
from .._jobs.store import JobStore, all_stores
from .._linux.files import list_folder, read_file, read_link
from .._linux.process import Process, describe
from .._linux.procfs import age_seconds
from .._linux.script import ShellFunction
from .._target.container import Container
from .releases import ReleaseRecord, Releases
from .single_files import Files

_SAME_FOLDER = ShellFunction("""
    same_folder() {
      [ "$1" -ef "$2" ]
    }""")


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


def _folders_of_other_jobs(container: Container, dest: str) -> set[str]:
    """Lists the gpu_deploy_dest folders that are not this one, under any name."""
    recorded = set()
    for store in all_stores(container):
        with suppress(GpuOpsError):
            recorded |= {each.release.dest for each in store.history().deployments if each.release}
    return {other for other in recorded - {dest} if container.shell.run(_SAME_FOLDER(other, dest), "test").status}


def _why_kept(releases: Releases, record: ReleaseRecord, users: Sequence[tuple[Process, str]]) -> str | None:
    release = record.release
    for process, paths in users:
        # Which release "current" meant when the process started is not known, so every older one stays.
        through_link = (
            f"{release.dest}/current" in process.command and record.at <= time.time() - age_seconds(process) + 1
        )
        if through_link or re.search(rf"/releases/{re.escape(release.name)}(?![\w.])", paths):
            return f"{describe(process)} still runs from it"
    written = releases.written(record)
    return f"it holds files that were written there ({some_of(written, 1)})" if written else None


def reasons_to_keep(container: Container, releases: Releases, records: Sequence[ReleaseRecord]) -> Iterator[str | None]:
    """Says for each release in turn why removing it would do harm, if it would."""
    users = [(process, _paths_in_use(process)) for process in container.reader.scan()] if records else []
    # A release is found by its name, since links may lead to it. Jobs with the same code have releases of one name.
    for other in _folders_of_other_jobs(container, releases.dest) if records else ():
        theirs = re.compile(rf"(?<![^\s=:]){re.escape(other)}/releases/")
        users = [(process, theirs.sub("", paths)) for process, paths in users]
    return (_why_kept(releases, record, users) for record in records)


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
    removed = []
    for record, why in zip(old, reasons_to_keep(container, releases, old)):
        if why:
            container.outcome.note(f"Kept release {record.release.name}: {why}.")
        else:
            releases.remove(record.release)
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
