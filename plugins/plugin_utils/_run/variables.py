"""A host's gpu_* variables, checked before any node is contacted."""

from __future__ import annotations

import difflib
import getpass
import os
import re
import socket
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ansible.errors import AnsibleError

from ...module_utils._core import values
from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import OPTION_OF_VARIABLE, container_entries, parse_only, parse_value, unknown_name

RUN_VARIABLES = (
    "gpu_containers",
    "gpu_only",
    "gpu_operator",
    "gpu_report_dir",
    "gpu_fleet_mode",
    "gpu_fleet_batch",
    "gpu_fleet_max_failures",
)
KNOWN = (*RUN_VARIABLES, *OPTION_OF_VARIABLE)
_OUR_PREFIXES = ("gpu_reset_", "gpu_verify_", "gpu_deploy_", "gpu_job_", "gpu_fleet_", "gpu_rollback_")


class Fleet(NamedTuple):
    mode: str = "all"
    batch: int | str = 1
    max_failures: int = 0


def plain(value: Any) -> Any:
    """Without Ansible's wrappers, vaulted text included."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if value is None or isinstance(value, bool):
        return value
    return int(value) if isinstance(value, int) else float(value) if isinstance(value, float) else f"{value}"


def read_variables(variables: Mapping[str, Any], templar: Any, names: Iterable[str] = KNOWN) -> dict[str, Any]:
    found = {}
    for name in names:
        if variables.get(name) is not None:
            try:
                found[name] = plain(templar.template(variables[name]))
            except AnsibleError as error:
                raise GpuOpsError("bad_input", f"{name} cannot be evaluated: {error.message}") from None
    return {name: value for name, value in found.items() if value is not None}


def refuse_misspellings(variables: Mapping[str, Any]) -> None:
    """Ansible ignores a variable that nobody reads, and an ignored gpu_reset_protect is a wrong kill."""
    for name in variables:
        if name in KNOWN or not name.lower().startswith("gpu"):
            continue
        registered = isinstance(variables[name], Mapping) and "changed" in variables[name]
        if not registered and (
            name.startswith(_OUR_PREFIXES) or difflib.get_close_matches(name.lower(), KNOWN, cutoff=0.86)
        ):
            raise unknown_name("variable", name, KNOWN)


def refuse_vague_limit(variables: Mapping[str, Any]) -> None:
    limit = variables.get("ansible_limit")
    if limit is None:
        return
    if not str(limit).strip(" ,:"):
        raise GpuOpsError("empty_limit", "-l is empty, which would mean every host")
    groups = variables["groups"]
    for part in re.split(r"\s*,\s*", str(limit).strip()):
        if re.fullmatch(r"[\w.-]+", part) and part not in groups and part not in groups["all"]:
            raise unknown_name("group or host after -l:", part, [*groups, *groups["all"]])


def _may_match(container: int | str, only: list[int | str]) -> bool:
    """Only the node can tell whether a name and a VMID mean the same container."""
    return not only or any(container == each or type(container) is not type(each) for each in only)


def chosen_entries(found: Mapping[str, Any]) -> list[dict[str, Any]]:
    """gpu_containers, narrowed by gpu_only, each with all of its settings."""
    common = {OPTION_OF_VARIABLE[name]: value for name, value in found.items() if name in OPTION_OF_VARIABLE}
    only = parse_only(found.get("gpu_only"))
    entries = container_entries(found.get("gpu_containers"), common)
    if not entries and not only:
        raise GpuOpsError("no_containers", "gpu_containers is not set, or empty, for this node")
    return [entry for entry in entries if _may_match(entry["vmid"], only)]


def _batch(value: object) -> int | str:
    return str(value).strip() if re.fullmatch(r"([1-9][0-9]?|100)%", str(value).strip()) else values.whole(1)(value)


def fleet_of(found: Mapping[str, Any]) -> Fleet:
    parsers = {"mode": values.choice("all", "rolling", "together"), "batch": _batch, "max_failures": values.whole(0)}
    given: dict[str, Any] = {
        key: parse_value(f"gpu_fleet_{key}", parse, found[f"gpu_fleet_{key}"])
        for key, parse in parsers.items()
        if f"gpu_fleet_{key}" in found
    }
    fleet = Fleet(**given)
    if fleet.mode == "all" and fleet != Fleet():
        seen = "gpu_fleet_batch or gpu_fleet_max_failures is set, but all nodes would be done at once"
        raise GpuOpsError("bad_input", seen, "Set gpu_fleet_mode=rolling.")
    return fleet


def report_folder(found: Mapping[str, Any]) -> str | None:
    if "gpu_report_dir" not in found:
        return None
    return os.path.abspath(os.path.expanduser(parse_value("gpu_report_dir", values.text, found["gpu_report_dir"])))


def default_operator() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a CI container's uid often has no name
        user = f"uid {os.getuid()}"
    return f"{user}@{socket.gethostname()}"
