"""pct_job: smoke-test or start a recorded deployment, and prove that it runs."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .._core.failure import GpuOpsError
from .._core.results.job import FAILED_START
from .._gpu.smi import Gpu
from .._jobs.accounts import find_account
from .._jobs.checks import require_startable, require_systemd
from .._jobs.commands import with_arguments
from .._jobs.cuda import require_cuda
from .._jobs.deployment import Run
from .._jobs.launch import Context, context_of
from .._jobs.logs import Log
from .._jobs.oneoff import job_context
from .._jobs.runs import current_boot, keep_old_run, recorded_run
from .._jobs.starting.choice import choose_arguments, choose_deployment, ignored_settings
from .._jobs.starting.service import Service
from .._jobs.starting.smoke import await_smoke
from .._jobs.starting.startup import Startup
from .._jobs.starting.verdict import explain_failure, locked, record_failure, record_success
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._shipping.files import Files
from .._shipping.switch import Switch
from .._shipping.unchanged import runs_already
from .._target.container import Container
from .._target.node import Node
from .._target.observe import judge_in_scope, look

_SUCCESS_LINES = 5
_POLL_SECONDS = 0.1


def job(node: Node, reached: Sequence[Container]) -> None:
    """Brings each container's job to the state that the options name."""
    starts = node.each(lambda container: _Start(container, node.operator), reached)
    state = node.options["state"]
    if node.failed:
        return
    fresh = [container for container in node.containers if starts[container.vmid].is_due(state)]
    if node.check_mode:
        for container in fresh:
            container.outcome.changed = True
        return
    # Containers may share a GPU, so all are found free before any starts.
    node.each(lambda container: starts[container.vmid].prepare(), fresh)
    if node.failed:
        return
    launch = _Start.launch_smoke if state == "tested" else _Start.launch_job
    node.each(lambda container: launch(starts[container.vmid]), fresh)
    for container in node.containers:
        container.lock.release()  # a reset must not have to wait for a job that is slow to load
    if state == "tested":
        launched = [container for container in fresh if not container.outcome.failures]
        node.each(lambda container: starts[container.vmid].await_smoke(), launched)
        if not node.failed:
            node.each(_await_free, fresh)
    else:
        node.each(lambda container: starts[container.vmid].await_job(), node.healthy())


def _await_free(container: Container) -> None:
    """Requires the GPUs free again. The driver may release memory some time after its last process has gone."""
    deadline = time.monotonic() + container.settings.reset.timeout
    failures = judge_in_scope(container, look(container))
    while failures and all(found.code == "memory_unowned" for found in failures) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        failures = judge_in_scope(container, look(container))
    container.outcome.failures += failures


class _Start:
    """One job's start in one container."""

    _gpus: list[Gpu]

    def __init__(self, container: Container, operator: str) -> None:
        self._container = container
        self._operator = operator
        container.lock.check_token(container.settings.token)
        self._last_reset = container.lock.last_reset()
        require_systemd(container)
        self._store = JobStore(container, container.settings.job.name)
        self._history = self._store.history()
        self._deployment = choose_deployment(container.settings, self._history)
        container.outcome.note(ignored_settings(container.settings, self._deployment))
        self._run = self._store.run()
        self._resumed = self._resumed_run()
        container.adopt_devices(self._deployment.job.devices)
        self._arguments = choose_arguments(container.settings, self._deployment, self._resumed)
        self._job = Service(container, self._store, smoke=False)
        self._smoke = Service(container, self._store, smoke=True)
        self._context: Context | None = None
        self._launched = False
        self._look_at_files()
        self._running = bool(self._job.processes())
        container.outcome.facts.update(
            {
                "deployment": deployment_facts(self._deployment),
                "job_name": self._store.name,
                "unit": self._job.unit.name,
                "log_path": self._job.log_link,
            }
        )

    def _resumed_run(self) -> Run | None:
        """Finds the run whose arguments, GPUs and rank this start takes over."""
        container, run_id = self._container, self._container.settings.job.resumes
        run = recorded_run(container, self._store, run_id) if run_id else None
        if not run or run.deployment != self._deployment.number:
            return None
        if run.devices is not None:
            container.settings = dataclasses.replace(container.settings, devices=tuple(run.devices))
        return run

    def _look_at_files(self) -> None:
        """Hashes the single files as they are now, so that an edit is never mistaken for the deployed file."""
        wanted = self._deployment
        self._on_disk = Files(self._container, self._store).on_disk(placed.dest for placed in wanted.files)
        self._edited = tuple(placed.dest for placed in wanted.files if self._on_disk.get(placed.dest) != placed)
        job_as_started = wanted.job._replace(devices=list(self._container.settings.devices))
        as_found = wanted._replace(files=list(self._on_disk.values()), job=job_as_started)
        self._fingerprint = as_found.fingerprint(self._arguments.extra)

    def _is_last_run(self) -> bool:
        """Says whether the run that was started last is the one that is wanted."""
        if self._run is not None and self._run.fingerprint == self._fingerprint:
            return True
        return runs_already(self._container, self._store, self._deployment)

    def is_due(self, state: str) -> bool:
        """Says whether there is something to start for this state."""
        if self._running and self._is_last_run():
            return False
        if state == "tested":
            return bool(self._deployment.proof.smoke) and not self._container.settings.job.resumes
        return state == "started"

    def _rank_env(self) -> dict[str, str]:
        """Gives one node of a job that spans several its old rank when it is restarted alone."""
        earlier = self._resumed or self._run
        recorded = earlier.rank_env if earlier and earlier.deployment == self._deployment.number else {}
        return self._container.settings.rank_env or recorded

    def _surroundings(self) -> Context:
        self._context = self._context or job_context(self._container, self._deployment, self._rank_env())
        return self._context

    def prepare(self) -> None:
        """Requires the GPUs free, and the deployment's code in place."""
        container, deployment = self._container, self._deployment
        if self._running:
            raise GpuOpsError("job_running", f"{self._job.unit} runs with other code or settings")
        evidence = look(container)
        container.outcome.failures += judge_in_scope(container, evidence)
        self._gpus = evidence.reading.gpus if container.settings.devices else []
        account = find_account(container.shell, deployment.job.user)
        # A resumed job runs from its own release, so a later deploy can stay current unless it replaced files.
        may_lag = container.settings.job.resumes and not self._edited
        if deployment.number and deployment is not self._history.current and not may_lag:
            self._switch_back()
        self._context = context_of(deployment, account, self._gpus, self._rank_env())
        if not container.settings.token:  # in a sequence, this was proved before the reset
            require_startable(container, self._store, self._context, deployment)
            require_cuda(container, self._context, deployment)

    def _switch_back(self) -> None:
        """Makes the deployment current again, since the files of a later one must not run under its name."""
        switch = Switch(self._container, self._store, self._deployment, self._on_disk)
        switch.prepare()
        self._history = switch.carry_out(self._history, self._operator)
        self._look_at_files()

    def launch_smoke(self) -> None:
        """Starts the smoke test."""
        seconds = self._container.settings.job.smoke_timeout
        self._smoke.install(self._surroundings(), self._deployment.proof.smoke or "", self._gpus, seconds)
        self._smoke.start()

    def launch_job(self) -> None:
        """Records the deployment if it is new, and the run, and starts the job."""
        container, settings, wanted = self._container, self._container.settings, self._deployment.job
        if not wanted.command:
            seen = f"no command is set or recorded for job {self._store.name}"
            raise GpuOpsError("bad_input", seen, "Set gpu_job_command.")
        command = with_arguments(wanted.command, self._arguments.now)
        restarts_with = with_arguments(wanted.command, self._arguments.later) if wanted.service else None
        if not self._deployment.number:
            history = self._history.switched_to(self._deployment, self._operator, int(time.time()))
            self._history = history.trimmed(settings.deploy.keep, [], history.last_started)
            self._store.save_history(self._history)
            self._deployment = self._history.named("current")
            container.outcome.facts["deployment"] = deployment_facts(self._deployment)
        if self._run and self._run.boot is None:
            self._store.save_history(self._history)  # it now says whether that run was proved
            keep_old_run(container, self._store, self._run)
        self._run = Run(
            deployment=self._deployment.number,
            fingerprint=self._fingerprint,
            rank_env=self._rank_env(),
            log=self._job.install(self._surroundings(), command, self._gpus, restarts_with=restarts_with),
            by=self._operator,
            at=int(time.time()),
            extra_args=self._arguments.extra,
            arguments=self._arguments.now,
            devices=list(settings.devices),
            edited=self._edited,
            env=wanted.env,
            boot=current_boot(container),
            service=wanted.service,
            shared=settings.reset.scope == "job",
            resumes=settings.job.resumes,
        )
        self._store.save_run(self._run)
        self._job.start()
        self._launched = True

    def _require_ours(self, alive: bool) -> None:
        """Fails if a later reset has ended this start. One of other GPUs leaves the job running, and does not count."""
        lock = self._container.lock
        if lock.last_reset() != self._last_reset:
            latest = self._store.run()
            if not (alive and latest and self._run and latest.log == self._run.log):
                lock.check_unchanged(self._last_reset)

    @contextmanager
    def _reporting_failure(self, service: Service, log: Log, run: Run | None) -> Iterator[None]:
        """Records a failed start, and adds the log and the way back to the result."""
        container = self._container
        try:
            yield
        except GpuOpsError as error:
            if error.failure.code not in FAILED_START:
                raise
            container.outcome.failures.append(explain_failure(container, service, log, self._deployment, error.failure))
            way_back = self._history.way_back(self._deployment) if self._deployment.number else self._history.last_good
            container.outcome.facts["rollback_to"] = way_back.number if way_back else None
            with locked(container):
                record_failure(container, self._store, self._deployment, run, error.failure.code)
                self._describe_as_recorded()

    def _describe_as_recorded(self) -> None:
        recorded = self._store.history().numbered(self._deployment.number)
        self._container.outcome.facts["deployment"] = deployment_facts(recorded or self._deployment)

    def await_smoke(self) -> None:
        """Waits for the smoke test's end, and judges it."""
        with self._reporting_failure(self._smoke, Log(self._container, self._smoke.log_link), None):
            command = self._deployment.proof.smoke or ""
            await_smoke(self._container, self._smoke, self._surroundings(), command, self._require_ours)

    def await_job(self) -> None:
        """Waits until the job has proved that it runs, and records that."""
        container, deployment, run = self._container, self._deployment, self._run
        if run is None or not (self._launched or self._is_last_run()):
            raise GpuOpsError("superseded", f"job {self._store.name} was last started with other code or settings")
        started = self._history.numbered(run.deployment)
        if deployment.proof.smoke and started and started.proof.smoke != deployment.proof.smoke:
            container.outcome.note(
                "The smoke test has not run, since the job was left running. The next start runs it."
            )
        if not container.settings.job.wait:
            container.outcome.facts["job"] = "unverified"
            return
        log = Log(container, run.log)
        with self._reporting_failure(self._job, log, run):
            verdict = Startup(container, self._store, deployment, run, self._surroundings()).wait(self._require_ours)
            container.outcome.facts["log"] = log.excerpt(_SUCCESS_LINES, traceback=False)
            # A service that was reset, and then started with systemctl, would not come back after a reboot.
            disabled = run.service and not self._job.starts_at_boot()
            if disabled or not run.verified or (deployment.number and not deployment.proved):
                with locked(container):
                    self._require_ours(alive=bool(self._job.processes()))
                    record_success(self._store, deployment, run)
                    if disabled:
                        self._job.enable()
                container.outcome.facts["deployment"] = deployment_facts(deployment._replace(proved=True))
            container.outcome.facts["job"] = verdict
