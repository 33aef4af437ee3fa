"""Reports the state of each job in a container and its cause, for status.yml and watch.yml."""

from __future__ import annotations

import time

from .._core.failure import GpuOpsError, failure
from .._core.results.info import JobResult
from .._core.results.watch import CODE_OF_STATE, STATES_BY_URGENCY
from .._jobs.accounting import ProgramNotes, record_exits
from .._jobs.deployment import Intent
from .._jobs.intent import describe_intent, leaves_job_down, why_down
from .._jobs.runs import RunState, last_run, list_runs
from .._jobs.status import job_facts
from .._jobs.store import JobStore, all_stores
from .._target.container import Container
from .activity import suggest_files, why_paused
from .cause import evidence_path, explain, keep
from .clearance import read_gpus
from .job import Verdict, WatchedJob, rank_of
from .record import WatchRecord, save_record
from .restart import restart_facts
from .story import describe_runs

_RUNS_IN_STATUS = 5


def record_status(container: Container) -> None:
    """Puts the jobs into the result. It runs no probe and writes nothing."""
    _record(container, watching=False, saving=False)


def record_pass(container: Container, check_mode: bool) -> None:
    """Puts the jobs into the result, and keeps the evidence and what the next pass needs."""
    _record(container, watching=True, saving=not check_mode)


def _record(container: Container, watching: bool, saving: bool) -> None:
    """Judges the named job, or each job, by its own settings. If one cannot be read, the others are still judged."""
    jobs = container.outcome.facts["jobs"] = []
    common = container.settings
    for store in all_stores(container):
        if common.named and store.name != common.job.name:
            continue
        container.settings = common._replace(
            job=common.job._replace(name=store.name), watch=common.of_job(store.name).watch
        )
        try:
            jobs.append(_examine(container, store, watching, saving))
        except GpuOpsError as error:
            container.outcome.failures.append(error.failure)
    container.settings = common
    if jobs:
        container.outcome.facts["job_state"] = min((job["state"] for job in jobs), key=STATES_BY_URGENCY.index)


def examine_job(container: Container, store: JobStore) -> JobResult:
    """Reports one job's state, as status.yml does."""
    return _examine(container, store, watching=False, saving=False)


def is_at_work(container: Container, intent: Intent) -> bool:
    """Whether the module that began or continued a replacement still runs."""
    pid, start = intent.worker
    stat = container.view.procfs.stat(pid)
    return stat is not None and stat.start == start


def _between_runs(container: Container, intent: Intent, last: RunState | None) -> Verdict:
    """Judges a job that was stopped to be replaced. It is down unless the module is still at work."""
    if is_at_work(container, intent):
        return Verdict("starting", f"is being replaced in {describe_intent(intent)}")
    return Verdict("down", why_down(intent, last))


def _examine(container: Container, store: JobStore, watching: bool, saving: bool) -> JobResult:
    """Judges one job. `watching` also runs its probe and prepares a restart, and `saving` writes what was found."""
    last = last_run(container, store)
    intent = store.intent()
    replacing = intent if intent and leaves_job_down(intent, last) else None
    if last is None or last.run is None:
        facts = job_facts(store, store.history(), None, [], None)
        if replacing:
            facts["state"], facts["summary"] = _between_runs(container, replacing, None)
        return facts
    job = WatchedJob(container, store, last, last.run)
    facts = job_facts(store, job.history, last, job.processes, job.outputs.latest())
    if not watching:  # one more run is read than is shown, since its end tells who started the next run
        facts["runs"] = describe_runs(container, *list_runs(container, store, last, _RUNS_IN_STATUS))[:_RUNS_IN_STATUS]
    facts["rank"] = rank_of(store.name, job.run)
    before = job.record
    verdict = _between_runs(container, replacing, last) if replacing else job.judge(probing=watching)
    if watching and verdict.state == "unknown":
        advice = "Restart the job when it suits you, or name the files that show its progress in gpu_watch_files."
        container.outcome.failures.append(failure("read_failed", f"job {store.name} {verdict.summary}", advice))
    if verdict.state in ("starting", "progressing", "stalled") and job.running and job.progress_at:
        facts["progress_seconds"] = max(0, int(time.time() - job.progress_at))
    failed = verdict.state in CODE_OF_STATE
    gpus = None
    if failed or (last.outcome == "crashed" and last.stop):
        gpus = read_gpus(job)
        verdict, facts["evidence"] = explain(job, verdict, gpus.reading)
    paused = why_paused(job) if failed or facts["rank"] else None
    hint = paused or (suggest_files(job) if verdict.state == "stalled" else None)
    if failed and hint:
        verdict = verdict._replace(summary=f"{verdict.summary}; {hint}")
    if watching and container.settings.watch.restarts and (failed or facts["rank"]):
        restart = facts["restart"] = restart_facts(job, verdict, gpus, bool(paused))
        if replacing and not (replacing.purpose == "resume" and failed):  # the watch finishes only what it began
            restart["obstacle"] = f"{describe_intent(replacing)} has not finished"
    if saving:
        _save(job, verdict, facts, before)
    if facts["evidence"] and job.record.state == verdict.state:
        facts["evidence"]["path"] = evidence_path(job)
    facts["state"], facts["summary"] = verdict
    return facts


def _save(job: WatchedJob, verdict: Verdict, facts: JobResult, before: WatchRecord) -> None:
    """Writes the evidence and the record. A full disk may be why the job failed, so the verdict is still reported."""
    job.outputs.save()
    if job.running:  # the container may have rebooted, or an earlier release may have started the run
        record_exits(job.container)
        ProgramNotes(job.container, job.run.log).add(job.processes)
    job.record = job.record._replace(state=verdict.state)
    if verdict.state == "stalled":
        job.record = job.record._replace(stalled_since=job.progress_at)
    try:
        if facts["evidence"]:
            keep(job, verdict, facts["evidence"], is_news=verdict.state != before.state)
        if job.record != before:
            save_record(job.store, job.record)
    except GpuOpsError as error:
        job.container.outcome.failures.append(error.failure)
        if facts["restart"]:
            facts["restart"]["obstacle"] = "the evidence and the count of restarts cannot be saved"
        job.record = before
