"""Measures whether a job has started: it holds its GPUs, is ready, answers its probe, and stays up."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence

from ..._core.failure import GpuOpsError
from ..._core.mask import shorten_end
from ..._core.tracebacks import error_of, first_traceback
from ..._linux.process import Process, describe
from ..._target.container import Container
from ..accounting import ProgramNotes
from ..changed_files import changed_files
from ..checks import may_hide_a_failure
from ..deployment import Deployment, Run
from ..launch import Context
from ..logs import Log, lines_of
from ..oneoff import Finished, run_as_job
from ..outputs import EarlierOutput, Outputs
from ..programs import NOT_ON_RECORD
from ..runs import RunState, last_run, unit_processes
from ..store import JobStore
from .holders import Holders, Holding
from .live_log import LiveLog
from .service import Service

_POLL_SECONDS = 0.1
_PROBE_PAUSE_SECONDS = 0.5
_LEAST_PROBE_SECONDS = 5  # so that the last attempt shows the server's answer, and not only that time ran out
_MOST_NAMED = 3
_CONDA_RUN = re.compile(r"\bconda run\b(?!.*--(no-capture-output|live-stream))")


class Startup:
    """Follows one run until it has started, finished or failed.

    A run that was proved earlier is measured again, without its ready line and its settling time.
    """

    def __init__(
        self,
        container: Container,
        store: JobStore,
        deployment: Deployment,
        run: Run,
        context: Context,
        outputs: Outputs,
        earlier: EarlierOutput,
    ) -> None:
        self._container = container
        self._store = store
        self._deployment = deployment
        self._checks = deployment.proof
        self._run = run
        self._context = context
        self._service = Service(container, store, smoke=False)
        self._outputs = outputs
        self._earlier = earlier
        self._live_logs: dict[str, LiveLog] = {}
        self._preambles: dict[str, int] = {}
        self._buffered_by_conda = False
        self._seconds = container.settings.job.start_timeout
        self._deadline = time.monotonic() + self._seconds
        self._settle = 0 if run.verified else container.settings.job.settle
        self._settled_at: float | None = None
        self._programs = ProgramNotes(container, run.log)
        self._gpus_in_use = 0
        self._ready = run.verified or not self._checks.ready
        self._ever_on_gpu = run.verified
        self._strangers: dict[int, str] = {}
        self._probed: Finished | None = None
        self._next_probe = 0.0

    def wait(self, require_ours: Callable[[], None]) -> str:
        """Returns "running" or "finished", or raises. `require_ours` raises if a later run has taken over."""
        container = self._container
        # This comes first, since reading the GPUs takes a while and a failing program may exit at once.
        self._find_output(self._service.processes())
        reading = container.reader.read()
        if reading.faults:
            raise GpuOpsError(*reading.faults[0])
        holders = Holders(container, reading, self._run.shared)
        while True:
            now = time.monotonic()
            everyone = container.reader.scan()
            own = unit_processes(everyone, self._service.unit)
            require_ours()
            if not own and (state := self._state()).outcome != "running":
                return self._judge_end(state)
            self._find_output(own)
            for log in [] if self._run.verified else self._outputs.logs():
                self._live_logs.setdefault(log.path, LiveLog(container, log)).show_news()
            self._measure(own, everyone, holders)
            if self._has_settled(now) and self._is_still_up():
                container.outcome.facts["gpus_in_use"] = self._gpus_in_use
                self._outputs.set_preambles(self._preambles)
                self._outputs.save()
                container.outcome.note(None if self._run.verified else self._conda_advice())
                return "running"
            if now >= self._deadline:
                self._fail_if_timed_out(now)
            container.view.procfs.await_any_exit(own, _POLL_SECONDS)

    def _find_output(self, own: Sequence[Process]) -> None:
        self._programs.add(own)
        self._outputs.discover(own, self._earlier)
        self._outputs.save()
        self._buffered_by_conda |= any(_CONDA_RUN.search(process.command) for process in own)

    def _find_unseen_output(self) -> None:
        """Searches the job's folder for the output of a program that exited before its descriptors were read.

        That is a file with a traceback from this run. If the run has printed nothing, any new *.log file will do.
        """
        if self._outputs.with_traceback()[1]:
            return
        changed = changed_files(self._container, self._context.workdir, ["."], self._run.at).files
        paths = [path for path in changed if Log(self._container, path).traceback()]
        paths += [path for path in changed if path.endswith(".log") and self._is_silent()]
        if paths:
            self._outputs.add(paths[0])
            self._outputs.save()

    def _is_silent(self) -> bool:
        return not any(log.size() for log in self._outputs.logs())

    def _conda_advice(self) -> str | None:
        advice = "conda run holds back all output until the program ends: add --no-capture-output."
        return advice if self._buffered_by_conda else None

    def _measure(self, own: Sequence[Process], everyone: Sequence[Process], holders: Holders) -> None:
        """Measures the GPUs, reads the log, and tries the probe until it has succeeded."""
        holding = holders.measure(own, everyone) if own else Holding()
        self._gpus_in_use = holding.gpus
        if holding.gpus and not self._ever_on_gpu:
            self._ever_on_gpu = True
            self._preambles = {log.path: log.size() for log in self._outputs.all_logs()}
        self._strangers.update({process.pid: describe(process) for process in holding.strangers})
        if holding.outside:
            devices = ", ".join(self._container.settings.devices)
            seen = f"the job took {holders.names_of(holding.outside)}, but gpu_devices gives it only {devices}"
            raise GpuOpsError("job_wrong_gpu", seen)
        if self._is_ready() and not self._answers and time.monotonic() >= self._next_probe:
            self._probe()

    def _is_ready(self) -> bool:
        self._ready = self._ready or any(log.shows(self._checks.ready or "") for log in self._outputs.all_logs())
        return self._ready

    def _probe(self) -> None:
        if self._checks.probe:
            seconds = max(round(self._deadline - time.monotonic()), _LEAST_PROBE_SECONDS)
            self._probed = run_as_job(self._container, self._context, self._checks.probe, seconds)
            self._next_probe = time.monotonic() + _PROBE_PAUSE_SECONDS
            self._settled_at = None if self._probed.problem else self._settled_at

    @property
    def _answers(self) -> bool:
        return not self._checks.probe or (self._probed is not None and not self._probed.problem)

    @property
    def _passes(self) -> bool:
        return self._ready and self._answers and self._gpus_in_use >= self._checks.gpus

    def _has_settled(self, now: float) -> bool:
        if self._passes and self._settled_at is None:
            self._settled_at = time.monotonic() + self._settle if self._settle else now
        return self._passes and self._settled_at is not None and now >= self._settled_at

    def _is_still_up(self) -> bool:
        """Makes the last check: the probe still succeeds, and systemd has not had to restart the command."""
        if self._settle:
            self._probe()
        if self._run.service and not self._run.verified and self._state().restarts:
            raise GpuOpsError("job_exited", "the job crashed, and systemd started it again")
        return self._answers and self._service.command_lives()

    def _fail_if_timed_out(self, now: float) -> None:
        """Fails after the start timeout, unless the job is settling or its exit status is about to be written."""
        if self._service.command_lives():
            if not self._passes:
                raise self._too_late()
        elif now >= self._deadline + self._settle + self._container.settings.probe_timeout:
            raise GpuOpsError("job_exited", "the job's command has ended, and systemd is still stopping the rest")

    def _state(self) -> RunState:
        state = last_run(self._container, self._store)
        if state is None or state.id != self._run.id:
            raise GpuOpsError("superseded", f"job {self._store.name} has since been started again")
        return state

    def _too_late(self) -> GpuOpsError:
        after = f"after {self._seconds:g} s"
        if self._probed and self._probed.problem:
            error = error_of(first_traceback(lines_of(self._probed.output)))  # its frames would only bury the answer
            said = shorten_end(error or self._probed.output, 400) or "it printed nothing"
            return GpuOpsError("job_unhealthy", f"{after} the probe still fails. It {self._probed.problem}: {said}")
        if self._gpus_in_use >= self._checks.gpus:
            return GpuOpsError(
                "job_not_ready", f"{after} no line of the log matches {self._checks.ready}", self._conda_advice()
            )
        seen = f"{after} the job holds memory on {self._gpus_in_use} of {self._checks.gpus} GPUs"
        if not self._strangers:
            return GpuOpsError("job_not_on_gpu", seen)
        named = ", ".join(list(self._strangers.values())[:_MOST_NAMED])
        return GpuOpsError(
            "job_not_on_gpu",
            f"{seen}; {named} took a GPU meanwhile, outside the job's unit, and could not be tied to the job",
            "If a daemon does the job's GPU work, set gpu_job_gpus: 0 and prove the start with gpu_job_probe.",
        )

    def _judge_end(self, state: RunState) -> str:
        if state.outcome == "stopped" and state.stop:
            raise GpuOpsError("job_stopped", f"the job was stopped by {state.stop.by} before its start was proved")
        if state.outcome == "rebooted":
            raise GpuOpsError("container_stopped", f"container {self._container.vmid} shut down as the job started")
        if not state.exit or not state.exit.succeeded:
            self._find_unseen_output()
            raise GpuOpsError(
                "job_exited", f"the job {state.exit.text if state.exit else 'ended without an exit status'}"
            )
        if state.programs.left_behind or (not self._ever_on_gpu and self._service.left_behind()):
            raise GpuOpsError(
                "job_exited",
                "the job's command exited with 0, and systemd ended the work that it had put in the background",
                "Keep the job in the foreground: no &, tmux or screen. It outlives the play without them.",
            )
        doubt = self._doubt_about_success(state)
        if doubt:
            self._find_unseen_output()
            raise GpuOpsError("job_exited", f"the job exited with 0, but {doubt}")
        if self._checks.gpus and not self._ever_on_gpu:
            self._container.outcome.note("The job finished before it was seen on a GPU.")
        elif self._checks.gpus and not state.programs.succeeded:
            self._container.outcome.note(f"The job exited with 0; {NOT_ON_RECORD}.")
        return "finished"

    def _doubt_about_success(self, state: RunState) -> str | None:
        """Says why an exit with 0 does not prove that the job did its work."""
        if state.programs.failure:
            return state.programs.failure
        if not self._is_ready():
            return f"no line of its log matches {self._checks.ready}"
        if self._run.service or not self._answers:
            return "a service has to stay up" if self._run.service else "its probe never succeeded"
        is_unseen = self._checks.gpus and not (self._ever_on_gpu or state.programs.succeeded)
        if is_unseen and may_hide_a_failure(self._container, self._context, self._deployment.job.command or ""):
            daemon = "".join(f" ({name} was, outside its unit)" for name in list(self._strangers.values())[:1])
            return f"it is a script, which may hide a failure, and was never seen on a GPU{daemon}"
        return None
