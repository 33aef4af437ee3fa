"""Which processes a reset picks in their own right, which it may take along, and where a job begins. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .._core.failure import Failure, failure
from .._linux.kinds import LAUNCHING, NEVER_PART_OF_A_JOB, NEVER_STOPPED, Kind, is_python
from .._linux.policy import Policy, first_match, protected_pids, spared_pids
from .._linux.process import SUSPENDED, Process, UnitName, describe
from .._linux.tree import Tree
from .._linux.units import Unit, is_ours
from .anchors import monitors_container, runs_one_off
from .members import bound_for_other_gpus
from .victims import ResetProgress


class VictimSelector:
    """Applies the policy to the single processes of one scan."""

    def __init__(
        self, tree: Tree, policy: Policy, units: Mapping[UnitName, Unit], progress: ResetProgress | None
    ) -> None:
        self._tree = tree
        self._policy = policy
        self._units = units
        self._progress = progress
        spared = spared_pids(tree, policy.spare)
        self.kept = protected_pids(tree, policy.protect) | spared
        self._above_kept = {up.pid for process in tree if process.pid in self.kept for up in tree.ancestors(process)}
        self._below_spared = {
            down.pid for process in tree if process.pid in spared for down in tree.descendants(process)
        }
        self._own_units = {
            name
            for name, inside in tree.by_unit.items()
            if is_ours(name)
            and (
                policy.covers_job(name, units.get(name, Unit()).devices)
                or (not policy.only_units and any(map(policy.holds_ours, inside)))
            )
        }

    def kind(self, process: Process) -> Kind:
        """Tells what a process is to the job. In our own unit nothing is a host: all of it is the job."""
        kind = self._tree.kind(process)
        if kind in NEVER_PART_OF_A_JOB and self._in_own_unit(process):
            return Kind.SCRIPT if kind is Kind.PROMPT else Kind.OTHER
        if kind is Kind.LAUNCHER and process.pid in self._above_kept and not process.minors:
            # It might pass a signal on to the kept process. So it is suspended if it only waits, and else left alone.
            return Kind.SCRIPT if process.waits_for_child or process.frozen_as == SUSPENDED else Kind.OTHER
        return kind

    def stoppable(self, process: Process) -> bool:
        """Whether it may be stopped as a holder or with a job. A host is stopped only by a pattern or the scope."""
        return process.pid not in self.kept and self.kind(process) not in NEVER_PART_OF_A_JOB

    def reason_for(self, process: Process) -> str | None:
        """Says why a process is stopped in its own right, if it is."""
        policy, unit = self._policy, process.unit
        if process.pid in self.kept or self.kind(process) in NEVER_STOPPED:
            return None
        if policy.only_units and unit not in policy.only_units and not self.unit_goes_whole(unit):
            pattern = first_match(policy.match, process)
            return f"matches {pattern}" if pattern else None
        if policy.holds_ours(process) and self.stoppable(process):
            return "holds GPU memory"
        if self.stoppable(process) and self.unit_goes_whole(unit):
            return f"runs in {unit}"
        if pattern := first_match(policy.match, process):
            return f"matches {pattern}"
        # With gpu_devices, a Python that holds none of them may be a colleague's.
        all_python = policy.scope == "python" and policy.only_gpus is None
        if all_python and is_python(process) and process.pid not in self._below_spared:
            return "Python, in scope python"
        if process.frozen_as == SUSPENDED and not any(child.minors for child in self._tree.descendants(process)):
            return "was suspended by a reset that was cut off"
        return None

    def top_of(self, process: Process) -> Process:
        """Finds the outermost script, wrapper or launcher that a process runs under."""
        top = process
        for parent in self._tree.ancestors(process):
            launches = self.kind(parent) in LAUNCHING or self._in_own_unit(parent)
            if parent.pid in self.kept or not launches or runs_one_off(parent, top):
                break
            top = parent
        return top

    def unit_goes_whole(self, name: UnitName | None) -> bool:
        """Whether it is one of our own units that the reset covers, or one that the reset is already stopping."""
        return name in self._own_units or bool(self._progress and name in self._progress.units)

    def units_between_runs(self) -> list[UnitName]:
        """Lists our own services that have no process just now, and that systemd is about to restart."""
        return [
            name
            for name, unit in self._units.items()
            if is_ours(name) and unit.active and unit.restarts and not self._progress
            if name not in self._tree.by_unit and self._policy.covers_job(name, unit.devices)
        ]

    def is_on_other_gpus(self, process: Process) -> bool:
        """Whether it holds a GPU outside gpu_devices, or was given one."""
        return self._policy.holds_others(process) or bool(bound_for_other_gpus(self._tree, [process], self._policy))

    def is_new(self, process: Process) -> bool:
        """Whether it started after the reset began."""
        return self._progress is not None and process.start >= self._progress.since

    def came_back(self, process: Process) -> bool:
        """Whether a spared parent has just started it. Killing that would go on for ever, so the verdict names it."""
        restarters = self._progress.restarters if self._progress else ()
        return self.is_new(process) and any(parent.identity in restarters for parent in self._tree.ancestors(process))

    def started_by_systemd_meanwhile(self, top: Process, job: Sequence[Process]) -> bool:
        """Whether these are new in a unit that is being stopped, as its own clean-up is."""
        return self.is_new(top) and self.unit_goes_whole(top.unit) and not any(process.minors for process in job)

    def refusal_for_pid_1(self, first: Process, does: str, job: Sequence[Process]) -> list[Failure]:
        """Refuses a job that the container's first process cannot outlive, unless the operator says that it does."""
        if first.pid in self.kept or not any(process.minors for process in job):
            return []
        advice = (
            f"Stop the whole container with pct shutdown {self._policy.vmid} --forceStop 1, since PID 1 ignores a "
            "signal that it has no handler for. Then start it with pct start."
        )
        if not first.minors:
            advice += " If PID 1 is a server that outlives its jobs, name it in gpu_reset_spare."
        return [failure("job_is_init", f"{describe(first)} {does}, so the container would end with the job", advice)]

    def refusals(self) -> list[Failure]:
        """Finds what rules a reset out before any job is put together."""
        if self._progress or self._policy.only_units:
            return []
        refusals = []
        for process in self._tree:
            if process.ct_pid == 1 and self._policy.holds_ours(process):
                refusals += self.refusal_for_pid_1(process, "holds the GPU itself", [process])
        if self._policy.only_gpus is None:
            return refusals
        named = set(self._policy.only_gpus.values())
        for name, inside in self._tree.by_unit.items():
            given = set(self._units.get(name, Unit()).devices)
            loading = is_ours(name) and not any(process.minors or process.pid in self.kept for process in inside)
            if loading and name not in self._policy.named_units and (not given or (given & named and given - named)):
                seen = f"{name} holds no GPU yet, and may take some inside and some outside gpu_devices"
                refusals.append(failure("job_spans_gpus", seen))
        return refusals

    def _in_own_unit(self, process: Process) -> bool:
        return process.ct_pid != 1 and process.unit in self._own_units and not monitors_container(self._tree, process)
