"""Chooses the job that a play is for, and lays that job's variables over its container's. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from itertools import chain
from typing import Any, NamedTuple, Optional

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import ResetSettings, Settings
from . import parsers
from .options import Entry, option_of, options_of, overlaid, parse_option, parse_settings, parse_value
from .playbooks import PLAYBOOKS

# A play for the whole container needs these of each job, to stop it, judge it and resume it.
_OF_EACH_JOB = (
    *options_of("common", "reset", "verify", "watch"),
    "start_timeout",
    "job_settle",
    "resume_args",
    "resume",
)

Evaluate = Callable[[Any, Optional[str]], Any]  # a value, and the job whose name {{ gpu_job_name }} stands for in it


def unchanged(value: Any, _job: str | None = None) -> Any:
    """Stands in for Ansible's templating where a value has been evaluated already."""
    return value


class Jobs:
    """A gpu_jobs mapping. A value is evaluated only when it is asked for, since it may need the vault's password."""

    def __init__(self, raw: object, evaluate: Evaluate) -> None:
        if not isinstance(raw, Mapping):  # a template, or the text of an INI variable
            raw, evaluate = evaluate(raw, None), unchanged
        listed = {} if raw is None else parse_value("gpu_jobs", parsers.mapping, raw)
        self._jobs = {parse_value("a name in gpu_jobs", values.name, name): listed[name] for name in listed}
        self._evaluate = evaluate
        self.names = list(self._jobs)

    def variables(self, name: str, is_wanted: Callable[[str], bool]) -> Entry:
        """Evaluates the wanted ones of a job's variables, and returns them by option name."""
        job, evaluate = self._jobs.get(name), self._evaluate
        if not isinstance(job, Mapping):
            job, evaluate = evaluate(job, name), unchanged
        given = {} if job is None else parse_value(f"gpu_jobs.{name}", parsers.mapping, job)
        keys = {option_of(key, f"gpu_jobs.{name}"): key for key in given}
        if "job_name" in keys:
            raise GpuOpsError(
                "bad_input", f"gpu_jobs.{name} sets gpu_job_name", "Remove it. The key is the job's name."
            )
        return {option: evaluate(given[key], name) for option, key in keys.items() if is_wanted(option)}


class ContainerJobs(NamedTuple):
    """A container's settings outside gpu_jobs, and the jobs that are declared for it."""

    entry: Entry
    jobs: Jobs
    unread: Collection[str] = ()  # options that the play does without
    typed: Collection[str] = ()  # options that -e sets for this play, which outranks a job's own value
    entry_for: Callable[[str], Entry] | None = None  # the entry with a job's name in its templates

    def settings_of(self, name: str, only: Collection[str] | None = None) -> Entry:
        """Lays a job's variables, or only some of them, over the container's."""
        own = self.jobs.variables(name, lambda option: option not in self.unread and (not only or option in only))
        entry = self.entry_for(name) if self.entry_for else self.entry
        return overlaid(
            entry, {**{option: own[option] for option in own if option not in self.typed}, "job_name": name}
        )

    def resolve(
        self, playbook: str, name: str | None, on_node: Collection[str] = (), chosen: Collection[str] = ()
    ) -> Settings:
        """Gives the settings of the job `name`, or else of what the playbook is for without a name.

        `on_node` are the declared jobs of all containers on the node, which a play for one job leaves alone.
        `chosen` are all the container's jobs that the play is for.
        """
        names, unnamed = self.jobs.names, PLAYBOOKS[playbook].unnamed
        if not name and playbook == "remove":
            advice = "Name the job with -e gpu_job_name=NAME. status.yml lists the jobs."
            raise GpuOpsError("bad_input", "gpu_job_name is not set, and no job is removed by default", advice)
        if not name and unnamed == "only_job" and names[1:]:
            seen = f"container {self.entry['vmid']} has several jobs: {', '.join(names)}"
            raise GpuOpsError("bad_input", seen, f"Name one, as in -e gpu_job_name={names[0]}.")
        if not name and unnamed != "container" and not names[1:]:
            name = names[0] if names else Settings().job.name
        if "dest" not in self.unread:
            self._refuse_one_destination([*chosen, name or ""])
        if not name:
            of_jobs = {each: self._named(each, on_node, _OF_EACH_JOB) for each in names}
            whole = parse_settings(self.entry)
            reset = _stopping_all(whole.reset, [own.reset for own in of_jobs.values()])
            return whole._replace(reset=reset, declared=tuple(names), of_jobs=of_jobs)
        # Flat variables declare one job. But a reset or a hold must not pass on a name that was mistyped.
        is_flat = not on_node and playbook not in ("reset", "hold")
        return self._named(name, sorted({*on_node, *(each for each in chosen if not parsers.is_glob(each))}))._replace(
            declared=(name,) if is_flat else tuple(names)
        )

    def _named(self, name: str, on_node: Collection[str], only: Collection[str] | None = None) -> Settings:
        spared = tuple(other for other in on_node if other != name)
        settings = parse_settings(self.settings_of(name, only))
        return settings._replace(named=True, declared=tuple(self.jobs.names), spared=spared)

    def _refuse_one_destination(self, chosen: Collection[str]) -> None:
        """Refuses two jobs in one folder, since they would share the link `current` and their checkpoints."""
        owners: dict[str, str] = {}
        for name in self.jobs.names:
            source = self if name in chosen else self._replace(typed=())  # -e is meant for the chosen jobs
            dest = parse_option("dest", source.settings_of(name, ("dest",)).get("dest"))
            if dest and owners.setdefault(dest, name) != name:
                seen = f"the jobs {owners[dest]} and {name} both have gpu_deploy_dest {dest}"
                raise GpuOpsError("bad_input", seen, "Give each job in gpu_jobs a folder of its own.")


def _stopping_all(common: ResetSettings, of_jobs: list[ResetSettings]) -> ResetSettings:
    """Makes the settings that stop all jobs at once: the longest waits, and every pattern that any of them has."""
    if not of_jobs:
        return common
    waits = {field: max(getattr(own, field) for own in of_jobs) for field in ("grace", "timeout")}
    patterns: dict[str, Any] = {
        field: tuple(dict.fromkeys(chain(*(getattr(own, field) for own in of_jobs))))
        for field in ("protect", "spare", "signal_to")
    }
    return common._replace(**waits, **patterns)
