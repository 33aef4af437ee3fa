"""pct_wait: follows a job's log until the job ends, and passes only if it finished."""

from __future__ import annotations

import math
import time

from .._core.failure import GpuOpsError, next_step
from .._core.results.info import JobResult
from .._core.results.watch import CODE_OF_STATE
from .._core.stream import Stream
from .._core.times import duration
from .._jobs.accounting import ProgramNotes, record_exits
from .._jobs.again import recording_starts
from .._jobs.deployment import Intent, Run
from .._jobs.intent import leaves_job_down
from .._jobs.logs import PIECE_BYTES
from .._jobs.outputs import Outputs
from .._jobs.recorded import containers_with_job
from .._jobs.runs import RunState, last_run, unit_processes
from .._jobs.starting.live_log import LiveLog
from .._jobs.store import JobStore
from .._linux.units import job_unit
from .._target.container import Container
from .._target.node import Node
from .._watching.examine import examine_job, is_at_work
from .._watching.judge import judge_ending, why_unproved

_PAUSE_SECONDS = 1
_EARLIER_BYTES = 64 * 1024  # of what a log held when the wait first saw it
_RESUME_SECONDS = 15 * 60  # for the next pass of watch.yml, or the next call of nodes that go together


@recording_starts
def wait(node: Node) -> None:
    """Waits in all containers side by side. Check mode only says how each job stands."""
    stream = None if node.check_mode else Stream(node.options["spool"])
    containers = containers_with_job(node, must_be_where_declared=True)
    several = len({container.settings.job.name for container in containers}) > 1
    node.each(lambda container: _wait_in(container, stream, several), containers)


def _wait_in(container: Container, stream: Stream | None, several: bool) -> None:
    store = JobStore(container, container.settings.job.name)
    label = f"{store.name}: " if several else ""
    job = _Follower(container, store, stream, label).follow() if stream else examine_job(container, store)
    container.outcome.facts.update({"jobs": [job], "job_state": job["state"]})
    state, seen = job["state"], f"job {store.name} {job['summary']}"
    if job["running"] or state == "starting":
        if stream:
            raise GpuOpsError("wait_timeout", f"after {container.settings.wait.timeout:g} s, {seen}")
    elif state != "finished":
        raise GpuOpsError(CODE_OF_STATE.get(state, "no_job" if state == "never started" else "job_stopped"), seen)


class _Follower:
    """Follows one job from run to run."""

    def __init__(self, container: Container, store: JobStore, stream: Stream, label: str) -> None:
        self._container = container
        self._store = store
        self._stream = stream
        self._label = label
        self._notes: ProgramNotes | None = None
        self._run: Run | None = None
        self._outputs: Outputs | None = None
        self._live_logs: dict[str, LiveLog] = {}
        self._said = ""

    def follow(self) -> JobResult:
        """Returns how the job stands once it has ended for good, or at the time-out."""
        container = self._container
        deadline = time.monotonic() + (container.settings.wait.timeout or math.inf)
        while True:
            try:
                job = None if container.cgroup.frozen() else self._check()
            except GpuOpsError as error:
                if error.failure.code not in ("container_frozen", "container_restarted"):
                    raise
                job = None
                while container.cgroup.frozen() and time.monotonic() < deadline:  # as during a backup
                    self._stream.pause(_PAUSE_SECONDS)
                container.close()
                container.connect()
            if job:
                return job
            if time.monotonic() >= deadline:
                job = examine_job(container, self._store)
                self._read()  # fails if other code has taken the place of the run
                return job
            self._stream.pause(_PAUSE_SECONDS)

    def _check(self) -> JobResult | None:
        """Shows what is new in the log, and returns how the job stands if it has ended for good."""
        last, intent = self._read()
        self._show_log(ended=not last or last.outcome != "running")
        if last and last.outcome == "running" and last.programs.failure:
            self._say(f"{last.programs.failure}; waiting for its script, which may try again")
        if self._will_continue(last, intent):
            return None
        job = examine_job(self._container, self._store)
        # The records are read one by one, so a replacement may have begun or ended in between.
        return job if job["state"] != "starting" and self._read() == (last, intent) else None

    def _read(self) -> tuple[RunState | None, Intent | None]:
        """Reads the job's last run and replacement, and follows that run if it continues the previous one."""
        last, intent = last_run(self._container, self._store), self._store.intent()
        run, followed = last.run if last else None, self._run
        if not last or not run or (followed and followed.id == run.id):
            return last, intent
        if not followed and intent and leaves_job_down(intent, last):  # the run to wait for is still to come
            return last, intent
        if followed:
            self._show_log(ended=True)
            # Other code that finishes says nothing about the code that was waited for.
            if run.resumes != followed.id and run.fingerprint != followed.fingerprint:
                seen = f"{run.by} replaced the run of job {self._store.name} with other code, settings or arguments"
                raise GpuOpsError(
                    "superseded", seen, "To wait for the new run, run wait.yml again.", [next_step("wait")]
                )
            self._say(f"{run.by} has started the job again, as run {run.id}")
        self._run, self._outputs, self._live_logs = run, Outputs(self._container, run.log, last.ended_at), {}
        self._notes = ProgramNotes(self._container, run.log)
        if last.outcome == "running":
            record_exits(self._container)
        return last, intent

    def _will_continue(self, last: RunState | None, intent: Intent | None) -> bool:
        """Whether the job runs, or somebody is expected to start it."""
        if (last and last.outcome == "running") or (intent and is_at_work(self._container, intent)):
            return True
        if intent and leaves_job_down(intent, last):
            since = max(intent.at, (last and last.ended_at) or 0)
            return bool(intent.reached) and not intent.failure and self._expects("the other nodes", since)
        if not last or not last.run or judge_ending(last)[0] != "crashed":
            return False
        since = last.ended_at or last.started_at
        if last.retrying:
            return self._expects("systemd to restart it", since)
        may_resume = bool(self._container.settings.watch.restarts) and not why_unproved(last)
        return may_resume and self._expects("watch.yml to resume it", since)

    def _expects(self, whom: str, since: int) -> bool:
        if time.time() >= since + _RESUME_SECONDS:
            return False
        self._say(f"the job is not running; waiting up to {duration(_RESUME_SECONDS)} for {whom}")
        return True

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._stream.send({"lines": [f"{self._container.vmid}: {self._label}{text}"]})

    def _show_log(self, ended: bool) -> None:
        """Shows the new lines of the run's log, and of any file to which the job has redirected its output."""
        if not self._outputs or not self._notes:
            return
        container = self._container
        if not ended:
            processes = unit_processes(container.reader.scan(), job_unit(self._store.name))
            self._notes.add(processes)
            self._outputs.discover(processes)
        for log in self._outputs.logs():
            if log.path not in self._live_logs:
                self._live_logs[log.path] = LiveLog(container, log, max(0, log.size() - _EARLIER_BYTES))
            if lines := self._live_logs[log.path].news(PIECE_BYTES, ended):
                self._stream.send({"lines": [f"{container.vmid} | {self._label}{line}" for line in lines]})
