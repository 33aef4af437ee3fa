"""Reads a host's gpu_* variables."""

from __future__ import annotations

import difflib
import getpass
import os
import re
import socket
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import remember_environment
from ...module_utils._core.settings import (
    GROUPS,
    OPTION_OF_VARIABLE,
    OPTIONS,
    container_entries,
    parse_only,
    parse_value,
    unknown_name,
)
from ...module_utils._core.variables.declaration import FIRST_RELEASE, declarations
from . import compat
from .jobs import ContainerJobs, JobChoice, Jobs, as_it_is
from .state import Fleet

DECLARED = {declared.variable: declared for declared in OPTIONS.values() if declared.variable}
DEFAULT_FLEET = Fleet(mode="all", batch=1, max_failures=0)
_ROLE_PREFIXES = ("gpu_reset_", "gpu_verify_", "gpu_deploy_", "gpu_job_", "gpu_fleet_", "gpu_rollback_")


def plain(value: Any) -> Any:
    """A value without Ansible's wrappers, vaulted text included."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if value is None or isinstance(value, bool):
        return value
    return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else f"{value}"


@contextmanager
def _evaluating(name: str) -> Iterator[None]:
    try:
        yield
    except AnsibleError as error:
        raise GpuOpsError("bad_input", f"{name} cannot be evaluated: {error.message}") from None


def _trimmed(value: Any, options: Collection[str]) -> Any:
    """A container's mapping, or a list of them, without these options."""
    if isinstance(value, (list, tuple)):
        return [_trimmed(item, options) for item in value]
    if not isinstance(value, Mapping):
        return value
    return {key: value[key] for key in value if OPTION_OF_VARIABLE.get(key, key) not in options}


def _typed_options(common: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the options that -e sets for this run. They outrank a job's own, unless -e declares the jobs too."""
    names = () if "gpu_jobs" in compat.typed_names() else compat.typed_names()
    typed = {OPTION_OF_VARIABLE.get(name) for name in names} - {"protect"}  # protection only adds up
    return {option: value for option, value in common.items() if option in typed}


class Variables:
    """One host's variables. Each is evaluated only when it is asked for, since it may need the vault's password."""

    def __init__(self, raw: Mapping[str, Any], template: Callable[[Any], Any]) -> None:
        self.raw = raw
        self._template = template

    @classmethod
    def of_host(cls, task_vars: Mapping[str, Any], name: str) -> Variables:
        """Any host's variables, without those of the play. hostvars evaluates each value itself."""
        return cls(task_vars["hostvars"][name], lambda value: value)

    def _unevaluated(self, name: str) -> Any:
        with _evaluating(name):
            return self.raw.get(name)

    def _evaluated(self, name: str, value: Any) -> Any:
        with _evaluating(name):
            return plain(self._template(value))

    def get(self, name: str) -> Any:
        """A variable's value as it was given, or None."""
        return self._evaluated(name, self._unevaluated(name))

    def parsed(self, name: str) -> Any:
        """A declared variable's parsed value, or its default."""
        value, declared = self.get(name), DECLARED[name]
        return declared.default if value is None else parse_value(name, declared.type.parse, value)

    def is_default(self, name: str) -> bool:
        """Whether a declared variable is known to have its default."""
        with suppress(GpuOpsError):
            return bool(self.parsed(name) == DECLARED[name].default)
        return False

    def webhook(self) -> str | None:
        """gpu_watch_notify, which no message may quote. A CI service gives a secret that is not set as empty text."""
        url = str(self.get("gpu_watch_notify") or "").strip()
        if url and not re.fullmatch(r"https?://\S+", url):
            raise GpuOpsError("bad_input", "gpu_watch_notify is not a URL that begins with https:// or http://")
        return url or None

    def fleet(self) -> Fleet:
        """The gpu_fleet_* variables."""
        fleet = Fleet(
            mode=self.parsed("gpu_fleet_mode"),
            batch=self.parsed("gpu_fleet_batch"),
            max_failures=self.parsed("gpu_fleet_max_failures"),
        )
        if fleet["mode"] == "all" and fleet != DEFAULT_FLEET:
            seen = "gpu_fleet_batch or gpu_fleet_max_failures is set, but all nodes would be done at once"
            raise GpuOpsError("bad_input", seen, "Set gpu_fleet_mode=rolling.")
        return fleet

    def entries(self, groups: Collection[str], choice: JobChoice | None = None) -> list[dict[str, Any]]:
        """gpu_containers, narrowed by gpu_only, each with its job's settings of those groups, or of those names."""
        unread = unread_options(groups)
        if "env" in unread:
            with suppress(GpuOpsError):  # it is not needed, but its values are to be masked if they can be had
                return self._entries_without(unread - {"env", "public_env"}, choice or JobChoice())
        return self._entries_without(unread, choice or JobChoice())

    def _entries_without(self, unread: Collection[str], choice: JobChoice) -> list[dict[str, Any]]:
        containers, only = self.containers(unread), parse_only(self.get("gpu_only"))
        if not containers and not only:
            raise GpuOpsError("no_containers", "gpu_containers is not set, or empty, for this node")
        on_node = sorted({name for container in containers for name in container.jobs.names})
        run_name, entries = self.get("gpu_job_name"), []
        # The run's own name is about gpu_jobs if this node has any. Typed, it is about them wherever they are declared.
        name_is_of_jobs = bool(on_node) or "gpu_job_name" in compat.typed_names()
        for container in (each for each in containers if _may_match(each.entry["vmid"], only)):
            entry, own = container.entry, container.jobs.names
            name = choice.by_container.get(entry["vmid"]) or entry.get("job_name")
            uses_jobs = bool(own) or (name_is_of_jobs and name is not None and name == run_name)
            name = None if name is None else parse_value("gpu_job_name", values.name, name)
            if uses_jobs and name in choice.declared_in_run and name not in own and not choice.by_container:
                continue
            if uses_jobs and on_node:
                entry = container.chosen(name, choice.unnamed, on_node)
            elif name:
                entry = {**entry, "job_name": name, "declared_jobs": {"name_is_given": True}}
            hide_secrets(entry)
            entries.append(entry)
        return entries

    def containers(self, unread: Collection[str]) -> list[ContainerJobs]:
        """All of gpu_containers with their gpu_jobs, and without these options, which are not evaluated."""
        listed = self._unevaluated("gpu_containers")
        evaluate: Callable[[Any], Any] = partial(self._evaluated, "gpu_containers")
        if not isinstance(listed, (list, tuple)) or not all(isinstance(item, (Mapping, int)) for item in listed):
            listed, evaluate = evaluate(_trimmed(listed, unread)), as_it_is
        common = {option: self.get(name) for name, option in OPTION_OF_VARIABLE.items() if option not in unread}
        if compat.is_role_default(self._unevaluated("gpu_job_name")):
            common["job_name"] = None
        for_all = Jobs(self._unevaluated("gpu_jobs"), partial(self._evaluated, "gpu_jobs"))
        typed, containers = _typed_options(common), []
        for item in [] if listed is None else parse_value("gpu_containers", values.items, listed):
            has_own = isinstance(item, Mapping) and "gpu_jobs" in item
            (entry,) = container_entries([evaluate(_trimmed(item, {*unread, "gpu_jobs"}))], common)
            jobs = Jobs(item["gpu_jobs"], evaluate) if has_own else for_all
            containers.append(ContainerJobs(entry, jobs, unread, typed))
        return containers

    def declared_jobs(self) -> set[str]:
        """The names in gpu_jobs, for the containers that gpu_only leaves."""
        only, containers = parse_only(self.get("gpu_only")), self.containers(unread_options(()))
        return {name for each in containers if _may_match(each.entry["vmid"], only) for name in each.jobs.names}

    def check_names(self, playbook: str) -> list[str]:
        """Refuses misspelt variables: Ansible ignores them, and an ignored gpu_reset_protect is a wrong kill.

        A name that only resembles a variable which came after the first release may well be the user's own, and older
        than ours. Unless the workflow is about that variable, it gets a note, which this returns.
        """
        unrelated, notes = self.parsed("gpu_unrelated_variables"), []
        for name, value in self.raw.items():
            if not name.lower().startswith("gpu") or name in DECLARED or name in (*unrelated, "gpu_result"):
                continue
            if isinstance(value, Mapping) and "changed" in value:  # registered
                continue
            close = difflib.get_close_matches(name.lower(), DECLARED, cutoff=0.86)
            if name.startswith(_ROLE_PREFIXES) or any(_is_guarded(each, playbook) for each in close):
                raise _unknown_variable(name)
            if close:
                notes.append(f"{name} is ignored. Did you mean {close[0]}?")
        return notes

    def check_limit(self) -> None:
        """Refuses a -l that is empty, or that names something unknown."""
        limit = self.raw.get("ansible_limit")
        if limit is None:
            return
        if not str(limit).strip(" ,:"):
            raise GpuOpsError("empty_limit", "-l is empty, which would mean every host")
        groups = self.raw["groups"]
        for part in re.split(r"\s*,\s*", str(limit).strip()):
            if re.fullmatch(r"[\w.-]+", part) and part not in groups and part not in groups["all"]:
                raise unknown_name("group or host after -l:", part, [*groups, *groups["all"]])


def unread_options(reads: Collection[str]) -> set[str]:
    """The options that a workflow does without, if it reads only these groups and options."""
    others = {each.option for name, group in GROUPS.items() if name not in reads for each in declarations(group)}
    return others - {"job_name", *reads}


def hide_secrets(entry: Mapping[str, Any]) -> None:
    """Has the values of a container's gpu_job_env masked in all that this process says from now on."""
    env, public = (
        parse_value(f"gpu_job_{name}", values.environment, entry.get(name, {})) for name in ("env", "public_env")
    )
    remember_environment(env, public)


def _is_guarded(variable: str, playbook: str) -> bool:
    return DECLARED[variable].added == FIRST_RELEASE or variable.startswith(f"gpu_{playbook}_")


def _unknown_variable(name: str) -> GpuOpsError:
    guesses = [f"Did you mean {close}? " for close in difflib.get_close_matches(name, DECLARED, n=1)]
    advice = f"{''.join(guesses)}If it is your own, list it in gpu_unrelated_variables."
    return GpuOpsError("bad_input", f"unknown variable {name}", advice)


def _may_match(container: int | str, only: list[int | str]) -> bool:
    """Whether gpu_only may mean this container. Only the node can tell whether a name and a VMID are the same."""
    return not only or any(container == each or type(container) is not type(each) for each in only)


def default_operator() -> str:
    """The user and host name of the controller."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a CI container's uid often has no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
