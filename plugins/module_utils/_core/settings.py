"""A container's settings, parsed from variables or module options. The folder variables/ declares each."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

from . import values
from .failure import Failure, GpuOpsError, failure
from .variables.attach import AttachSettings
from .variables.common import CommonSettings
from .variables.declaration import FIRST_RELEASE, Declaration, declarations
from .variables.deploy import DeploySettings
from .variables.exec import ExecSettings
from .variables.hold import HoldSettings
from .variables.job import JobSettings
from .variables.logs import LogsSettings
from .variables.reset import ResetSettings
from .variables.results import FetchSettings, WaitSettings
from .variables.run import RunSettings
from .variables.verify import VerifySettings
from .variables.watch import WatchSettings

T = TypeVar("T")

GROUPS: dict[str, type] = {
    "reset": ResetSettings,
    "verify": VerifySettings,
    "deploy": DeploySettings,
    "job": JobSettings,
    "watch": WatchSettings,
    "hold": HoldSettings,
    "attach": AttachSettings,
    "logs": LogsSettings,
    "exec": ExecSettings,
    "wait": WaitSettings,
    "fetch": FetchSettings,
}


@dataclass(frozen=True, repr=False, eq=False)
class Settings(CommonSettings):
    """Everything that is set for one container."""

    reset: ResetSettings = field(default_factory=ResetSettings)
    verify: VerifySettings = field(default_factory=VerifySettings)
    deploy: DeploySettings = field(default_factory=DeploySettings)
    job: JobSettings = field(default_factory=JobSettings)
    watch: WatchSettings = field(default_factory=WatchSettings)
    hold: HoldSettings = field(default_factory=HoldSettings)
    attach: AttachSettings = field(default_factory=AttachSettings)
    logs: LogsSettings = field(default_factory=LogsSettings)
    exec: ExecSettings = field(default_factory=ExecSettings)
    wait: WaitSettings = field(default_factory=WaitSettings)
    fetch: FetchSettings = field(default_factory=FetchSettings)

    @property
    def shares_gpus(self) -> bool:
        """Whether other jobs may keep running on this job's GPUs."""
        return self.reset.scope == "job" or bool(self.declared.spared)


def _by_option(*groups: type) -> dict[str, Declaration]:
    return {declared.option: declared for group in groups for declared in declarations(group)}


def _options_of(group: type) -> tuple[str, ...]:
    return tuple(declared.option for declared in declarations(group))


CONTAINER_OPTIONS = _by_option(CommonSettings, *GROUPS.values())
OPTIONS = {**_by_option(RunSettings), **CONTAINER_OPTIONS}
OPTION_OF_VARIABLE = {declared.variable: option for option, declared in CONTAINER_OPTIONS.items() if declared.variable}
# The options that a module takes together. Each set is also a documentation fragment of that name.
OPTION_SETS = {
    "targets": ("containers", "only", "devices", "probe_timeout", "operator"),
    "locking": ("lock_timeout", "token"),
    "stacks": ("stacks",),
    "verdict": _options_of(VerifySettings),
    "victims": (*_options_of(ResetSettings), "hold_override"),
    "sources": _options_of(DeploySettings),
    "job": (*_options_of(JobSettings), "deployment"),
    "job_name": ("job_name",),
    "watch": _options_of(WatchSettings),
    "hold": _options_of(HoldSettings),
    "attach": _options_of(AttachSettings),
    "logs": _options_of(LogsSettings),
    "exec": _options_of(ExecSettings),
    "wait": _options_of(WaitSettings),
    "fetch": _options_of(FetchSettings),
    "remove": ("lock_timeout", "hold_override"),
}


def option_spec(option: str) -> dict[str, Any]:
    """Describes an option as an argument spec and a module's documentation do."""
    declared = OPTIONS[option]
    spec: dict[str, Any] = {"type": declared.type.ansible_type}
    if declared.type.elements:
        spec["elements"] = declared.type.elements
    if declared.type.choices:
        spec["choices"] = list(declared.type.choices)
    if declared.default not in (None, ()):
        spec["default"] = str(declared.default) if spec["type"] == "str" else declared.default
    return spec


def option_docs(option: str) -> dict[str, Any]:
    """Describes an option as Ansible's documentation does."""
    declared = OPTIONS[option]
    text = re.sub(r"`([^`]*)`", r"C(\1)", declared.text)
    if declared.type.is_duration:
        text += " In seconds, or as C(90s), C(15m), C(72h) or C(3d)."
    added = {} if declared.added == FIRST_RELEASE else {"version_added": declared.added}
    return {"description": text, **option_spec(option), **added}


class Target(NamedTuple):
    """A container as the user named it, by VMID or name, with its settings."""

    container: int | str
    settings: Settings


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


def unknown_name(what: str, given: str, known: Iterable[str]) -> GpuOpsError:
    """Makes the error for a name that is not known, with the closest one that is."""
    close = difflib.get_close_matches(given, list(known), n=1)
    return GpuOpsError("bad_input", f"unknown {what} {given}", f"Did you mean {close[0]}?" if close else None)


def unknown_job(name: str, known: Iterable[str]) -> Failure:
    """Makes the failure for a gpu_job_name that means no job."""
    seen = f"job {name} is neither declared nor recorded (jobs: {', '.join(known) or 'none'})"
    return failure(
        "no_job", seen, "Correct gpu_job_name, or declare the job in gpu_jobs. List the jobs with status.yml."
    )


def container_id(value: object) -> int | str:
    """Parses a VMID or a container's name."""
    given = values.text(value)
    if re.fullmatch(r"[1-9][0-9]{2,8}", given):
        return int(given)
    if re.fullmatch(r"[0-9.-]+", given) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", given):
        raise ValueError("expected a VMID (100 or more) or a container's name")
    return given


def parse_only(only: object) -> list[int | str]:
    """Parses gpu_only. The list is empty if it is not set."""

    def parse(value: object) -> list[int | str]:
        if not values.items(value):
            raise ValueError("expected at least one container; leave it unset to work on all")
        return [container_id(item) for item in values.items(value)]

    return [] if only is None else parse_value("gpu_only", parse, only)


def _parse_option(option: str, value: object) -> Any:
    declared = CONTAINER_OPTIONS[option]
    return parse_value(declared.variable or option, declared.type.parse, value)


def container_entries(containers: object, common: Mapping[str, object]) -> list[dict[str, Any]]:
    """Makes one mapping per container, keyed by option name, in which its own options replace the common ones."""
    entries = []
    for item in [] if containers is None else parse_value("gpu_containers", values.items, containers):
        own = dict(item) if isinstance(item, Mapping) else {"vmid": item}
        if "vmid" not in own:
            raise GpuOpsError("bad_input", "a mapping in gpu_containers has no vmid", "Write it as {vmid: 200, ...}.")
        entry: dict[str, Any] = {
            key: value for key, value in common.items() if key in CONTAINER_OPTIONS and value is not None
        }
        entry["vmid"] = parse_value("gpu_containers", container_id, own.pop("vmid"))
        entries.append(overlaid(entry, {option_of(key, "gpu_containers"): value for key, value in own.items()}))
    return entries


def option_of(key: object, where: str) -> str:
    """Returns the option that a key of a container's or a job's mapping stands for."""
    option = OPTION_OF_VARIABLE.get(str(key), str(key))
    if option not in CONTAINER_OPTIONS:
        raise unknown_name(f"key in {where}:", str(key), [*OPTION_OF_VARIABLE, *CONTAINER_OPTIONS])
    return option


def overlaid(entry: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Applies options to an entry. None unsets an option, but an override never removes a protected pattern."""
    merged = {**entry, **overrides}
    if "protect" in overrides:
        given = (entry.get("protect", []), overrides["protect"] or [])
        merged["protect"] = [pattern for each in given for pattern in _parse_option("protect", each)]
    return {option: value for option, value in merged.items() if value is not None}


def _parse_group(group: type, entry: Mapping[str, Any]) -> dict[str, Any]:
    given = (declared for declared in declarations(group) if declared.option in entry)
    return {declared.attribute: _parse_option(declared.option, entry[declared.option]) for declared in given}


def parse_target(entry: Mapping[str, Any]) -> Target:
    """Parses one of the mappings that `container_entries` makes."""
    groups = {name: group(**_parse_group(group, entry)) for name, group in GROUPS.items()}
    return Target(entry["vmid"], Settings(**_parse_group(CommonSettings, entry), **groups))


def watching_settings(settings: Settings, name: str) -> Settings:
    """Returns the settings by which the watch judges one job. A job in gpu_jobs has its own limits."""
    own = settings.declared.watch.get(name)
    watch = settings.watch if own is None else WatchSettings(**_parse_group(WatchSettings, own))
    return replace(settings, watch=watch, job=replace(settings.job, name=name))


def parse_targets(options: Mapping[str, object]) -> list[Target]:
    """Parses a module's options into its containers, each with all of its settings."""
    entries = container_entries(options.get("containers"), options)
    if not entries:
        raise GpuOpsError("no_containers", "no containers are listed for this node")
    return [parse_target(entry) for entry in entries]


def source_key(settings: Settings) -> str:
    """Identifies a source folder as it is shipped. Containers with the same key get the same archive."""
    return json.dumps([settings.deploy.src, settings.deploy.exclude, settings.deploy.shared, settings.deploy.max_mib])


def require_source(settings: Settings) -> None:
    """Fails unless the settings name something to deploy, and a place for it."""
    if not settings.deploy.src and not settings.deploy.files:
        raise GpuOpsError(
            "bad_input", "there is nothing to deploy", "Set gpu_deploy_src and gpu_deploy_dest, or gpu_deploy_files."
        )
    if settings.deploy.src and not settings.deploy.dest:
        raise GpuOpsError(
            "bad_input", "gpu_deploy_src is set, but gpu_deploy_dest is not", "Set it to a folder such as /opt/train."
        )
    if settings.deploy.dest and any(
        each.dest.startswith((f"{settings.deploy.dest}/current/", f"{settings.deploy.dest}/releases/"))
        for each in settings.deploy.files
    ):
        raise GpuOpsError(
            "bad_input", "a dest in gpu_deploy_files lies inside a release", "Put that file in gpu_deploy_src."
        )
