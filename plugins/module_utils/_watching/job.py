"""Finds the state of one job's last run: working, hung, crashed, or ended on purpose."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten_end
from .._core.results.watch import JobState, RankResult
from .._core.settings import PROBE_PAUSE_SECONDS, PROBE_TRIES
from .._core.times import duration
from .._jobs.changed_files import changed_files
from .._jobs.checks import run_probe
from .._jobs.deployment import Deployment, Run
from .._jobs.disks import why_full
from .._jobs.logs import Log, LogStat, fit_to_show, lines_of
from .._jobs.oneoff import context_with_all_gpus
from .._jobs.outputs import Outputs
from .._jobs.programs import NOT_ON_RECORD
from .._jobs.runs import RunState, unit_processes
from .._jobs.store import JobStore
from .._linux.process import Process
from .._linux.procfs import age_seconds
from .._linux.units import job_unit
from .._target.container import Container
from .budget import Reach
from .judge import CRASH_LOOP_RESTARTS, Signs, judge_ending, judge_log, judge_probe, limits_of, never_gets_going
from .progress import newest_line, read_logs, shows_one_step
from .progress_lines import digest
from .record import read_record

_LAUNCH_SECONDS = 30  # a run is recorded a moment before systemd starts it
_LAST_WORDS_BYTES = 32 * 1024
_PROBE_LINES = 20
_CRASH_LOOP_UPTIME = 60


class Verdict(NamedTuple):
    """A job's state, and the words that complete "The job ..."."""

    state: JobState
    summary: str


def rank_of(job_name: str, run: Run) -> RankResult | None:
    """Returns a run's place among the ranks that started together. They all have the same address for rank 0."""
    env = run.rank_env
    number, size = env.get("NODE_RANK", ""), env.get("NNODES", "")
    if not (number.isdecimal() and size.isdecimal() and int(size) > 1):
        return None
    group = digest(f"{job_name} {size} {env.get('MASTER_ADDR')} {env.get('MASTER_PORT')}")
    return {"group": group, "number": int(number), "of": int(size)}


class WatchedJob:
    """One job's last run, as one pass sees it. Findings go into `record`, which the caller saves."""

    def __init__(self, container: Container, store: JobStore, last: RunState, run: Run) -> None:
        self.container = container
        self.store = store
        self.last = last
        self.run = run
        self.history = store.history()
        self.deployment = self.history.numbered(self.history.last_started)
        self.processes = unit_processes(container.reader.scan(), job_unit(store.name))
        self.outputs = Outputs(container, last.log)
        self.outputs.discover(self.processes)
        self.record = read_record(store, self.run)
        self.limits = limits_of(container.settings.watch.stall, container.settings.watch.startup)
        self.probe_output: list[str] = []

    @property
    def running(self) -> bool:
        """Whether the run has not ended."""
        return self.last.outcome == "running"

    @property
    def uptime(self) -> int:
        """The age of the job's oldest process. A service that systemd has restarted is younger than its run."""
        return max(map(age_seconds, self.processes), default=0)

    @contextmanager
    def on_its_gpus(self) -> Iterator[None]:
        """Narrows the container's readings to the GPUs that this run was given, whatever gpu_devices says now."""
        settings = self.container.settings
        self.container.settings = settings._replace(devices=tuple(self.run.own_gpus))
        try:
            yield
        finally:
            self.container.settings = settings

    def workers(self) -> list[Process]:
        """Lists the ranks, without their launcher and loader workers. If none holds a GPU, lists all processes."""
        holders = {process.pid: process for process in self.processes if process.minors}
        ranks = [holder for holder in holders.values() if not (holder.forked_without_exec and holder.ppid in holders)]
        return ranks or self.processes

    @cached_property
    def folder(self) -> str:
        """The folder in which the run was started."""
        if self.deployment is None:
            return "/"
        return context_with_all_gpus(self.container, self.deployment, {}).workdir

    @cached_property
    def logs(self) -> list[tuple[Log, LogStat]]:
        """The logs that exist, with their size and time as first seen."""
        return [(log, stat) for log in self.outputs.logs() if (stat := log.stat())]

    @cached_property
    def full_disk(self) -> str | None:
        """Says which disk of the job is full now."""
        return why_full(self.container, self.deployment, self.folder) if self.deployment else None

    def _files_changed_at(self) -> float | None:
        """When one of gpu_watch_files last changed in this run."""
        globs = self.container.settings.watch.files
        if not globs:
            return None
        # The previous run may have saved a checkpoint in the same second in which this run started.
        changes = changed_files(self.container, self.folder, globs, self.run.at + 1)
        if not changes.complete:
            seen = f"searching gpu_watch_files of job {self.store.name} took too long"
            raise GpuOpsError("read_failed", seen, "Name smaller folders, or use fewer ** in the globs.")
        earlier = self.record.files_at if self.record.globs == globs else None
        return max(filter(None, [*(at + 1 for at in changes.files.values()), earlier]), default=None)

    @cached_property
    def progress_at(self) -> float | None:
        """When the run last made progress. None if it has made none."""
        record, settings, files_at = self.record, self.container.settings.watch, self._files_changed_at()
        signs = read_logs(self.logs, settings.progress, record.searches, self.run.at)
        # Emptying the log of a job that is known to hang does not revive it.
        cut_at = record.cut_at if record.state == "stalled" else signs.cut_at or record.cut_at
        self.record = record._replace(searches=signs.searches, globs=settings.files, files_at=files_at, cut_at=cut_at)
        return max(filter(None, [signs.at, files_at]), default=None)

    @cached_property
    def has_shown_named_progress(self) -> bool:
        """Whether gpu_watch_progress or gpu_watch_files has shown progress in this run, and so is known to be right."""
        pattern = self.container.settings.watch.progress
        if not self.progress_at or self.record.files_at:
            return bool(self.progress_at)
        return bool(pattern and newest_line(self.record.searches) and not shows_one_step(self.logs, pattern))

    @property
    def failed_at(self) -> float:
        """When a failed run was last known to work."""
        if self.running and self.record.failing_since is not None:
            return self.record.failing_since
        return self.last.ended_at or self.progress_at or self.run.at

    def reach(self) -> Reach:
        """Measures how far the run got."""
        worked_for = (self.progress_at or self.run.at) - self.run.at
        if self.record.answered_at:  # a server may be quiet, so it counts for how long it answered
            return Reach(None, self.failed_at - self.run.at > self.limits.startup, self.run.id)
        progress, log = newest_line(self.record.searches), self.outputs.latest()
        ending = log.read(max(0, log.size() - _LAST_WORDS_BYTES), _LAST_WORDS_BYTES)[0]
        ending += str(self.record.files_at or "")  # the logs of a mute job all end with the same text
        return Reach(progress.step if progress else None, worked_for > self.limits.startup, digest(ending))

    def judge(self, probing: bool) -> Verdict:
        """Judges the run. Without `probing`, a server keeps the state that the last pass found."""
        if not self.running:
            if self.last.outcome == "unknown" and time.time() - self.run.at < _LAUNCH_SECONDS and not self.last.stop:
                return Verdict("starting", "is being started")
            return self._by_ending()
        restarted = self.last.restarts - (self.record.systemd_restarts or 0)
        self.record = self.record._replace(systemd_restarts=self.last.restarts)
        is_young = self.uptime < _CRASH_LOOP_UPTIME
        looping = Verdict("crashed", f"keeps crashing: systemd has restarted it {self.last.restarts} times")
        if restarted >= CRASH_LOOP_RESTARTS and is_young:
            return looping
        if self.deployment and self.deployment.proof.probe:
            verdict = self._by_probe(self.deployment) if probing else self._as_last_probed()
        elif never_gets_going(self.last.attempts, self.uptime, self.limits):
            return looping  # each start prints anew, which its log would show as progress
        else:
            verdict = self._by_log()
            failure = self.last.programs.failure
            if failure and not self.last.stop:  # whatever its script prints now is not the job's progress
                state: JobState = "stalled" if verdict.state == "stalled" else "crashed"
                return Verdict(state, f"{state}: {failure}, and its script is still running")
        # One more start by systemd is no recovery yet, so the webhook must not report one.
        tries_again = restarted > 0 and is_young and self.record.state == "crashed" and verdict.state == "starting"
        return looping if tries_again else verdict

    def _by_ending(self) -> Verdict:
        state, words = judge_ending(self.last)
        if state != "finished" or self.last.programs.succeeded or not (self.deployment and self.deployment.proof.gpus):
            return Verdict(state, words)
        # The kernel stops recording when the disk is nearly full, which is just when programs crash.
        if self.last.programs.lost and self.full_disk:
            return Verdict("crashed", "may have crashed: it exited with 0, but its GPU program's status was lost")
        return Verdict(state, f"{words}; {NOT_ON_RECORD}")

    def _running_for(self) -> str:
        despite = f" although its start failed as {self.run.failure}" if self.run.failure else ""
        return f"has been running for {duration(self.uptime)}{despite}"

    def _by_log(self) -> Verdict:
        settings = self.container.settings.watch
        if not self.logs and not settings.files:
            return Verdict("unknown", f"{self._running_for()}, but its log has gone, so no progress can be seen")
        now = time.time()  # taken first, so that a slow search does not count as silence
        quiet = None if self.progress_at is None else max(0, now - self.progress_at)
        if quiet is not None and self.last.restarts and quiet > self.uptime:
            quiet = None  # that was before systemd started it again
        age = self.uptime if self.last.restarts else now - self.run.at
        cut = None if self.record.cut_at is None else max(0, now - self.record.cut_at)
        # A file may be created long before the first step, so only a matching line ends start-up.
        state = judge_log(Signs(age, quiet, bool(newest_line(self.record.searches)), cut), self.limits)
        what = "line that matches gpu_watch_progress" if settings.progress else "output"
        what += " and no change of gpu_watch_files" if settings.files else ""
        if state == "progressing" and (quiet is None or quiet > self.limits.stall):
            return Verdict(state, f"{self._running_for()}, and its log was emptied {duration(int(cut or 0))} ago")
        if state == "progressing":
            return Verdict(state, f"{self._running_for()}, and made progress {duration(int(quiet or 0))} ago")
        if state == "starting":
            return Verdict(state, f"{self._running_for()}, of {duration(int(self.limits.startup))} allowed to start")
        if quiet is None:
            return Verdict(state, f"stalled at start-up: no {what} in {duration(self.uptime)}")
        return Verdict(state, f"stalled: no new {what} for {duration(int(quiet))}")

    def _as_last_probed(self) -> Verdict:
        if self.record.state == "unhealthy":
            return Verdict("unhealthy", "failed its probe when watch.yml last tried it")
        return Verdict("serving", f"{self._running_for()}; watch.yml tries its probe")

    def _by_probe(self, deployment: Deployment) -> Verdict:
        now = time.time()
        began = now - self.uptime
        has_answered = self.record.answered_at >= began - 1 or (self.run.verified and not self.last.restarts)
        failing_since = self.record.failing_since or (now if has_answered else began)
        loading_for = None if has_answered else now - failing_since
        for attempt in range(1, PROBE_TRIES + 1):
            with self.on_its_gpus():
                probe = run_probe(self.container, deployment, self.run, self.container.settings.watch.probe_timeout)
            state = judge_probe(not probe.problem, loading_for, self.limits)
            if state != "unhealthy" or attempt == PROBE_TRIES:
                break
            time.sleep(PROBE_PAUSE_SECONDS)
        if state == "serving":
            answered_at = self.record.answered_at if self.record.answered_at >= began - 1 else now
            self.record = self.record._replace(answered_at=answered_at, failing_since=None)
            return Verdict(state, f"{self._running_for()}, and passes its probe")
        self.record = self.record._replace(failing_since=failing_since)
        if state == "starting":
            return Verdict(state, f"{self._running_for()}, and does not pass its probe yet")
        self.probe_output = fit_to_show(lines_of(probe.output))[-_PROBE_LINES:]
        said = f": {shorten_end(probe.output, 160)}" if probe.output.strip() else ""
        return Verdict(state, f"failed its probe {PROBE_TRIES} times in a row; it {probe.problem}{said}")
