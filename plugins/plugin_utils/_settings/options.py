"""Turns options, as variables or a module's task give them, into the settings that a module gets."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import AUTO, Settings
from . import parsers
from .variables import FIRST_RELEASE, GROUPS, JOB_OPTIONS, OPTION_OF_VARIABLE, OPTIONS

T = TypeVar("T")
Entry = dict[str, Any]  # a container's or a job's values by option name, not yet parsed


def options_of(*groups: str) -> tuple[str, ...]:
    """Lists the options of these groups of variables."""
    return tuple(variable.option for group in groups for variable in GROUPS[group])


# The options that a module takes together. Each set is also a documentation fragment of that name.
OPTION_SETS = {
    "targets": ("containers", "only", "devices", "probe_timeout", "operator"),
    "locking": ("lock_timeout",),
    "stacks": ("stacks",),
    "verdict": options_of("verify"),
    "victims": (*options_of("reset"), "hold_override"),
    "scope": ("scope",),
    "sources": options_of("deploy"),
    "job": (*options_of("job"), "deployment"),
    "job_name": ("job_name",),
    "remove": ("lock_timeout", "hold_override"),
    **{group: options_of(group) for group in ("watch", "hold", "attach", "logs", "exec", "wait", "fetch")},
}


def option_docs(option: str) -> dict[str, Any]:
    """Describes an option as Ansible's documentation does."""
    variable = OPTIONS[option]
    text = re.sub(r"`([^`]*)`", r"C(\1)", variable.text)
    if variable.type.is_duration:
        text += " In seconds, or as C(90s), C(15m), C(72h) or C(3d)."
    docs: dict[str, Any] = {"description": text, "type": variable.type.ansible_type}
    if variable.type.elements:
        docs["elements"] = variable.type.elements
    if variable.type.choices:
        docs["choices"] = list(variable.type.choices)
    if variable.default not in (None, ()):
        docs["default"] = str(variable.default) if docs["type"] == "str" else variable.default
    return docs if variable.added == FIRST_RELEASE else {**docs, "version_added": variable.added}


def unread_options(reads: Collection[str]) -> set[str]:
    """Lists the options that a playbook does without, if it reads only these groups and options."""
    unread = options_of(*(group for group in GROUPS if group not in ("play", "common", *reads)))
    return set(unread) - {"job_name", *reads}


def parse_value(label: str, parse: Callable[[object], T], value: object) -> T:
    """Parses a value, or fails as bad_input under that label."""
    try:
        return parse(value)
    except ValueError as error:
        shown = "" if label.startswith(("gpu_job_env", "gpu_jobs")) else f" is {str(value)[:80]!r}"
        raise GpuOpsError("bad_input", f"{label}{shown}: {error}", _how_to_correct(label)) from None


def _how_to_correct(label: str) -> str | None:
    if label not in OPTION_OF_VARIABLE:
        return None
    unset = f"To unset it, write null in YAML, or -e '{{{label}: null}}'"
    return f"Correct the value. {unset}. The collection's docs/variables.md describes it."


def parse_option(option: str, value: object) -> Any:
    """Parses the value of an option, or gives its default for None."""
    variable = OPTIONS[option]
    return variable.default if value is None else parse_value(variable.name, variable.type.parse, value)


def unknown_name(what: str, given: str, known: Iterable[str]) -> GpuOpsError:
    """Makes the error for a name that is not known, with the closest one that is."""
    close = difflib.get_close_matches(given, list(known), n=1)
    return GpuOpsError("bad_input", f"unknown {what} {given}", f"Did you mean {close[0]}?" if close else None)


def container_entry(item: object, common: Mapping[str, object]) -> Entry:
    """Makes the entry for an item of gpu_containers, in which its own options replace the common ones."""
    own = dict(item) if isinstance(item, Mapping) else {"vmid": item}
    if "vmid" not in own:
        raise GpuOpsError("bad_input", "a mapping in gpu_containers has no vmid", "Write it as {vmid: 200, ...}.")
    entry: Entry = {option: value for option, value in common.items() if option in JOB_OPTIONS and value is not None}
    entry["vmid"] = parse_value("gpu_containers", parsers.container, own.pop("vmid"))
    return overlaid(entry, {option_of(key, "gpu_containers"): value for key, value in own.items()})


def container_items(containers: object) -> list[Any]:
    """Lists the items of gpu_containers."""
    return [] if containers is None else parse_value("gpu_containers", values.items, containers)


def option_of(key: object, where: str) -> str:
    """Returns the option that a key of a container's or a job's mapping stands for."""
    option = OPTION_OF_VARIABLE.get(str(key), str(key))
    if option not in JOB_OPTIONS:
        raise unknown_name(f"key in {where}:", str(key), [*OPTION_OF_VARIABLE, *JOB_OPTIONS])
    return option


def overlaid(entry: Mapping[str, Any], overrides: Mapping[str, Any]) -> Entry:
    """Applies options to an entry. None unsets an option, but an override never removes a protected pattern."""
    merged = {**entry, **overrides}
    if "protect" in overrides:
        given = (entry.get("protect"), overrides["protect"] or None)
        merged["protect"] = list(dict.fromkeys(pattern for each in given for pattern in parse_option("protect", each)))
    return {option: value for option, value in merged.items() if value is not None}


def parse_settings(entry: Mapping[str, Any]) -> Settings:
    """Parses an entry."""

    def fields(group: str) -> dict[str, Any]:
        given = (variable for variable in GROUPS[group] if variable.option in entry)
        return {variable.field: parse_option(variable.option, entry[variable.option]) for variable in given}

    groups = (group for group in GROUPS if group not in ("play", "common"))
    given = {name: getattr(Settings(), name)._replace(**fields(name)) for name in groups}
    settings = Settings(**fields("common"), **given)
    name = parse_option("job_name", entry.get("job_name", settings.job.name))[0]
    dest = settings.deploy.dest or (f"/opt/gpuops/{name}" if settings.deploy.src else None)
    settings = settings._replace(job=settings.job._replace(name=name), deploy=settings.deploy._replace(dest=dest))
    return settings._replace(devices=(), auto_devices=True) if settings.devices == (AUTO,) else settings


def require_source(settings: Settings) -> None:
    """Fails unless the settings name something to deploy."""
    deploy = settings.deploy
    if not deploy.src and not deploy.files:
        advice = "Set gpu_deploy_src or gpu_deploy_files."
        raise GpuOpsError("bad_input", "there is nothing to deploy", advice)
    releases = (f"{deploy.dest}/current/", f"{deploy.dest}/releases/")
    if any(file.dest.startswith(releases) for file in deploy.files):
        advice = "Put that file in gpu_deploy_src."
        raise GpuOpsError("bad_input", "a dest in gpu_deploy_files lies inside a release", advice)
