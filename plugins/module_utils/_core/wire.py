"""What passes between an action plugin and its module."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

SEALED_OPTIONS = ("containers", "env", "command", "extra_args", "check", "smoke")
SPOOL_PREFIX = "/var/tmp/gpuops-upload"
FILES_BUNDLE = "files"
PACKED_AT = 946684800  # every archived file's time, so any later time means a write


class Upload(NamedTuple):
    path: str
    sha256: str
    size: int


def seal(options: Mapping[str, Any]) -> str:
    """One opaque value for Ansible to hide. Marking env itself no_log would blank every "1" in the results."""
    return base64.b64encode(json.dumps(options).encode()).decode()


def unseal(params: Mapping[str, Any]) -> dict[str, Any]:
    return {**params, **(json.loads(base64.b64decode(params["sealed"])) if params.get("sealed") else {})}


def failure_lines(fault: Mapping[str, Any]) -> tuple[str, str]:
    where = f"container {fault['vmid']}: " if fault.get("vmid") else ""
    return f"{where}{fault['code']}: {fault['seen']}", fault["advice"]


def summarise(containers: list[dict[str, Any]], failures: list[dict[str, Any]]) -> dict[str, Any]:
    failures = failures + [{"vmid": each["vmid"], **fault} for each in containers for fault in each["failures"]]
    result = {"changed": any(each["changed"] for each in containers), "containers": containers, "failures": failures}
    if failures:
        result.update(failed=True, msg="\n".join(line for fault in failures for line in failure_lines(fault)))
    return result
