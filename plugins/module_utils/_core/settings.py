"""Every per-container setting: its module option, its role variable, its parser and its default."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from . import values
from .failure import GpuOpsError

T = TypeVar("T")


def _setting(variable: str | None, parse: Callable[[object], object], default: Any = None) -> Any:
    return field(default=default, metadata={"variable": variable, "parse": parse})  # pylint: disable=E3701


@dataclass(frozen=True, repr=False, eq=False)
class Settings:
    devices: tuple[str, ...] = _setting("gpu_devices", values.devices, ())
    probe_timeout: float = _setting("gpu_probe_timeout", values.time_limit, 30)
    lock_timeout: float = _setting("gpu_lock_timeout", values.seconds, 180)
    stacks: bool = _setting("gpu_stacks", values.flag, False)

    scope: str = _setting("gpu_reset_scope", values.choice("gpu", "python"), "gpu")
    match: tuple[str, ...] = _setting("gpu_reset_match", values.patterns, ())
    protect: tuple[str, ...] = _setting("gpu_reset_protect", values.patterns, ())
    grace: float = _setting("gpu_reset_grace", values.seconds, 30)
    timeout: float = _setting("gpu_reset_timeout", values.time_limit, 120)
    force: bool = _setting("gpu_reset_force", values.flag, False)

    max_used_mib: int = _setting("gpu_verify_max_used_mib", values.whole(0), 0)
    count: int | None = _setting("gpu_verify_count", values.whole(1))
    settle: float = _setting("gpu_verify_settle", values.seconds, 0)
    holders_only: bool = _setting("gpu_verify_holders_only", values.flag, False)

    src: str | None = _setting("gpu_deploy_src", values.text)
    dest: str | None = _setting("gpu_deploy_dest", values.deploy_folder)
    files: tuple[values.FileSpec, ...] = _setting("gpu_deploy_files", values.files, ())
    shared: tuple[str, ...] = _setting("gpu_deploy_shared", values.shared_paths, ())
    exclude: tuple[str, ...] = _setting("gpu_deploy_exclude", values.texts, ())
    max_mib: int = _setting("gpu_deploy_max_mib", values.whole(1), 200)
    check: values.Command | None = _setting("gpu_deploy_check", values.command)
    check_timeout: float = _setting("gpu_deploy_check_timeout", values.time_limit, 120)
    transfer_timeout: float = _setting("gpu_deploy_timeout", values.time_limit, 600)
    keep: int = _setting("gpu_deploy_keep", values.whole(1), 5)
    deployment: str | None = _setting("gpu_rollback_to", values.name)

    job_name: str = _setting("gpu_job_name", values.name, "train")
    command: values.Command | None = _setting("gpu_job_command", values.command)
    extra_args: values.Command | None = _setting("gpu_job_extra_args", values.command)
    venv: str | None = _setting("gpu_job_venv", values.path)
    chdir: str | None = _setting("gpu_job_chdir", values.path)
    env: dict[str, str] | None = _setting("gpu_job_env", values.environment)
    user: str = _setting("gpu_job_user", values.user, "root")
    smoke: values.Command | None = _setting("gpu_job_smoke", values.command)
    smoke_timeout: float = _setting("gpu_job_smoke_timeout", values.time_limit, 120)
    wait: bool = _setting("gpu_job_wait", values.flag, True)
    start_timeout: float = _setting("gpu_job_start_timeout", values.time_limit, 300)
    gpus: int = _setting("gpu_job_gpus", values.whole(1), 1)
    ready: str | None = _setting("gpu_job_ready", values.pattern)
    job_settle: float = _setting("gpu_job_settle", values.seconds, 10)
    address: str | None = _setting("gpu_job_address", values.text)

    # Handed from one step of a run to the next.
    token: str | None = _setting(None, values.name)
    rank_env: dict[str, str] | None = _setting(None, values.environment)


_FIELDS = {each.name: each for each in fields(Settings)}
OPTION_OF_VARIABLE = {each.metadata["variable"]: name for name, each in _FIELDS.items() if each.metadata["variable"]}


class Target(NamedTuple):
    container: int | str
    settings: Settings


def parse_value(label: str, parse: Callable[[object], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        shown = "" if label == "gpu_job_env" else f" is {str(value)[:80]!r}"
        raise GpuOpsError("bad_input", f"{label}{shown}: {error}") from None


def unknown_name(what: str, given: str, known: Iterable[str]) -> GpuOpsError:
    close = difflib.get_close_matches(given, list(known), n=1)
    return GpuOpsError("bad_input", f"unknown {what} {given}", f"Did you mean {close[0]}?" if close else None)


def container_id(value: object) -> int | str:
    given = values.text(value)
    if re.fullmatch(r"[1-9][0-9]{2,8}", given):
        return int(given)
    if re.fullmatch(r"[0-9.-]+", given) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9.-]*", given):
        raise ValueError("expected a VMID (100 or more) or a container's name")
    return given


def parse_only(only: object) -> list[int | str]:
    def parse(value: object) -> list[int | str]:
        if not values.items(value):
            raise ValueError("expected at least one container; leave it unset to work on all")
        return [container_id(item) for item in values.items(value)]

    return [] if only is None else parse_value("gpu_only", parse, only)


def _parse_option(option: str, value: object) -> Any:
    metadata = _FIELDS[option].metadata
    return parse_value(metadata["variable"] or option, metadata["parse"], value)


def container_entries(containers: object, common: Mapping[str, object]) -> list[dict[str, Any]]:
    """One mapping per container, keyed by option name, with its overrides laid over the common options."""
    entries = []
    for item in [] if containers is None else parse_value("gpu_containers", values.items, containers):
        own = dict(item) if isinstance(item, Mapping) else {"vmid": item}
        if "vmid" not in own:
            raise GpuOpsError("bad_input", "a mapping in gpu_containers has no vmid", "Write it as {vmid: 200, ...}.")
        entry: dict[str, Any] = {key: value for key, value in common.items() if key in _FIELDS and value is not None}
        entry["vmid"] = parse_value("gpu_containers", container_id, own.pop("vmid"))
        for key, value in own.items():
            option = OPTION_OF_VARIABLE.get(key, key)
            if option not in _FIELDS:
                raise unknown_name("key in gpu_containers:", str(key), [*OPTION_OF_VARIABLE, *_FIELDS])
            if option == "protect":  # an override must never take protection away
                value = [*_parse_option(option, entry.get(option, [])), *_parse_option(option, value or [])]
            entry[option] = value
        entries.append({key: value for key, value in entry.items() if value is not None})
    return entries


def parse_target(entry: Mapping[str, Any]) -> Target:
    parsed = {option: _parse_option(option, value) for option, value in entry.items() if option != "vmid"}
    return Target(entry["vmid"], Settings(**parsed))


def parse_targets(options: Mapping[str, object]) -> list[Target]:
    entries = container_entries(options.get("containers"), options)
    if not entries:
        raise GpuOpsError("no_containers", "no containers are listed for this node")
    return [parse_target(entry) for entry in entries]


def longest_step(settings: Settings) -> float:
    """Seconds that no single module call outlasts unless the node itself hangs."""
    stopping = settings.grace + settings.timeout + settings.settle
    staging = 4 * settings.transfer_timeout + settings.check_timeout
    starting = settings.smoke_timeout + settings.start_timeout + settings.job_settle
    return (
        settings.lock_timeout
        + 8 * settings.probe_timeout
        + stopping
        + starting
        + staging * bool(settings.src or settings.files or settings.check)
    )


def source_key(settings: Settings) -> str:
    """Containers with the same key get the same archive."""
    return json.dumps([settings.src, settings.exclude, settings.shared, settings.max_mib])


def require_source(settings: Settings) -> None:
    if not settings.src and not settings.files:
        raise GpuOpsError(
            "bad_input", "there is nothing to deploy", "Set gpu_deploy_src and gpu_deploy_dest, or gpu_deploy_files."
        )
    if settings.src and not settings.dest:
        raise GpuOpsError(
            "bad_input", "gpu_deploy_src is set, but gpu_deploy_dest is not", "Set it to a folder such as /opt/train."
        )
    if settings.dest and any(
        each.dest.startswith((f"{settings.dest}/current/", f"{settings.dest}/releases/")) for each in settings.files
    ):
        raise GpuOpsError(
            "bad_input", "a dest in gpu_deploy_files lies inside a release", "Put that file in gpu_deploy_src."
        )
