"""Keeps account of one reset: whom it has chosen, what it has done to them, and what the report says of that."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence

from .._core.results.common import ProcessResult
from .._core.text import some_of
from .._linux.kinds import Kind
from .._linux.policy import kept_pids
from .._linux.process import Identity, Process, UnitName, describe
from .._linux.tree import Tree
from .._linux.units import is_ours
from .._target.container import Container
from .._target.engines import Workload
from .aftermath import Aftermath
from .dependencies import notes_on_units
from .job import is_program, jobs_of
from .restarters import Restarter, as_restarter
from .survey import Survey
from .victims import Plan, ResetProgress, Victim, Waiter

_MOST_RECORDS = 500


class Ledger:
    """Begins with a survey's plan, and grows with each later one. `sent` is the last signal for each process."""

    def __init__(self, container: Container, survey: Survey, sent: Mapping[Identity, str]) -> None:
        self._container = container
        self._survey = survey
        self._sent = sent
        self._records: dict[Identity, ProcessResult] = {}
        self._planned = {process.identity for process in survey.doomed}
        self.victims: dict[Identity, Victim] = {}
        self.cut_off: list[str] = []  # the files that were open for writing when their process was killed
        self.suspended: set[Identity] = set()
        self.units: dict[UnitName, Identity | None] = {}  # to be stopped, each once that job has saved
        self.stopped_units: list[UnitName] = []
        self.hosts: dict[Identity, Identity] = {}  # the job of each spared parent of several workers
        self.last_seen: int | None = None  # clock ticks, just before a holder was last seen
        self.restarters: dict[Identity, Restarter] = {}
        self.add(survey.plan, [process for process in survey.evidence.processes if process.vmid == container.vmid])
        self._note_side_effects(survey.plan)

    @property
    def acted(self) -> bool:
        """Whether there was anything to stop."""
        return bool(self.victims or self.stopped_units)

    def progress(self) -> ResetProgress:
        """Returns what is decided already, for the next plan."""
        return ResetProgress(self._survey.since, self.victims, self.units, self.restarters)

    def workloads(self) -> list[tuple[Workload, Identity]]:
        """Lists the containers and supervised programs whose main process is stopped, each with its job."""
        known = self._survey.planner.owners.workloads
        return [(workload, self.victims[main].job) for main, workload in known.items() if main in self.victims]

    def aftermath(self) -> Aftermath:
        """Makes the checks of what the stop has left."""
        survey = self._survey
        return Aftermath(
            self._container, survey.planner.policy, self.victims, self.restarters.values(), survey.since, self.last_seen
        )

    def add(self, plan: Plan, processes: Sequence[Process]) -> None:
        """Adds what is new in a plan for these processes."""
        for victim in plan.victims:
            self._add_victim(victim)
        self.hosts.update({host.identity: job for host, job in plan.hosts})
        for name in plan.units:
            self.units.setdefault(name, plan.job_of_unit.get(name))
        tree = Tree(processes if plan.spared_parents else ())
        kept = kept_pids(tree, self._survey.planner.policy)
        owned = {workload.main.pid for workload, _job in self.workloads()}
        for parent in plan.spared_parents:
            children = [victim.process for victim in plan.victims if victim.process.ppid == parent.pid]
            if children and all(child.pid in owned for child in children):
                continue
            folder_of = self._container.view.procfs.working_folder
            if restarter := as_restarter(tree, parent, children, parent.pid in kept, folder_of):
                self.restarters.setdefault(restarter.process.identity, restarter)
                if not any(waiter.script == parent for waiter in plan.waiters):
                    self._container.outcome.note(restarter.warning)

    def add_waiter(self, waiter: Waiter) -> None:
        """Makes a victim of a script whose child has ended with the job."""
        self._planned.add(waiter.script.identity)
        self._add_victim(Victim(waiter.script, "would have run on", waiter.script.identity, Kind.SCRIPT))

    def add_collapsed_unit(self, name: UnitName) -> None:
        """Adds a unit whose spared main process has ended with the job."""
        self.units[name] = None
        self._container.outcome.note(f"{name} ended with the job, so it was stopped to prevent a restart.")

    def add_stacks(self, stacks: Mapping[int, str]) -> None:
        """Adds Python stacks, by node PID, to the victims' records."""
        for (pid, _start), record in self._records.items():
            if pid in stacks:
                record["stack"] = stacks[pid]

    def records(self) -> list[ProcessResult]:
        """Lists the victims for the report. One that came and went by itself during the stop is left out."""
        return [
            {**record, "signal": self._sent.get(identity), "suspended": identity in self.suspended}
            for identity, record in self._records.items()
            if identity in self._planned or identity in self._sent
        ]

    def killed(self) -> list[Identity]:
        """Lists the programs that got KILL while they could still run."""
        killed = [key for key, signal in self._sent.items() if signal == "KILL" and key not in self.suspended]
        return [key for key in killed if is_program(self.victims[key])]

    def note_kills(self) -> None:
        """Says so if programs did not end within the grace, and names the files that were cut off."""
        outcome = self._container.outcome
        if self.cut_off:
            outcome.facts["cut_off"] = paths = list(dict.fromkeys(self.cut_off))[:_MOST_RECORDS]
            outcome.note(f"Cut off while open for writing, and probably incomplete: {some_of(paths)}.")
        killed = self.killed()
        if count := len(killed):
            what = f"{count} process{'es' * (count > 1)} after {self._container.settings.reset.grace:g} s of grace"
            outcome.note(f"KILL was needed for {what}. Work since the last checkpoint is lost.")
            jobs = {self.victims[key].job for key in killed}
            suspended = [victim for key, victim in self.victims.items() if key in self.suspended]
            parents = [victim for victim in suspended if victim.job in jobs and is_program(victim)]
            if parent := next((victim.process for victim in parents if victim.process.handles("TERM")), None):
                self._container.outcome.note(
                    f"{describe(parent)} has a handler for TERM, and was suspended. If the job saves only through "
                    "that handler, name the process in gpu_reset_signal_to."
                )

    def _add_victim(self, victim: Victim) -> None:
        identity = victim.process.identity
        if identity in self.victims:
            return
        self.victims[identity] = victim
        if len(self._records) < _MOST_RECORDS:
            described = self._container.reader.describe_process(victim.process, self._survey.reading)
            self._records[identity] = {**described, "reason": victim.reason}
        else:
            self._container.outcome.note(f"Only the first {_MOST_RECORDS} processes are listed.")

    def _note_side_effects(self, plan: Plan) -> None:
        """Adds notes on the plan's side effects. The same wording serves --check and a real run."""
        note = self._container.outcome.note
        for text in notes_on_units(plan.units, self._survey.planner.show):
            note(text)
        for each in jobs_of(plan.victims, self._container.settings.reset):
            note(each.unread_output())
        for waiter in plan.waiters:
            note(f"If {describe(waiter.child)} ends with the job, {describe(waiter.script)} is ended too.")
        for workload, job in self.workloads():
            note(_how_to_start(workload, [name for name, other in plan.job_of_unit.items() if other == job]))


def _how_to_start(workload: Workload, units: Sequence[UnitName]) -> str | None:
    if any(map(is_ours, units)):
        return None
    if units:
        user = "" if units[0].uid is None else "--user "
        return f"To start {workload} again: systemctl {user}start {shlex.quote(units[0].name)}"
    if workload.setting("HostConfig", "AutoRemove"):
        return f"The {workload} is removed when it stops (--rm). To start it again, repeat its {workload.tool[0]} run."
    always = (workload.setting("HostConfig", "RestartPolicy") or {}).get("Name") == "always"
    caveat = " (its policy, always, also starts it at boot)" if always else ""
    return f"To start {workload} again{caveat}: {workload.command('start')}"
