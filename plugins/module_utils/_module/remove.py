"""pct_remove: removes a job that does not run, and keeps whatever a deploy could not bring back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._core.failure import GpuOpsError
from .._core.results.files import KeptResult
from .._jobs.checks import UNIT_FOLDER
from .._jobs.history import History
from .._jobs.recorded import containers_with_job
from .._jobs.runs import unit_processes
from .._jobs.stops import BOOT_FOLDER
from .._jobs.store import JobStore, all_stores
from .._linux.script import ShellFunction, program
from .._linux.units import units_of_job
from .._shipping.prune import reasons_to_keep
from .._shipping.releases import ReleaseRecord, Releases
from .._target.container import Container
from .._target.holds import read_holds, write_journal
from .._target.locks import job_claims, lock, staging_claims
from .._target.node import Node
from .._target.systemd import show_unit
from .._watching.examine import is_at_work

_HAS_SYSTEMD = program("test", "-d", "/run/systemd/system")
# du goes on after a file that it cannot read, or that a neighbour has just removed.
_MEASURE = ShellFunction(r"""
    measure_paths() (
      links=$1
      shift
      for path; do [ ! -e "$path" ] || du "$links" -s -x -B1 -0 -- "$path" 2>/dev/null || :; done
    )""")
_LIST_SHARED = ShellFunction(r"""
    list_shared() {
      [ ! -d "$1" ] || find -H "$1" -mindepth 1 -maxdepth 1 -print0
    }""")
_FORGET_UNITS = ShellFunction("""
    forget_units() {
      [ -d /run/systemd/system ] || return 0
      systemctl reset-failed "$@" 2>/dev/null || :
      systemctl daemon-reload
    }""")
_CLEAR_DEST = ShellFunction("""
    clear_dest() {
      [ -e "$1/current" ] || rm -f "$1/current"
      if rmdir "$1/releases" 2>/dev/null; then rm -rf "$1/.gpuops"; fi
    }""")


def remove(node: Node) -> None:
    """Removes the job from each container that has it."""
    node.each(lambda container: _remove(container, node.check_mode), containers_with_job(node))


def _dests(history: History) -> set[str]:
    return {each.release.dest for each in history.deployments if each.release}


def _remove(container: Container, check_mode: bool) -> None:
    store = JobStore(container, container.settings.job.name)
    claims = staging_claims(container, _dests(store.history())) + job_claims(container)
    with lock(container, [] if check_mode else claims):
        history = store.history()
        _refuse_if_running(container, store)
        _refuse_if_held(container, history, check_mode)
        doomed, kept = [], {file.dest: "a single file" for file in history.current.files} if history.current else {}
        for dest in sorted(_dests(history)):
            kept.update(dict.fromkeys(_shared_paths(container, dest), "shared"))
            for record, why in _releases(container, store, history, dest):
                if why:
                    kept[record.release.path] = why
                else:
                    doomed.append(record.release)
        units = [unit.name for unit in units_of_job(store.name)]
        unit_files = [f"{folder}/{unit}" for folder in (BOOT_FOLDER, UNIT_FOLDER) for unit in units]
        freed = _sizes(container, "-P", [*unit_files, *(each.path for each in doomed), store.logs, store.folder])
        sizes = _sizes(container, "-H", list(kept))
        container.outcome.changed = True
        if not check_mode:
            seconds = container.settings.deploy.transfer_timeout
            container.shell.write(
                program("rm", "-f", *unit_files) + _FORGET_UNITS(*units), "removing the unit", seconds
            )
            for release in doomed:
                Releases(container, release.dest).remove(release)
            for dest in _dests(history):
                container.shell.write(_CLEAR_DEST(dest), f"clearing {dest}", seconds)
            # The records go last, so that a removal which was cut off can be run again.
            container.shell.write(program("rm", "-rf", store.logs, store.folder), "removing the records", seconds)
    container.outcome.facts["removed"] = {
        "job": store.name,
        "releases": len(doomed),
        "freed_bytes": sum(freed.values()),
        "kept": [KeptResult(path=path, bytes=sizes[path], why=why) for path, why in kept.items() if path in sizes],
    }


def _refuse_if_running(container: Container, store: JobStore) -> None:
    processes, intent = container.reader.scan(), store.intent()
    has_systemd = not container.shell.run(_HAS_SYSTEMD, "looking for systemd").status
    if (intent and is_at_work(container, intent)) or any(
        unit_processes(processes, unit) or (has_systemd and show_unit(container.shell, unit).active)
        for unit in units_of_job(store.name)
    ):
        advice = (
            f"Wait for its end with wait.yml, or stop it: reset.yml -e 'gpu_reset_scope=job gpu_job_name={store.name}'."
        )
        raise GpuOpsError("job_running", f"job {store.name} is running, so nothing was removed", advice)


def _refuse_if_held(container: Container, history: History, check_mode: bool) -> None:
    """A hold binds the job if it covers a GPU that the job was given. A job without gpu_devices has them all."""
    started = history.numbered(history.last_started) or history.current
    devices = started.job.devices if started else []
    for hold in read_holds(container):
        uuids = [
            uuid
            for uuid, index in hold.gpus.items()
            if any(device == str(index) or uuid.lower().startswith(device.lower()) for device in devices)
        ]
        if devices and hold.gpus and not uuids:
            continue
        if not container.settings.hold.override:
            advice = "Ask the hold's owner. To remove the job regardless, add -e gpu_hold_override=true."
            raise GpuOpsError("held", str(hold), advice)
        container.outcome.note(f"Overridden by gpu_hold_override: {hold}")
        if not check_mode:
            write_journal(container, f"overridden to remove job {container.settings.job.name}: {hold}")


def _releases(
    container: Container, store: JobStore, history: History, dest: str
) -> Iterator[tuple[ReleaseRecord, str | None]]:
    """Yields the job's releases in a folder, each with the reason to keep it if there is one."""

    def names(of: History) -> set[str]:
        return {each.release.name for each in of.deployments if each.release and each.release.dest == dest}

    others = {
        name: other.name
        for other in all_stores(container)
        if other.name != store.name
        for name in names(other.history())
    }
    releases = Releases(container, dest)
    # A history forgets old deployments, so a folder that no other job uses is the job's own as a whole.
    own = [record for name, record in releases.records().items() if not others or name in names(history)]
    current = releases.current() if others else None
    for record, why in zip(own, reasons_to_keep(container, releases, own)):
        name = record.release.name
        if name in others:
            why = f"job {others[name]} uses it"
        yield record, why or ("it is current in a folder that another job uses" if name == current else None)


def _shared_paths(container: Container, dest: str) -> list[str]:
    return sorted(container.shell.read(_LIST_SHARED(f"{dest}/shared"), "listing the shared paths").split("\0")[:-1])


def _sizes(container: Container, links: str, paths: Sequence[str]) -> dict[str, int]:
    """Measures the bytes on disk of those paths that exist. `links` is du's option for a path that is a link."""
    said = container.shell.read(_MEASURE(links, *paths), "du", container.settings.deploy.transfer_timeout)
    rows = (row.partition("\t") for row in said.split("\0"))
    return {path: int(size) for size, _tab, path in rows if size.isdecimal()}
