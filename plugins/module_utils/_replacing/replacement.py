"""The replacement of one job in one container: its intent, and what each phase does there."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from .._core.failure import GpuOpsError
from .._core.request import Request
from .._core.results.job import FAILED_START
from .._core.settings import AUTO
from .._jobs.checks import require_systemd
from .._jobs.deployment import Intent
from .._jobs.intent import describe_intent, is_unfinished, leaves_job_down, way_back
from .._jobs.runs import last_run
from .._jobs.store import JobStore
from .._shipping.free_cards import others_in_the_way
from .._shipping.going_on import require_choice
from .._shipping.prune import prune
from .._shipping.single_files import Files
from .._shipping.switch import Switch
from .._shipping.unchanged import stays_finished, was_started_last
from .._target.container import Container
from .._target.locks import job_claims, lock, staging_claims
from .._target.observe import look
from .._watching.guard import require_resumable
from .start import Start
from .wanted import choose_wanted


class Replacement:
    """Runs one module call's phases for one job. The constructor changes nothing in the container.

    A replacement continues only while the job's recorded intent is the one that it expects. A reset removes the intent
    and another replacement overwrites it, so this one rule detects that someone else has taken over.
    """

    def __init__(self, container: Container, request: Request) -> None:
        self.container = container
        self._request = request
        self._store = JobStore(container, container.settings.job.name)
        self._intent = self._recorded_intent()
        self._owns_intent = request.continues or request.purpose == "undo"
        self.id = self._intent.id if self._intent and not self._owns_intent else request.id
        if self._owns_intent:
            self._require_ours()
        require_systemd(container)
        wanted = choose_wanted(container, self._store, request, self._intent)
        if request.beside_others:
            container.set_scope("job")
        elif request.purpose == "resume":
            container.set_scope("gpu")  # the job is not launched if someone else has taken its GPUs
        self.start = Start(container, self._store, wanted, self._require_ours)
        self.phases = set(request.phases) - (set() if wanted.deployment.proof.smoke else {"smoke"})
        self._may_go_back = False
        chooses = "stop" in self.phases or ("launch" in self.phases and not container.settings.devices)
        self.needs_cards = (
            list(wanted.devices) == [AUTO] and chooses and not (wanted.resumes and container.settings.devices)
        )

    def _recorded_intent(self) -> Intent | None:
        try:
            return self._store.intent()
        except GpuOpsError as error:
            if error.failure.code != "bad_record":  # a damaged record must not keep the job from being started
                raise
            return None

    def _require_ours(self) -> None:
        now = self._recorded_intent()
        if (now.id if now else None) == (self.id if self._intent or self._owns_intent else None):
            return
        last = None if now else last_run(self.container, self._store)
        who = describe_intent(now) if now else f"a reset by {last.stop.by}" if last and last.stop else "a reset"
        raise GpuOpsError("superseded", f"{who} has since taken over job {self._store.name}")

    @contextmanager
    def scope_of_the_stop(self) -> Iterator[None]:
        """Narrows the stop to the job itself where no person has seen a plan: in a resume and in an undo."""
        scope = self.container.settings.reset.scope
        self.container.set_scope("job" if self._request.purpose in ("resume", "undo") else scope)
        yield
        self.container.set_scope(scope)

    def begin(self) -> None:
        """Checks, under all locks, that the request is still valid, and drops the phases that are not needed."""
        container, request = self.container, self._request
        if self._owns_intent and self._intent:
            self._require_ours()
            if request.continues:
                self._save(self._intent._replace(worker=self._this_module()))
            elif "stop" in self.phases:
                self._require_choice()
            return
        self._intent = self._recorded_intent()  # a reset may have removed it while this call waited for the GPUs
        self.id = self._intent.id if self._intent else request.id
        if request.resumes:
            require_resumable(container, request.resumes)
            self._require_choice()
        if "stop" in self.phases:
            return
        running, is_last = self.start.is_running(), was_started_last(container, self._store, self.start.deployment)
        if running and is_last:
            self.phases -= {"smoke", "launch"}
        elif is_last and request.purpose == "redeploy" and stays_finished(container, self._store):
            self.phases -= {"smoke", "launch"}
            self.start.stays_finished = True
        elif running and self.phases & {"smoke", "launch"}:
            raise GpuOpsError("job_running", f"{self.start.unit} runs with other code or settings")
        elif not is_last and self.phases == {"prove"}:
            raise GpuOpsError("superseded", f"job {self._store.name} was last started with other code or settings")
        if self._intent and self._intent.way_back:
            self._may_go_back = is_unfinished(self._intent, last_run(container, self._store))

    def _require_choice(self) -> None:
        purpose, last = self._request.purpose, self._store.run()
        failed = last if purpose == "undo" and last and last.failure else None
        require_choice(self.container, self._store, self.start.deployment, purpose, failed)

    def require_gpus_of_its_own(self, replaced: Iterable[Container]) -> None:
        """Fails if someone has taken the job's GPUs since the staging, which may have taken long."""
        if self._request.staged:
            self.container.outcome.failures += others_in_the_way(self.container, look(self.container), replaced)

    def _this_module(self) -> tuple[int, int]:
        stat = self.container.view.procfs.stat(os.getpid())
        return os.getpid(), stat.start if stat else 0

    def _save(self, intent: Intent) -> None:
        self._store.save_intent(intent)
        self._intent = intent

    def record_intent(self) -> None:
        """Records the intent. Everything that needs disk space is tried first, while the old run is still alive."""
        stops = "stop" in self.phases
        if stops:
            self._store.require_room()
        if stops and self._request.purpose != "resume":
            self._new_switch().prepare()
        earlier, last = self._intent, last_run(self.container, self._store)
        # A plain start keeps the purpose of a replacement that left the job down, so the job still counts as down.
        unstopped_purpose = earlier.purpose if earlier and leaves_job_down(earlier, last) else "start"
        goes_back = self._request.purpose == "undo"
        intent = Intent(
            id=self._request.id,
            purpose=self._request.purpose if stops else unstopped_purpose,
            by=self.container.operator,
            at=int(time.time()),
            worker=self._this_module(),
            replaces=last.id if last else None,
            way_back=earlier.way_back if earlier and goes_back else way_back(self._store.history(), last, earlier),
        )
        self._save(intent)
        self.id, self._owns_intent = intent.id, True
        self._may_go_back = self.container.outcome.facts["has_way_back"] = intent.way_back is not None

    def _new_switch(self) -> Switch:
        staged, history, deployment = self._request.staged, self._store.history(), self.start.deployment
        keep_edits = staged is not None and staged["keeps_edits_of"] == history.current_number and not history.switching
        return Switch(self.container, self._store, deployment, keep_edits and history.current is not None)

    def switch(self) -> None:
        """Makes the wanted deployment current. Its files are read again, since the old run may have changed them."""
        self.start.use(self._new_switch().carry_out(self._request.lineup))

    def prepare_launch(self) -> None:
        """Checks that the GPUs are free and puts the deployment's code in place, for the smoke test or the job."""
        if self._owns_intent:
            self._require_ours()
        history, deployment = self._store.history(), self.start.deployment
        self.start.require_free_gpus()
        self._require_choice()  # the old run may have saved its first checkpoint as it stopped
        # A resumed job runs from its own release, so a later deploy can stay current unless it replaced files.
        may_lag = self._request.purpose == "resume" and not self.start.edited_files()
        if deployment.number and deployment.number != history.current_number and not may_lag:
            self.start.use(Switch(self.container, self._store, deployment, keep_edits=False).carry_out(None))
        if not self._owns_intent:  # otherwise it was checked before the stop
            self.start.require_startable()

    def take_over(self) -> None:
        """Records the intent of a start that has stopped nothing, so that a reset can cancel it too."""
        if not self._owns_intent:
            self.record_intent()

    @property
    def must_go_back(self) -> bool:
        """Whether the start has failed, and this node is to put back what ran before."""
        failed = any(found.code in FAILED_START for found in self.container.outcome.failures)
        return failed and self._request.goes_back and self._may_go_back

    def record_end(self) -> None:
        """Records how far this call got, for the next call and for status.yml."""
        outcome = self.container.outcome
        if not (self._owns_intent and self._intent and self.container.shell.usable):
            return
        ended = self._intent._replace(
            deployment=self.start.deployment.number,
            reached=outcome.facts.get("reached", self._intent.reached),
            failure=outcome.failures[0].code if outcome.failures else None,
        )
        with suppress(GpuOpsError):
            self._require_ours()  # checked first too, so as not to wait for the lock of a run that has taken over
            with lock(self.container, job_claims(self.container)):
                self._require_ours()
                self._save(ended)
                Files(self.container, self._store).clear_drafts(file.dest for file in self.start.deployment.files)

    def prune_releases(self) -> None:
        """Prunes after a redeploy. If another run is staging or building, the next deploy prunes instead."""
        container, staged = self.container, self._request.staged
        was_new = staged is not None and not staged["number"] and self.start.deployment.number
        if was_new and "prove" in self.phases and container.shell.usable:
            with suppress(GpuOpsError), lock(container, staging_claims(container) + job_claims(container), 0):
                prune(container, self._store)
