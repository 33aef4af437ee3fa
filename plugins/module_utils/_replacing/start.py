"""Launches the smoke test or the job of one wanted start, and records whether it proved itself."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._core.failure import GpuOpsError
from .._core.results.job import FAILED_START
from .._core.values import Command
from .._gpu.smi import Gpu
from .._gpu.verdict import holders_of
from .._jobs.accounts import find_account
from .._jobs.checks import require_startable
from .._jobs.commands import joined, resume_args, with_arguments
from .._jobs.cuda_check import require_cuda
from .._jobs.deployment import Deployment, PlacedFile, Run
from .._jobs.launch import Context, context_of
from .._jobs.logs import Log
from .._jobs.oneoff import job_context
from .._jobs.outputs import EarlierOutput, Outputs
from .._jobs.runs import archive_last_run, current_boot
from .._jobs.starting.recording import explain_failure, record_failure, record_success
from .._jobs.starting.service import Service
from .._jobs.starting.smoke import await_smoke
from .._jobs.starting.startup import Startup
from .._jobs.starting.unit import restart_line
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._shipping.earlier_work import how_to_share
from .._shipping.going_on import is_safe_to_go_on
from .._shipping.single_files import Files
from .._shipping.trials import shielded
from .._shipping.unchanged import fingerprint_as_found
from .._target.container import Container
from .._target.locks import job_claims, lock
from .._target.observe import judge_in_scope, look
from .wanted import Wanted

_SUCCESS_LINES = 5
_POLL_SECONDS = 0.1


class Start:
    """One job's start in one container. `require_ours` fails once someone else has taken the job over."""

    deployment: Deployment

    def __init__(self, container: Container, store: JobStore, wanted: Wanted, require_ours: Callable[[], None]) -> None:
        self._container = container
        self._store = store
        self._wanted = wanted
        self._require_ours = require_ours
        self._job = Service(container, store, smoke=False)
        self._smoke = Service(container, store, smoke=True)
        self._gpus: list[Gpu] = []
        self._context: Context | None = None
        self._earlier_lengths: dict[str, int] = {}
        self.unit = self._job.unit
        self.stays_finished = False  # the last run was this very start, and is not done again
        self.use(wanted.deployment)
        container.outcome.facts.update({"job_name": store.name, "unit": self.unit.name, "log_path": self._job.log_link})

    def use(self, deployment: Deployment) -> None:
        """Replaces the wanted deployment with its latest record."""
        self.deployment = deployment
        self._container.outcome.facts["deployment"] = deployment_facts(deployment)

    def is_running(self) -> bool:
        """Whether the job's unit has any process."""
        return bool(self._job.processes())

    def _on_disk(self) -> dict[str, PlacedFile]:
        return Files(self._container, self._store).on_disk(file.dest for file in self.deployment.files)

    def edited_files(self) -> tuple[str, ...]:
        """Lists the single files that differ from the deployment's."""
        on_disk = self._on_disk()
        return tuple(file.dest for file in self.deployment.files if on_disk.get(file.dest) != file)

    def _job_context(self) -> Context:
        self._context = self._context or job_context(self._container, self.deployment, self._wanted.rank_env)
        return self._context

    def require_free_gpus(self, patience: float = 0) -> None:
        """Fails unless the job can have its GPUs. Memory that no process holds gets `patience` seconds to be freed."""
        container, deadline = self._container, time.monotonic() + patience
        while failures := judge_in_scope(container, evidence := look(container)):
            if time.monotonic() >= deadline or any(found.code != "memory_unowned" for found in failures):
                container.outcome.failures += failures[:-1]
                raise GpuOpsError(*failures[-1])
            time.sleep(_POLL_SECONDS)
        if any(process.vmid == container.vmid and process.unit == self.unit for process in evidence.processes):
            raise GpuOpsError("job_running", f"{self.unit} runs with other code or settings")
        self._gpus = evidence.reading.gpus if container.settings.devices else []
        account = find_account(container.shell, self.deployment.job.user)
        self._context = context_of(self.deployment, account, self._gpus, self._wanted.rank_env)

    def await_free_gpus(self) -> None:
        """Waits for the GPUs to be free after a smoke test. The driver may release memory a while after an exit."""
        self.require_free_gpus(self._container.settings.reset.timeout)

    def require_startable(self) -> None:
        """Fails if anything is known to keep the job from starting."""
        require_startable(self._container, self._store, self._job_context(), self.deployment)
        require_cuda(self._container, self._job_context(), self.deployment)

    def launch_smoke_test(self) -> None:
        """Starts the smoke test."""
        seconds = self._container.settings.job.smoke_timeout
        self._smoke.install(
            shielded(self._container, self._job_context(), self.deployment),
            self.deployment.proof.smoke or "",
            self._gpus,
            seconds,
        )
        self._smoke.start()

    def await_smoke_test(self) -> None:
        """Waits for the smoke test to end, and judges it."""
        with self._recording_failure(Log(self._container, self._smoke.log_link), None):
            command = self.deployment.proof.smoke or ""
            await_smoke(self._container, self._smoke, self._job_context(), command, self._require_ours)

    def _command(self, arguments: Command | None) -> Command:
        if not self.deployment.job.command:
            seen = f"no command is set or recorded for job {self._store.name}"
            raise GpuOpsError("bad_input", seen, "Set gpu_job_command.")
        return with_arguments(self.deployment.job.command, arguments)

    def _restart_command(self, extra_args: Command | None) -> Command:
        """Returns the command with which systemd starts a service again."""
        return self._command(joined(extra_args, resume_args(self._container.settings, self.deployment)))

    def _record_deployment(self) -> None:
        """Records the deployment if it is new, with new settings for old code. The caller holds the job's lock."""
        if not self.deployment.number:
            history = self._store.history().switched_to(self.deployment, self._container.operator, int(time.time()))
            self._store.save_history(history.trimmed(self._container.settings.deploy.keep, [], history.last_started))
            self.use(history.named("current"))

    def launch(self) -> None:
        """Records the run, and starts the job."""
        container, wanted, job = self._container, self._wanted, self.deployment.job
        command = self._command(wanted.arguments.whole)
        restarts_with = self._restart_command(wanted.arguments.extra) if job.service else None
        restart = restart_line(job, self.deployment.proof)
        archive_last_run(container, self._store)
        if previous := self._store.run():
            self._earlier_lengths = {log.path: log.size() for log in Outputs(container, previous.log).all_logs()[1:]}
        self._record_deployment()
        run = Run(
            deployment=self.deployment.number,
            fingerprint=fingerprint_as_found(self.deployment, self._on_disk(), wanted.devices, wanted.arguments.extra),
            rank_env=wanted.rank_env,
            log=self._job.install(
                self._job_context(), command, self._gpus, restarts_with=restarts_with, restart=restart
            ),
            by=container.operator,
            at=int(time.time()),
            extra_args=wanted.arguments.extra,
            arguments=wanted.arguments.whole,
            devices=list(wanted.devices),
            cards=tuple(gpu.uuid for gpu in self._gpus),
            edited=self.edited_files(),
            env=job.env,
            public=job.public_env,
            boot=current_boot(container),
            service=job.service,
            shared=container.settings.shares_gpus,
            resumes=wanted.resumes,
        )
        self._store.save_run(run)
        container.outcome.facts["resumed"] = wanted.arguments.goes_on
        self._job.start()

    @contextmanager
    def _recording_failure(self, output: Log | Outputs, run: Run | None) -> Iterator[None]:
        """Records a failed start, and adds the log and the way back to the result."""
        container = self._container
        try:
            yield
        except GpuOpsError as error:
            if error.failure.code not in FAILED_START:
                raise
            container.outcome.failures.append(
                explain_failure(container, self._store, output, self.deployment, error.failure)
            )
            with lock(container, job_claims(container)):
                record_failure(container, self._store, self.deployment, run, error.failure.code)
                history = self._store.history()
            self.use(history.numbered(self.deployment.number) or self.deployment)
            way_back = history.way_back(self.deployment) if self.deployment.number else history.last_good
            container.outcome.facts["rollback_to"] = way_back.number if way_back else None
            if way_back:
                with suppress(GpuOpsError):  # a damaged record must not hide why the start failed
                    container.outcome.facts["rollback_goes_on"] = is_safe_to_go_on(
                        container, self._store, run, way_back
                    )
            if run and error.failure.code == "job_exited":
                with suppress(GpuOpsError):
                    self._advise_on_a_lost_checkpoint()

    def _advise_on_a_lost_checkpoint(self) -> None:
        outcome, arguments = self._container.outcome, self._wanted.arguments
        log = outcome.facts.get("log")
        if log and (arguments.goes_on or arguments.extra):
            said = "\n".join(log["traceback"][-1:] or log["tail"][-3:])
            if cure := how_to_share(self._container, self._store, self.deployment, said):
                outcome.failures[-1] = outcome.failures[-1]._replace(advice=cure[0], steps=cure[1:])

    def prove(self) -> None:
        """Waits until the last run has proved that it runs, and records that."""
        container, run, verdict = self._container, self._store.run(), "unverified"
        if run is None:
            raise GpuOpsError("superseded", f"job {self._store.name} has no recorded run")
        if self.stays_finished:
            container.outcome.facts["job"] = "finished"
            return
        outputs, earlier = Outputs(container, run.log), EarlierOutput(run.at, self._earlier_lengths)
        with self._recording_failure(outputs, run):
            if container.settings.job.wait:
                startup = Startup(container, self._store, self.deployment, run, self._job_context(), outputs, earlier)
                verdict = startup.wait(self._require_ours)
                container.outcome.facts["log"] = outputs.excerpt(_SUCCESS_LINES, traceback=False)
            self._record(run, proved=container.settings.job.wait)
            container.outcome.facts["job"] = verdict
        if verdict == "running":
            with suppress(GpuOpsError):  # it only informs
                self._report_memory()

    def _report_memory(self) -> None:
        evidence = look(self._container)
        own = [each for each in evidence.processes if each.vmid == self._container.vmid and each.unit == self.unit]
        self._container.outcome.facts["job_gpus"] = [
            {"index": gpu.index, "uuid": gpu.uuid, "mib": sum(filter(None, listed)) or None}
            for gpu in evidence.reading.gpus
            if (listed := [each.listed_mib.get(gpu.minor or 0) for each in holders_of(gpu, own)])
        ]

    def _record(self, run: Run, proved: bool) -> None:
        """Records the proof. A run that was left running is assigned to the wanted deployment."""
        container, is_other = self._container, run.deployment != self.deployment.number
        # A service that was reset, and then started with systemctl, would not come back after a reboot.
        disabled = proved and run.service and not self._job.starts_at_boot()
        if not (is_other or disabled or (proved and not (run.verified and self.deployment.proved))):
            return
        with lock(container, job_claims(container)):
            self._require_ours()
            if is_other:
                self._take_over(run)
            if proved:
                record_success(self._store, self.deployment, run)
                self.use(self.deployment._replace(proved=True))
            if disabled:
                self._job.enable()

    def _take_over(self, run: Run) -> None:
        """Gives a running job settings that need no restart, such as its probe and its resume arguments."""
        self._record_deployment()
        if run.service:
            restart = restart_line(self.deployment.job, self.deployment.proof)
            self._job.restart_with(self._job_context(), self._restart_command(run.extra_args), restart)
        self._store.save_run(
            run._replace(
                deployment=self.deployment.number, updated_at=int(time.time()), public=self.deployment.job.public_env
            )
        )
        self._container.outcome.changed = True
