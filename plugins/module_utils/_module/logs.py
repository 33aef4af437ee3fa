"""pct_logs: lists a job's runs, shows lines of their logs, and packs whole logs for the controller to fetch."""

from __future__ import annotations

import codecs
import glob
import gzip
import itertools
import os
import posixpath
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress

from .._core.failure import GpuOpsError, failure
from .._core.mask import mask, mask_stream
from .._core.results.logs import SPOOL_PREFIX, LogResult, spooled_name
from .._core.text import encode
from .._jobs.logs import Log, LogStat
from .._jobs.outputs import Outputs
from .._jobs.runs import EVIDENCE, RunState, last_run, list_runs, unit_processes
from .._jobs.store import JobStore, all_stores
from .._linux.units import job_unit
from .._target.container import Container
from .._target.node import Node
from .._watching.story import describe_runs

_LINE_WIDTH = 2000
_MOST_TAIL_BYTES = 8 << 20
_EVIDENCE_LINES = 200
_ABANDONED_SECONDS = 86400


def logs(node: Node) -> None:
    """Reads the logs of every container that has run the job. It fails if none has."""
    reached = node.connect()
    spool = node.options.get("spool")
    if spool:
        _remove_abandoned_spools()
    found = node.each(lambda container: _read(container, spool), reached)
    for container in reached:
        if found.get(container) is False:
            others = ", ".join(store.name for store in all_stores(container)) or "none"
            seen = f"job {container.settings.job.name} has never been started here (recorded jobs: {others})"
            if any(
                has_runs for each, has_runs in found.items() if each.settings.job.name == container.settings.job.name
            ):
                container.outcome.note(f"No logs: {seen}.")
            else:
                container.outcome.failures.append(failure("no_job", seen))


def _read(container: Container, spool: str | None) -> bool:
    """Puts the runs and the chosen logs into the result, and says whether there is any run."""
    store = JobStore(container, container.settings.job.name)
    listed, count = list_runs(container, store, last_run(container, store))
    runs = {count - age: state for age, state in enumerate(listed)}
    container.outcome.facts["runs"] = describe_runs(container, listed, count)
    results = container.outcome.facts["logs"] = []
    for number in _choose(runs, container.settings.logs.run) if runs else []:
        state = runs[number]
        for name, log, stat in _logs_of(container, store, number, state):
            if spool and container.settings.logs.dest:
                _pack(log, stat.size, f"{spool}/{store.name}.{spooled_name(container.vmid, len(results))}")
            results.append(_read_log(container, number, name, log, stat.size))
        results[-1]["evidence"] = Log(container, store.beside_log(state.id, EVIDENCE)).tail(_EVIDENCE_LINES)
    return bool(runs)


def _choose(runs: dict[int, RunState], wanted: str) -> list[int]:
    """Returns the numbers of the runs that gpu_logs_run means, oldest first."""
    if wanted == "all":
        return sorted(runs)
    names = {"latest": len(runs), "previous": len(runs) - 1}
    for number, state in runs.items():
        names.update(dict.fromkeys((str(number), state.id, f"{state.id}.log"), number))
    if names.get(wanted) not in runs:
        advice = "Give gpu_logs_run a number from the list of runs, or latest, previous or all."
        raise GpuOpsError("bad_input", f"gpu_logs_run is {wanted}, and the last run is number {len(runs)}", advice)
    return [names[wanted]]


def _logs_of(container: Container, store: JobStore, number: int, state: RunState) -> list[tuple[str, Log, LogStat]]:
    """Lists the files that hold a run's output, each with a name that no other file of the job gets."""
    outputs = Outputs(container, state.log, state.ended_at)
    if state.outcome == "running":
        outputs.discover(unit_processes(container.reader.scan(), job_unit(store.name)))
    found = []
    for position, log in enumerate(outputs.logs()):
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", posixpath.basename(log.path))
        if stat := log.stat():
            found.append((f"{state.id}.{position}.{name[-25:]}" if position else name, log, stat))
    if not found:
        advice = "It was removed. Choose another run with gpu_logs_run."
        raise GpuOpsError("read_failed", f"the log of run {number} is gone: {state.log}", advice)
    return [(name, log, stat) for name, log, stat in found if stat.size] or found[:1]


def _read_log(container: Container, number: int, name: str, log: Log, size: int) -> LogResult:
    settings, more = container.settings.logs, False
    if settings.match:
        matching = (mask(line)[:_LINE_WIDTH] for line in log.matches(settings.match, 0, size))
        lines = list(itertools.islice(matching, settings.lines))[::-1]
        more = next(matching, None) is not None
    else:
        lines = log.tail(settings.lines, _MOST_TAIL_BYTES, _LINE_WIDTH) if settings.lines else []
    return {
        "run": number,
        "path": log.path,
        "name": name,
        "size": size,
        "match": settings.match,
        "lines": lines,
        "more": more,
        "evidence": [],
        "saved_as": None,
    }


def _whole(log: Log, size: int) -> Iterator[bytes]:
    """Yields a log's first `size` bytes, and fails if there were fewer."""
    seen = 0
    for piece in log.pieces(0, size):
        seen += len(piece)
        yield piece
    if seen != size:
        raise GpuOpsError("read_failed", f"only {seen} of the {size} bytes of {log.path} could be read")


def _pack(log: Log, size: int, path: str) -> None:
    """Writes a log to a file on the node, masked and compressed, one piece at a time."""
    try:
        with gzip.open(path, "xb", compresslevel=1) as packed:
            os.fchmod(packed.fileno(), 0o644)  # for the login user, who alone may enter the folder
            for text in mask_stream(codecs.iterdecode(_whole(log, size), "utf-8", "surrogateescape")):
                packed.write(encode(text))
    except OSError as error:
        advice = "Check free space in /var/tmp on the node, then run again."
        raise GpuOpsError("write_failed", f"writing {path} on the node failed: {error.strerror}", advice) from None


def _remove_abandoned_spools() -> None:
    """Removes what a controller that was cut off has left on the node."""
    for spool in glob.glob(f"{SPOOL_PREFIX}.*"):
        with suppress(FileNotFoundError):
            if time.time() - os.lstat(spool).st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(spool, ignore_errors=True)
