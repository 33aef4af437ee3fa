"""Reads a host's gpu_* variables."""

from __future__ import annotations

import difflib
import getpass
import os
import re
import socket
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any, TypedDict

from ansible.errors import AnsibleError

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.mask import remember_environment
from ...module_utils._core.settings import Settings, Target
from .command_line import typed_names
from .jobs import ContainerJobs, Evaluate, Jobs, unchanged
from .options import Entry, container_entry, container_items, parse_option, unknown_name
from .playbooks import STOPPING
from .variables import FIRST_RELEASE, JOB_OPTIONS, OPTION_OF_VARIABLE, VARIABLES

ENVIRONMENTS = {"env", "public_env"}
_ROLE_PREFIXES = ("gpu_reset_", "gpu_verify_", "gpu_deploy_", "gpu_job_", "gpu_fleet_", "gpu_rollback_")
_REMOVED = {"gpu_watch_jobs": "Choose the jobs with gpu_job_name."}


class Fleet(TypedDict):
    """The gpu_fleet_* variables."""

    mode: str
    batch: int | str
    max_failures: int


DEFAULT_FLEET = Fleet(mode="all", batch=1, max_failures=0)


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


def _typed_options(unless_typed: str) -> set[str]:
    """Lists the options that -e sets. They outrank those in gpu_jobs or gpu_containers, unless -e sets that too."""
    names = () if unless_typed in typed_names() else typed_names()
    return {OPTION_OF_VARIABLE[name] for name in names if name in OPTION_OF_VARIABLE} - {"protect"}  # which adds up


class Variables:
    """One host's variables. Each is evaluated only when it is asked for, since it may need the vault's password."""

    def __init__(self, raw: Mapping[str, Any], templar: Any = None) -> None:
        self.raw = raw
        self._templars: dict[str | None, Any] = {None: templar}

    @classmethod
    def of_host(cls, task_vars: Mapping[str, Any], name: str) -> Variables:
        """Any host's variables, without those of the play. hostvars evaluates each value itself."""
        return cls(task_vars["hostvars"][name])

    def _unevaluated(self, name: str) -> Any:
        with _evaluating(name):
            return self.raw.get(name)

    def _evaluated(self, name: str, value: Any, job: str | None = None) -> Any:
        """Evaluates a value. With `job`, that is what {{ gpu_job_name }} stands for in it."""
        templar = self._templars[None]
        if not templar or value is None or isinstance(value, (int, float)):  # templating takes time
            with _evaluating(name):
                return plain(value)
        if job not in self._templars:
            variables = ChainMap({"gpu_job_name": job}, templar.available_variables)
            self._templars[job] = templar.copy_with_new_env(available_variables=variables)
        with _evaluating(name):
            return plain(self._templars[job].template(value))

    def get(self, name: str) -> Any:
        """A variable's value as it was given, or None."""
        return self._evaluated(name, self._unevaluated(name))

    def parsed(self, name: str) -> Any:
        """A declared variable's parsed value, or its default."""
        return parse_option(VARIABLES[name].option, self.get(name))

    def is_default(self, name: str) -> bool:
        """Whether a declared variable is known to have its default."""
        with suppress(GpuOpsError):
            return bool(self.parsed(name) == VARIABLES[name].default)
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

    def containers(self, unread: Collection[str]) -> list[ContainerJobs]:
        """All of gpu_containers with their gpu_jobs, and without these options, which are not evaluated."""
        listed = self._unevaluated("gpu_containers")
        evaluate: Evaluate = partial(self._evaluated, "gpu_containers")
        if not isinstance(listed, (list, tuple)) or not all(isinstance(item, (Mapping, int)) for item in listed):
            listed, evaluate = evaluate(_trimmed(listed, unread), None), unchanged
        given = {
            name: value
            for name, option in OPTION_OF_VARIABLE.items()
            if option not in unread
            if (value := self._unevaluated(name)) is not None
        }
        names = self.get("gpu_job_name")
        given.pop("gpu_job_name", None)

        @cache
        def common(job: str) -> Entry:
            return {OPTION_OF_VARIABLE[name]: self._evaluated(name, value, job) for name, value in given.items()}

        def entry_for(item: Any, job: str) -> Entry:
            left_out = {*unread, "gpu_jobs", *_typed_options("gpu_containers")}
            return container_entry(evaluate(_trimmed(item, left_out), job), {**common(job), "job_name": names})

        for_all, containers = Jobs(self._unevaluated("gpu_jobs"), partial(self._evaluated, "gpu_jobs")), []
        for item in container_items(listed):
            jobs = Jobs(item["gpu_jobs"], evaluate) if isinstance(item, Mapping) and "gpu_jobs" in item else for_all
            first = (*jobs.names, *(parse_option("job_name", names) or ()), Settings().job.name)[0]
            own = partial(entry_for, item)
            containers.append(ContainerJobs(own(first), jobs, unread, _typed_options("gpu_jobs"), own))
        return containers

    def with_environment(self, target: Target, is_needed: bool) -> Target:
        """Adds gpu_job_env and gpu_job_public_env to a target, and has their secrets masked in this process.

        They are read apart from the other settings, so that no registered result holds them.
        """
        settings = target.settings
        try:
            containers = self.containers(set(JOB_OPTIONS) - ENVIRONMENTS)
            container = next(each for each in containers if each.entry["vmid"] == target.container)
            entry = container.settings_of(settings.job.name) if settings.named else container.entry
            env, public = (parse_option(option, entry.get(option)) for option in ("env", "public_env"))
        except GpuOpsError:
            if is_needed:
                raise
            return target  # they would only have been masked, and may need the vault's password
        remember_environment(env or {}, public or {})
        return target._replace(settings=settings._replace(job=settings.job._replace(env=env, public_env=public)))

    def check_names(self, playbook: str) -> list[str]:
        """Refuses misspelt variables: Ansible ignores them, and an ignored gpu_reset_protect is a wrong kill.

        A name that only resembles one of ours may be the user's own. If the playbook stops nothing and is not about
        that variable, the name gets a note, which this returns.
        """
        unrelated, notes = self.parsed("gpu_unrelated_variables"), []
        for name in typed_names() if playbook in STOPPING else ():
            if name not in (*VARIABLES, *unrelated, *_REMOVED) and (
                name == "job" or f"gpu_{name}" in VARIABLES or name.startswith("gpu_")
            ):
                raise _unknown_variable(name)
        for name, value in self.raw.items():
            if not name.lower().startswith("gpu") or name in VARIABLES or name in (*unrelated, "gpu_result"):
                continue
            if isinstance(value, Mapping) and "changed" in value:  # registered
                continue
            if name in _REMOVED and playbook == "watch":
                raise GpuOpsError("bad_input", f"{name} no longer exists", _REMOVED[name])
            close = difflib.get_close_matches(name.lower(), VARIABLES, cutoff=0.86)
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


def _is_guarded(variable: str, playbook: str) -> bool:
    return playbook in STOPPING or VARIABLES[variable].added == FIRST_RELEASE or variable.startswith(f"gpu_{playbook}_")


def _unknown_variable(name: str) -> GpuOpsError:
    meant = "gpu_job_name" if name in ("job", "gpu_job") else name if name.startswith("gpu") else f"gpu_{name}"
    guesses = [f"Did you mean {close}? " for close in difflib.get_close_matches(meant, VARIABLES, n=1)]
    advice = f"{''.join(guesses)}If it is your own, list it in gpu_unrelated_variables."
    return GpuOpsError("bad_input", f"unknown variable {name}", advice)


def default_operator() -> str:
    """The user and host name of the controller."""
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a CI container's uid often has no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
