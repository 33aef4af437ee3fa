"""Says how each job of a container stands and why, for status.yml and for a pass of watch.yml."""

from __future__ import annotations

import json
import re
import time

from .._core.failure import GpuOpsError, failure
from .._core.results.info import JobResult
from .._core.results.watch import CODE_OF_STATE, STATES_BY_URGENCY, RestartResult
from .._core.settings import watching_settings
from .._core.variables.job import JobSettings
from .._gpu.verdict import Evidence
from .._jobs.changed_files import changed_files, escape_glob
from .._jobs.checks import require_startable
from .._jobs.deployment import Deployment, Intent
from .._jobs.intent import describe_intent, leaves_job_down, why_down
from .._jobs.oneoff import job_context
from .._jobs.outputs import open_for_writing
from .._jobs.runs import RunState, last_run, list_runs
from .._jobs.status import job_facts
from .._jobs.store import JobStore, all_stores
from .._target.container import Container
from .activity import why_computing, why_paused
from .budget import streak_after
from .cause import evidence_path, explain, keep
from .clearance import Clearance, clearance, read_gpus, read_memory_utilization
from .job import Verdict, WatchedJob, rank_of
from .record import save_record
from .story import describe_runs

_RUNS_IN_STATUS = 5
_FILES_SUGGESTED = 3
_FILES_SEARCHED = 20


def record_status(container: Container) -> None:
    """Puts every recorded job into the result. It runs no probe and writes nothing."""
    settings = container.settings
    stores = [
        store for store in all_stores(container) if not settings.declared.named or store.name == settings.job.name
    ]
    _record(container, stores, watching=False, saving=False)


def record_pass(container: Container, check_mode: bool) -> None:
    """Puts the watched jobs into the result, and keeps the evidence and what the next pass needs."""
    settings, stores = container.settings, all_stores(container)
    names = settings.watch.jobs or ([settings.job.name] if settings.job.name != JobSettings().name else [])
    names = [settings.job.name] if settings.declared.named else names
    watched = [store for store in stores if not names or store.name in names]
    if len(watched) < len(stores) and not settings.declared.named:
        container.outcome.note(f"Not watched: {', '.join(store.name for store in stores if store not in watched)}.")
    _record(container, watched, watching=True, saving=not check_mode)


def _record(container: Container, stores: list[JobStore], watching: bool, saving: bool) -> None:
    """A job that cannot be read is a failure, and keeps no other from being judged."""
    jobs = container.outcome.facts["jobs"] = []
    common = container.settings
    for store in stores:
        container.settings = watching_settings(common, store.name)
        try:
            jobs.append(_examine(container, store, watching, saving))
        except GpuOpsError as error:
            container.outcome.failures.append(error.failure)
    container.settings = common
    if jobs:
        container.outcome.facts["job_state"] = min((job["state"] for job in jobs), key=STATES_BY_URGENCY.index)


def examine_job(container: Container, store: JobStore) -> JobResult:
    """Says how one job stands, as status.yml does."""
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
    if not watching:  # one run more is read, since it tells who started the next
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
        verdict, evidence = explain(job, verdict, gpus.reading)
        facts["evidence"] = evidence
    paused = why_paused(job) if failed or facts["rank"] else None
    if failed and (hint := paused or _files_to_suggest(job, verdict)):
        verdict = verdict._replace(summary=f"{verdict.summary}; {hint}")
    if watching and container.settings.watch.restarts and (failed or facts["rank"]):
        restart = facts["restart"] = _restart(job, verdict, gpus, bool(paused))
        if replacing and not (replacing.purpose == "resume" and failed):  # the watch finishes only what it began
            restart["obstacle"] = f"{describe_intent(replacing)} has not finished"
    if verdict.state == "stalled":
        job.record = job.record._replace(stalled_since=job.progress_at)
    if saving:
        job.outputs.save()
        job.record = job.record._replace(state=verdict.state)
        try:
            if facts["evidence"]:
                keep(job, verdict, facts["evidence"], is_news=verdict.state != before.state)
            if job.record != before:
                save_record(store, job.record)
        except GpuOpsError as error:  # a full disk is a likely cause of a failure, which must still be told
            container.outcome.failures.append(error.failure)
            if facts["restart"]:
                facts["restart"]["obstacle"] = "the evidence and the count of restarts cannot be saved"
            job.record = before
    if facts["evidence"] and job.record.state == verdict.state:
        facts["evidence"]["path"] = evidence_path(job)
    facts["state"], facts["summary"] = verdict
    return facts


def _files_to_suggest(job: WatchedJob, verdict: Verdict) -> str | None:
    """Names the files that a silent job still changes, as a line for the inventory."""
    if verdict.state != "stalled" or job.has_shown_named_progress or job.folder == "/":
        return None
    globs = [".", *map(escape_glob, open_for_writing(job.container, job.workers())[:_FILES_SEARCHED])]
    since = max(time.time() - job.limits.stall, job.progress_at or 0, job.run.at + 1)
    changed = changed_files(job.container, job.folder, globs, since).files
    names = (path.removeprefix(f"{job.folder}/") for path in changed if not path.startswith(job.store.logs))
    # Checkpoints and event files are numbered, and the next run's have other numbers.
    suggested = list(dict.fromkeys(re.sub(r"(?<![A-Za-z0-9])[0-9]+", "*", escape_glob(name)) for name in names))
    line = f"gpu_watch_files: {json.dumps(suggested[:_FILES_SUGGESTED])}"
    return f"files still change, and if that is its progress, set {line}" if suggested else None


def _why_unstartable(job: WatchedJob, deployment: Deployment) -> str | None:
    """Looks for what would fail the start, while the old run is still there to be looked at."""
    try:
        with job.on_its_gpus():
            context = job_context(job.container, deployment, job.run.rank_env)
            require_startable(job.container, job.store, context, deployment)
    except GpuOpsError as error:
        return f"it could not start again ({error.failure.code}): {error.failure.seen}"
    return None


def _restart(job: WatchedJob, verdict: Verdict, gpus: Evidence | None, paused: bool) -> RestartResult:
    """Gathers what the controller needs to decide. A rank that is well has its GPUs checked only before its stop."""
    streak = streak_after(job.reach(), job.record.inherited)
    job.record = job.record._replace(streak_for_next_run=streak)
    stop = job.last.stop
    if stop and not stop.by_watch:
        cleared = Clearance(f"{stop.by} has asked for it to stop")
    elif paused:
        cleared = Clearance("someone has paused it")
    elif job.deployment is None:
        cleared = Clearance(f"its deployment, {job.run.deployment}, is no longer recorded")
    elif job.last.retrying or (job.running and verdict.state == "crashed" and not (stop or job.run.failure)):
        cleared = Clearance("systemd restarts a service itself")
    else:
        cleared = clearance(job, gpus) if gpus else Clearance(None, job.run.shared)
        if gpus and not cleared.obstacle:
            cleared = cleared._replace(obstacle=_why_unstartable(job, job.deployment))
    is_silent = verdict.state == "stalled" and not job.has_shown_named_progress
    never_matched = bool(job.record.searches) and streak.best_step is None
    still_writes = any(stat.size and time.time() - stat.modified <= job.limits.stall for _log, stat in job.logs)
    doubts_pattern, computing = is_silent and never_matched and still_writes, None
    if is_silent and gpus and not (cleared.obstacle or stop):
        computing = why_computing(job, read_memory_utilization(job, gpus.reading))
    return {
        "allowed": job.container.settings.watch.restarts,
        "fruitless": streak.fruitless,
        "obstacle": cleared.obstacle,
        "doubts_pattern": doubts_pattern,
        "computing": computing,
        "deployment": job.run.deployment,
        "devices": list(job.run.devices),
        "beside_others": cleared.beside_others,
    }
