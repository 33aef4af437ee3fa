"""Chooses the job of gpu_jobs that a run is for, and lays that job's variables over its container's. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import OPTION_SETS, option_of, overlaid, parse_target, parse_value
from ...module_utils._core.variables.common import DeclaredJobs
from ...module_utils._core.variables.reset import ResetSettings

Entry = dict[str, Any]
# What a run without a job's name is for: the container's only job, the whole container, or whichever of them fits.
Unnamed = Literal["only_job", "container", "either"]

_WAITS = ("grace", "timeout")
_PATTERNS = ("protect", "spare", "signal_to")
_STOPPING = (*_WAITS, *_PATTERNS, "signal")
_WATCHING = OPTION_SETS["watch"]


class JobChoice(NamedTuple):
    """What decides the job of a container, apart from gpu_job_name."""

    unnamed: Unnamed = "container"
    declared_in_run: Collection[str] = ()  # a container that does not declare one of these is not meant by its name
    by_container: Mapping[int | str, str] = {}  # in place of gpu_job_name


def as_it_is(value: Any) -> Any:
    """Takes the place of the evaluation for a value that has been evaluated already."""
    return value


class Jobs:
    """A gpu_jobs mapping. A value is evaluated only when it is asked for, since it may need the vault's password."""

    def __init__(self, raw: object, evaluate: Callable[[Any], Any]) -> None:
        if not isinstance(raw, Mapping):  # a template, or the text of an INI variable
            raw, evaluate = evaluate(raw), as_it_is
        listed = {} if raw is None else parse_value("gpu_jobs", values.mapping, raw)
        self._jobs = {parse_value("a name in gpu_jobs", values.name, name): listed[name] for name in listed}
        self._evaluate = evaluate
        self.names = list(self._jobs)

    def variables(self, name: str, is_wanted: Callable[[str], bool]) -> Entry:
        """Evaluates the wanted ones of a job's variables, and returns them by option name."""
        job, evaluate = self._jobs[name], self._evaluate
        if not isinstance(job, Mapping):
            job, evaluate = evaluate(job), as_it_is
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
    unread: Collection[str]  # options that the run does without
    typed: Entry  # what -e sets for this run, which outranks a job's own value

    def settings_of(self, name: str, only: Collection[str] | None = None) -> Entry:
        """Lays a job's variables, or only some of them, over the container's."""
        own = self.jobs.variables(name, lambda option: option not in self.unread and (not only or option in only))
        return overlaid(
            self.entry, {**{option: self.typed.get(option, own[option]) for option in own}, "job_name": name}
        )

    def chosen(self, name: str | None, unnamed: Unnamed, on_node: Collection[str]) -> Entry:
        """Makes the container's entry for a run that has this gpu_job_name. `on_node` are all names on its node."""
        names = self.jobs.names
        if not name and names and unnamed != "container":
            if unnamed == "only_job" and names[1:]:
                seen = f"container {self.entry['vmid']} has several jobs: {', '.join(names)}"
                raise GpuOpsError("bad_input", seen, f"Name one, as in -e gpu_job_name={names[0]}.")
            name = None if names[1:] else names[0]
        self._refuse_one_destination(name)
        declared = DeclaredJobs(
            named=bool(name),
            spared=tuple(other for other in on_node if name and other != name),
            watch={each: _only(self.settings_of(each, _WATCHING), _WATCHING) for each in names},
        )
        if name:
            entry = self.settings_of(name) if name in names else {**self.entry, "job_name": name}
        else:
            resets = {each: parse_target(self.settings_of(each, _STOPPING)).settings.reset for each in names}
            entry = overlaid(self.entry, _for_all(list(resets.values())) if "grace" not in self.unread else {})
            declared = declared._replace(signals={each: resets[each].signal for each in names})
        return {**entry, "declared_jobs": declared._asdict()}

    def _refuse_one_destination(self, chosen: str | None) -> None:
        """Refuses two jobs in one folder, since they would share the link `current` and their checkpoints."""
        owners: dict[str, str] = {}
        for name in self.jobs.names:
            source = self if name == chosen else self._replace(typed={})  # -e is meant for the chosen job
            dest = parse_target(_only(source.settings_of(name, ("dest",)), ("vmid", "dest"))).settings.deploy.dest
            if dest and owners.setdefault(dest, name) != name:
                seen = f"the jobs {owners[dest]} and {name} both have gpu_deploy_dest {dest}"
                raise GpuOpsError("bad_input", seen, "Give each job in gpu_jobs a folder of its own.")


def _for_all(resets: Sequence[ResetSettings]) -> Entry:
    """Makes the options that stop all jobs at once: the longest waits, and every pattern that any of them has."""
    waits = {option: max(getattr(each, option) for each in resets) for option in _WAITS}
    patterns = {option: list(dict.fromkeys(chain(*(getattr(each, option) for each in resets)))) for option in _PATTERNS}
    return {**waits, **patterns}


def _only(entry: Entry, options: Collection[str]) -> Entry:
    return {option: value for option, value in entry.items() if option in options}
