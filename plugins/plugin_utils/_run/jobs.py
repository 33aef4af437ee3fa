"""Chooses the job of gpu_jobs that a run is for, and lays that job's variables over its container's. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import OPTION_SETS, option_of, overlaid, parse_target, parse_value
from ...module_utils._core.variables.common import DeclaredJobs

Entry = dict[str, Any]
# What a run without a job's name is for: the container's only job, the whole container, or whichever of them fits.
Unnamed = Literal["only_job", "container", "either"]

_SAVING = tuple(option for option in OPTION_SETS["victims"] if option not in ("scope", "match", "hold_override"))
_READ_OF_EVERY_JOB = ("dest", *OPTION_SETS["watch"])


class JobChoice(NamedTuple):
    """What decides the job of a container, apart from gpu_job_name."""

    unnamed: Unnamed = "container"
    declared_in_run: Collection[str] = ()  # a container that does not declare one of these is not meant by its name
    by_container: Mapping[int | str, str] = {}  # in place of gpu_job_name


class Jobs:
    """A gpu_jobs mapping. A value is evaluated only when it is asked for, since it may need the vault's password."""

    def __init__(self, raw: object, evaluate: Callable[[Any], Any]) -> None:
        if not isinstance(raw, Mapping):  # a template, or the text of an INI variable
            raw, evaluate = evaluate(raw), lambda value: value
        listed = {} if raw is None else parse_value("gpu_jobs", values.mapping, raw)
        self._jobs = {parse_value("a name in gpu_jobs", values.name, name): listed[name] for name in listed}
        self._evaluate = evaluate
        self.names = list(self._jobs)

    def variables(self, name: str, is_wanted: Callable[[str], bool]) -> Entry:
        """Evaluates the wanted ones of a job's variables, and returns them by option name."""
        job, evaluate = self._jobs[name], self._evaluate
        if not isinstance(job, Mapping):
            job, evaluate = evaluate(job), lambda value: value
        given = {} if job is None else parse_value(f"gpu_jobs.{name}", values.mapping, job)
        keys = {option_of(key, f"gpu_jobs.{name}"): key for key in given}
        if "job_name" in keys:
            raise GpuOpsError(
                "bad_input", f"gpu_jobs.{name} sets gpu_job_name", "Remove it. The key is the job's name."
            )
        return {option: evaluate(given[key]) for option, key in keys.items() if is_wanted(option)}


class ContainerJobs(NamedTuple):
    """A container's settings outside gpu_jobs, and the jobs that are declared for it."""

    entry: Entry
    jobs: Jobs
    ignored: Collection[str]  # options that the run does not read, or that the command line has set for this run

    def settings_of(self, name: str, only: Collection[str] | None = None) -> Entry:
        """Lays a job's variables, or only some of them, over the container's."""
        own = self.jobs.variables(name, lambda option: option not in self.ignored and (not only or option in only))
        return overlaid(self.entry, {**own, "job_name": name})

    def chosen(self, name: str | None, unnamed: Unnamed, on_node: Collection[str]) -> Entry:
        """Makes the container's entry for a run that has this gpu_job_name. `on_node` are all names on its node."""
        names = self.jobs.names
        if not name and names and unnamed != "container":
            if unnamed == "only_job" and names[1:]:
                seen = f"container {self.entry['vmid']} has several jobs: {', '.join(names)}"
                raise GpuOpsError("bad_input", seen, f"Name one, as in -e gpu_job_name={names[0]}.")
            name = None if names[1:] else names[0]
        every = {each: self.settings_of(each, _READ_OF_EVERY_JOB) for each in names}
        _refuse_one_destination(every)
        declared = DeclaredJobs(
            named=bool(name),
            spared=tuple(other for other in on_node if name and other != name),
            watch={each: _only(every[each], OPTION_SETS["watch"]) for each in names},
        )
        if not name:
            entry = self._for_all()
        else:
            entry = self.settings_of(name) if name in names else {**self.entry, "job_name": name}
        return {**entry, "declared_jobs": declared._asdict()}

    def _for_all(self) -> Entry:
        """Makes the settings that stop all jobs at once: the longest waits, and all that any of them protects."""
        every = [self.settings_of(name, _SAVING) for name in self.jobs.names]
        agreed = {
            option: every[0].get(option)
            for option in _SAVING
            if every and all(each.get(option) == every[0].get(option) for each in every)
        }
        resets = [parse_target(each).settings.reset for each in every]
        if resets:
            agreed["grace"] = max(each.grace for each in resets)
            agreed["timeout"] = max(each.timeout for each in resets)
            agreed["protect"] = [pattern for each in resets for pattern in each.protect]
            agreed["spare"] = [pattern for each in resets for pattern in each.spare]
        return overlaid(self.entry, {option: agreed[option] for option in agreed if option not in self.ignored})

    def with_own_signal(self) -> Iterator[str]:
        """Lists the jobs that a reset of the whole container would not send the signal on which they save."""
        common = parse_target(self._for_all()).settings.reset.signal
        for name in self.jobs.names:
            if parse_target(self.settings_of(name, _SAVING)).settings.reset.signal != common:
                yield name


def _only(entry: Entry, options: Collection[str]) -> Entry:
    return {option: value for option, value in entry.items() if option in options}


def _refuse_one_destination(entries: Mapping[str, Entry]) -> None:
    """Two jobs in one folder would share the link `current` and their checkpoints."""
    owners: dict[str, str] = {}
    for name, entry in entries.items():
        dest = parse_target(entry).settings.deploy.dest
        if dest and owners.setdefault(dest, name) != name:
            seen = f"the jobs {owners[dest]} and {name} both have gpu_deploy_dest {dest}"
            raise GpuOpsError("bad_input", seen, "Give each job in gpu_jobs a folder of its own.")
