"""pct_remove: removes a job that does not run, and keeps whatever a deploy could not bring back."""

from __future__ import annotations

import re
import threading
from collections import Counter
from collections.abc import Collection, Sequence

from .._core.failure import GpuOpsError, next_step
from .._core.results.files import KeptResult
from .._core.settings import AUTO
from .._gpu.smi import is_named
from .._jobs.accounting import forget_exits
from .._jobs.checks import UNIT_FOLDER
from .._jobs.history import History
from .._jobs.recorded import containers_with_job
from .._jobs.runs import unit_processes
from .._jobs.stops import BOOT_FOLDER
from .._jobs.store import MOST_RECORD_BYTES, JobStore
from .._linux.script import ShellFunction, program
from .._linux.units import units_of_job
from .._shipping.earlier_work import remember_removal
from .._shipping.prune import ReleaseUsers
from .._shipping.releases import ReleaseRecord, Releases
from .._target.container import Container
from .._target.holds import holds_over, write_journal
from .._target.locks import job_claims, lock, staging_claims
from .._target.node import Node
from .._target.systemd import show_unit
from .._watching.examine import is_at_work

_HAS_SYSTEMD = program("test", "-d", "/run/systemd/system")
# du and find continue after a file that they cannot read, or that has just been removed.
_MEASURE = ShellFunction(r"""
    measure_paths() (
      for path; do [ ! -e "$path" ] || du -H -s -x -B1 -0 -- "$path" 2>/dev/null || :; done
    )""")
# A folder's link count includes its subfolders, so it is given as 1.
_LIST_INODES = ShellFunction(r"""
    list_inodes() {
      # shellcheck disable=SC2016  # the inner shell expands it
      printf '%s\0' "$@" | xargs -0 sh -c \
        'find "$@" -xdev -type d -printf "%D:%i 1 %b\n" -o -printf "%D:%i %n %b\n"' find 2>/dev/null || :
    }""")
_LIST_SHARED = ShellFunction(r"""
    list_shared() {
      [ ! -d "$1" ] || find -H "$1" -mindepth 1 -maxdepth 1 -print0
    }""")
_FORGET_UNITS = ShellFunction("""
    forget_units() {
      [ -d /run/systemd/system ] || return 0
      systemctl stop "$1" 2>/dev/null || :
      systemctl reset-failed "$@" 2>/dev/null || :
      systemctl daemon-reload
    }""")
_CLEAR_DEST = ShellFunction("""
    clear_dest() (
      target=$(readlink "$1/current") || :
      case $target in *releases/*) [ -e "$1/.gpuops/$(basename "$target").json" ] || rm -f "$1/current" ;; esac
      rmdir "$1/releases" 2>/dev/null || :
      for record in "$1"/.gpuops/*.json; do [ -e "$record" ] || rm -rf "$1/.gpuops"; done
    )""")
_WRITTEN = "the job wrote it"


def remove(node: Node) -> None:
    """Removes the job from each container that has it. Jobs that go together keep nothing for each other."""
    node.each(
        lambda container: _require_removable(container, only_looks=True), containers_with_job(node, may_be_gone=True)
    )
    # All jobs are checked first, so that a list with a mistyped name removes nothing.
    refused = {container.vmid for container in node.containers if container.outcome.failures}
    leaving = [container for container in node.containers if container.vmid not in refused]
    turns = {container.vmid: threading.Lock() for container in leaving}

    def in_turn(container: Container) -> None:
        with turns[container.vmid]:
            _remove(
                container, [each.settings.job.name for each in leaving if each.vmid == container.vmid], node.check_mode
            )

    node.each(in_turn, leaving)


def _dests(history: History) -> set[str]:
    return {each.release.dest for each in history.deployments if each.release}


def _require_removable(container: Container, only_looks: bool) -> None:
    store = JobStore(container, container.settings.job.name)
    _refuse_if_running(container, store)
    _refuse_if_held(container, store, only_looks)


def _remove(container: Container, leaving: Collection[str], check_mode: bool) -> None:
    store = JobStore(container, container.settings.job.name)
    claims = staging_claims(container, _dests(store.history())) + job_claims(container)
    with lock(container, [] if check_mode else claims):
        _require_removable(container, check_mode)
        history = store.history()
        records, kept = _sort_out(container, history, leaving)
        written = {
            record.release.path: [
                f"{record.release.path}/{name}" for name in Releases(container, record.release.dest).written(record)
            ]
            for record in records
        }
        sizes = _sizes(container, list(kept))
        sizes.update({path: _bytes_of(container, files) for path, files in written.items() if files})
        kept.update({path: _WRITTEN for path, files in written.items() if files})
        paths = [*_unit_files(store), *written, store.logs, store.folder]
        freed = _bytes_of(container, paths, only_freed=True) - sum(
            _bytes_of(container, files, only_freed=True) for files in written.values()
        )
        container.outcome.changed = True
        if not check_mode:
            _delete(container, store, records, _dests(history))
    container.outcome.facts["removed"] = {
        "job": store.name,
        "releases": len(records),
        "freed_bytes": max(freed, 0),
        "kept": [KeptResult(path=path, bytes=sizes[path], why=why) for path, why in kept.items() if path in sizes],
    }


def _sort_out(
    container: Container, history: History, leaving: Collection[str]
) -> tuple[list[ReleaseRecord], dict[str, str]]:
    """Returns the releases to remove, and the paths to keep with the reason for each."""
    removable, kept = [], {file.dest: "a single file" for file in history.current.files} if history.current else {}
    for dest in sorted(_dests(history)):
        releases, users = Releases(container, dest), ReleaseUsers(container, dest, leaving)
        kept.update(dict.fromkeys(_shared_paths(container, dest), "shared"))
        kept.update(dict.fromkeys(releases.without_record(), _WRITTEN))
        recorded = {each.release.path for each in history.deployments if each.release}
        current = releases.current() if users.is_shared else None
        # A history forgets old deployments, so all releases count as the job's if no other job uses the folder.
        for record in (
            each for each in releases.records().values() if each.release.path in recorded or not users.is_shared
        ):
            why = users.why_kept(record)
            if why or record.release.name == current:
                kept[record.release.path] = why or "it is current in a folder that another job uses"
            else:
                removable.append(record)
    return removable, kept


def _unit_files(store: JobStore) -> list[str]:
    return [f"{folder}/{unit.name}" for folder in (BOOT_FOLDER, UNIT_FOLDER) for unit in units_of_job(store.name)]


def _delete(container: Container, store: JobStore, records: Sequence[ReleaseRecord], dests: set[str]) -> None:
    """Deletes the records last, so that a removal which was cut off can be run again."""
    shell, seconds = container.shell, container.settings.deploy.transfer_timeout
    units = [f"gpuops-ended-{store.name}.service", *(unit.name for unit in units_of_job(store.name))]
    remember_removal(container, store)
    shell.write(program("rm", "-f", *_unit_files(store)) + _FORGET_UNITS(*units), "removing the unit", seconds)
    for record in records:
        Releases(container, record.release.dest).retire(record)
    for dest in dests:
        shell.write(_CLEAR_DEST(dest), f"clearing {dest}", seconds)
    shell.write(program("rm", "-rf", store.logs, store.folder), "removing the records", seconds)
    forget_exits(container)


def _refuse_if_running(container: Container, store: JobStore) -> None:
    processes, intent = container.reader.scan(), store.intent()
    has_systemd = not container.shell.run(_HAS_SYSTEMD, "looking for systemd").status
    if (intent and is_at_work(container, intent)) or any(
        unit_processes(processes, unit) or (has_systemd and show_unit(container.shell, unit).active)
        for unit in units_of_job(store.name)
    ):
        advice = "Wait for its end with wait.yml, or stop it with reset.yml."
        raise GpuOpsError(
            "job_running",
            f"job {store.name} is running, so it cannot be removed",
            advice,
            [next_step("wait"), next_step("reset", gpu_reset_scope="job")],
        )


def _refuse_if_held(container: Container, store: JobStore, check_mode: bool) -> None:
    """A hold binds the job if it names the job or one of its GPUs. A job without gpu_devices has all GPUs."""
    run, current = store.run(), store.history().current
    devices = run.own_gpus if run else [each for each in (current.job.devices if current else ()) if each != AUTO]
    for hold in holds_over(container, ()):
        uuids = [uuid for uuid, index in hold.gpus.items() if any(is_named(device, uuid, index) for device in devices)]
        if devices and hold.gpus and not uuids:
            continue
        if not container.settings.hold.override:
            advice = "Ask the hold's owner. To remove the job regardless, add -e gpu_hold_override=true."
            raise GpuOpsError("held", str(hold), advice)
        container.outcome.note(f"Overridden by gpu_hold_override: {hold}")
        if not check_mode:
            write_journal(container, f"overridden to remove job {container.settings.job.name}: {hold}")


def _shared_paths(container: Container, dest: str) -> list[str]:
    return sorted(container.shell.read(_LIST_SHARED(f"{dest}/shared"), "listing the shared paths").split("\0")[:-1])


def _sizes(container: Container, paths: Sequence[str]) -> dict[str, int]:
    """Measures the bytes on disk of those paths that exist."""
    said = container.shell.read(_MEASURE(*paths), "du", container.settings.deploy.transfer_timeout)
    rows = (row.partition("\t") for row in said.split("\0"))
    return {path: int(size) for size, _tab, path in rows if size.isdecimal()}


def _bytes_of(container: Container, paths: Sequence[str], only_freed: bool = False) -> int:
    """Measures paths together. A file with a hard link elsewhere, as in uv's cache, is not freed by deleting it."""
    said = container.shell.read(
        _LIST_INODES(*paths), "find", container.settings.deploy.transfer_timeout, MOST_RECORD_BYTES
    )
    inodes = Counter(re.findall(r"(?m)^(\S+) ([0-9]{1,20}) ([0-9]{1,20})$", said))
    return sum(
        512 * int(blocks) for (_inode, links, blocks), seen in inodes.items() if seen >= int(links) or not only_freed
    )
