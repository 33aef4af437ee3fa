"""Finds what a printed command needs in order to resume a job's last run."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.results.job import StartAgain
from .._core.results.watch import CODE_OF_STATE
from .._target.container import Container
from .._target.node import Node
from .store import JobStore, all_stores


def recording_starts(work: Callable[[Node], None]) -> Callable[[Node], None]:
    """Decorates the work of a module whose advice may be to start a job again."""

    def work_and_record(node: Node) -> None:
        work(node)
        node.each(_record_starts)

    return work_and_record


def _record_starts(container: Container) -> None:
    """Puts each job's last start into the result, if the operator may be told to make one again."""
    outcome, facts = container.outcome, container.outcome.facts
    has_failed = outcome.failures or any(job["state"] in CODE_OF_STATE for job in facts.get("jobs", ()))
    if not (has_failed or facts.get("units")):
        return
    if not container.connection.is_open or not container.shell.usable:
        return
    with suppress(GpuOpsError):
        facts["starts"] = [start for store in all_stores(container) if (start := _last_start(store))]


def _last_start(store: JobStore) -> StartAgain | None:
    with suppress(GpuOpsError):  # one job's damaged record is no reason to leave out the others
        run, history = store.run(), store.history()
        if run and history.numbered(run.deployment):
            return StartAgain(
                job=store.name,
                devices=list(run.devices),
                is_current=run.deployment == history.current_number,
                is_rank=bool(run.rank_env),
            )
    return None
