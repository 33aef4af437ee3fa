"""pct_job: smoke-test or start a recorded deployment, and prove that it runs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._core.failure import GpuOpsError
from .._gpu.smi import Gpu
from .._gpu.verdict import judge
from .._jobs.accounts import find_account
from .._jobs.checks import require_startable, require_systemd
from .._jobs.commands import may_hide_a_crash, with_extra_args
from .._jobs.deployment import Deployment, Run, job_from
from .._jobs.launch import Context, context_of
from .._jobs.logs import HIDDEN_CRASH, LEFT_RUNNING, Log
from .._jobs.service import Service
from .._jobs.startup import await_start
from .._jobs.status import deployment_facts
from .._jobs.store import JobStore
from .._shipping.files import Files
from .._shipping.switch import Switch
from .._target.container import Container
from .._target.node import Node
from .._target.observe import look

_SMOKE_STOP_SECONDS = 15
_TAIL_LINES = 20
_POLL_SECONDS = 0.1


def job(node: Node, reached: Sequence[Container]) -> None:
    starts = node.each(lambda container: _Start(container, node.operator), reached)
    state = node.options["state"]
    if node.failed:
        return
    fresh = [each for each in node.containers if starts[each.vmid].is_due(state)]
    if node.check_mode:
        for container in fresh:
            container.outcome.changed = True
        return
    # Containers may share a GPU, so all are found free before any starts.
    node.each(lambda container: starts[container.vmid].prepare(), fresh)
    if node.failed:
        return
    node.each(lambda container: starts[container.vmid].launch(smoke=state == "tested"), fresh)
    for container in node.containers:
        container.lock.release()  # a reset must not have to wait for a job that is slow to load
    if state == "tested":
        node.each(
            lambda container: starts[container.vmid].await_smoke(),
            [each for each in fresh if not each.outcome.failures],
        )
        if not node.failed:
            node.each(_await_free, fresh)
    else:
        node.each(lambda container: starts[container.vmid].await_job(), node.healthy())


def _require_free(container: Container) -> list[Gpu]:
    evidence = look(container)
    container.outcome.failures += judge(evidence)
    return evidence.reading.gpus


def _await_free(container: Container) -> None:
    """The driver may release the smoke test's memory some time after its last process has gone."""
    deadline = time.monotonic() + container.settings.reset.timeout
    failures = judge(look(container))
    while failures and all(each.code == "memory_unowned" for each in failures) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        failures = judge(look(container))
    container.outcome.failures += failures


class _Start:
    _context: Context
    _gpus: list[Gpu]

    def __init__(self, container: Container, operator: str) -> None:
        self._container = container
        self._operator = operator
        container.lock.check_token(container.settings.token)
        self._last_reset = container.lock.last_reset()
        require_systemd(container)
        self._store = JobStore(container, container.settings.job.name)
        self._history = self._store.history()
        self.deployment = self._choose()
        container.adopt_devices(self.deployment.job.devices)
        self._job = Service(container, self._store, smoke=False)
        self._smoke = Service(container, self._store, smoke=True)
        self._run = self._store.run()
        self._look_at_files()
        self._running = bool(self._job.processes())
        container.outcome.facts.update(
            {
                "deployment": deployment_facts(self.deployment),
                "job_name": self._store.name,
                "unit": self._job.unit.name,
                "log_path": self._job.log_link,
            }
        )

    def _look_at_files(self) -> None:
        """As they are now, so that an edit made in the container is never mistaken for the deployed file."""
        settings, wanted = self._container.settings, self.deployment
        self._on_disk = Files(self._container, self._store).on_disk(each.dest for each in wanted.files)
        as_found = wanted._replace(
            files=list(self._on_disk.values()), job=wanted.job._replace(devices=list(settings.devices))
        )
        self._fingerprint = as_found.fingerprint(settings.job.extra_args)

    def _choose(self) -> Deployment:
        settings, current = self._container.settings, self._history.current
        if self._history.switching:
            raise GpuOpsError("no_deployment", "a switch of the code was cut off", "Run restart.yml or redeploy.yml.")
        if settings.deployment or not (settings.job.command or current):
            return self._history.named(settings.deployment or "current")
        own_job, proof = job_from(settings, current)
        proof = proof._replace(check=current.proof.check if current else None)
        chosen = Deployment(current.release if current else None, current.files if current else [], own_job, proof)
        return current if current and chosen.same_as(current) else chosen

    def is_due(self, state: str) -> bool:
        runs_already = self._running and self._run is not None and self._run.fingerprint == self._fingerprint
        return not runs_already and (state == "started" or (state == "tested" and bool(self.deployment.proof.smoke)))

    def _command(self) -> str | list[str]:
        if not self.deployment.job.command:
            raise GpuOpsError(
                "bad_input", f"no command is set or recorded for job {self._store.name}", "Set gpu_job_command."
            )
        return with_extra_args(self.deployment.job.command, self._container.settings.job.extra_args)

    def _rank_env(self) -> dict[str, str]:
        """One node of a job that spans several keeps its rank when it is restarted alone."""
        given = self._container.settings.rank_env
        same_deployment = self._run is not None and self._run.deployment == self.deployment.number
        return given or (self._run.rank_env if self._run and same_deployment else {})

    def prepare(self) -> None:
        container = self._container
        if self._running:
            raise GpuOpsError("job_running", f"{self._job.unit} runs with other code or settings")
        gpus = _require_free(container)
        self._gpus = gpus if container.settings.devices else []
        account = find_account(container.shell, self.deployment.job.user)
        if self.deployment.number and self.deployment is not self._history.current:
            self._switch_back()
        self._context = context_of(self.deployment, account, self._gpus, self._rank_env())
        if not container.settings.token:  # in a sequence, this was proved before the reset
            require_startable(container, self._store, self._context, self.deployment)

    def _switch_back(self) -> None:
        """Another run has switched the code since this one chose it, and its files must not run under our name."""
        switch = Switch(self._container, self._store, self.deployment, self._on_disk)
        switch.prepare()
        self._history = switch.carry_out(self._history, self._operator)
        self._look_at_files()

    def launch(self, smoke: bool) -> None:
        if smoke:
            self._smoke.install(
                self._context, self.deployment.proof.smoke or "", self._gpus, self._container.settings.job.smoke_timeout
            )
            self._smoke.start()
            return
        if not self.deployment.number:
            history = self._history.switched_to(self.deployment, self._operator, int(time.time()))
            self._store.save_history(
                history.trimmed(self._container.settings.deploy.keep, [], self._store.last_started())
            )
            self.deployment = history.named("current")
            self._container.outcome.facts["deployment"] = deployment_facts(self.deployment)
        log = self._job.install(self._context, self._command(), self._gpus)
        self._run = Run(
            self.deployment.number, self._fingerprint, self._rank_env(), log, self._operator, int(time.time())
        )
        self._store.save_run(self._run)
        self._job.start()

    def _still_ours(self, alive: bool) -> None:
        """A colleague's reset of other GPUs leaves the job running, and is no reason to fail."""
        lock = self._container.lock
        if lock.last_reset() != self._last_reset:
            latest = self._store.run()
            if not (alive and latest and self._run and latest.log == self._run.log):
                lock.check_unchanged(self._last_reset)

    def await_smoke(self) -> None:
        container = self._container
        seconds = container.settings.job.smoke_timeout
        deadline = time.monotonic() + seconds + _SMOKE_STOP_SECONDS
        while (processes := self._smoke.processes()) and time.monotonic() < deadline:
            container.view.procfs.await_any_exit(processes, 0.25)
        self._still_ours(alive=False)
        ended, log = self._smoke.exit(), Log(container, self._smoke.log_link)
        if processes or ended.text == "ran out of time":
            how = f"did not end within {seconds:g} s"
        elif not ended.succeeded:
            how = ended.text
        elif self._smoke.left_behind():
            how = LEFT_RUNNING
        elif may_hide_a_crash(self.deployment.proof.smoke or "") and log.traceback():
            how = HIDDEN_CRASH
        else:
            return
        container.outcome.facts["log"] = log.excerpt(_TAIL_LINES, traceback=True)
        raise GpuOpsError("smoke_failed", f"the smoke test {how}")

    def await_job(self) -> None:
        container, run = self._container, self._run
        if run is None or run.fingerprint != self._fingerprint:
            raise GpuOpsError("superseded", f"job {self._store.name} was last started with other code or settings")
        if not container.settings.job.wait:
            container.outcome.facts["job"] = "unverified"
            return
        log = Log(container, run.log)
        # A job that proved itself earlier is read again, but its log line and settling time are long past.
        proof = self.deployment.proof._replace(ready=None) if run.verified else self.deployment.proof
        settle = 0 if run.verified else container.settings.job.settle
        try:
            container.outcome.facts["job"] = await_start(container, self._job, log, proof, settle, self._still_ours)
            through_a_shell = isinstance(self._command(), str) or may_hide_a_crash(self._command())
            if container.outcome.facts["job"] == "finished" and through_a_shell and log.traceback():
                del container.outcome.facts["job"]
                raise GpuOpsError("job_exited", f"the job {HIDDEN_CRASH}")
        except GpuOpsError as error:
            if error.failure.code.startswith("job_"):
                container.outcome.facts["log"] = log.excerpt(_TAIL_LINES, traceback=True)
            raise
        if not run.verified:
            container.lock.acquire(time.monotonic() + container.settings.lock_timeout)
            self._still_ours(alive=bool(self._job.processes()))
            if self._store.run() == run:
                self._store.save_run(run._replace(verified=True))
            container.lock.release()
