"""What passes between an action plugin and its module."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from .results.common import FailureResult
from .results.node import ContainerResult, NodeResult
from .settings import OPTIONS

_ONLY_FROM_ROLES = ("requests", "lineup", "purpose")
# Sealed, a setting stays out of Ansible's logs and reaches our own parser in the form that the user gave it.
SEALED_OPTIONS = frozenset({*OPTIONS, *_ONLY_FROM_ROLES}) - {"operator"}
SPOOL_PREFIX = "/var/tmp/gpuops-upload"
FILES_BUNDLE = "files"
PACKED_AT = 946684800  # every archived file's time, so any later time means a write


class Upload(NamedTuple):
    """An archive that is ready to be sent, or has reached the node."""

    path: str
    sha256: str
    size: int


def seal(options: Mapping[str, Any]) -> str:
    """Packs options into one value for Ansible to hide. Marking env no_log would blank every "1" in the results."""
    return base64.b64encode(json.dumps(options).encode()).decode()


def unseal(params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a module's parameters, with the sealed ones unpacked among them."""
    return {**params, **(json.loads(base64.b64decode(params["sealed"])) if params.get("sealed") else {})}


def failure_lines(found: FailureResult) -> tuple[str, str]:
    """Formats a failure as two lines: where and what it is, then the advice."""
    where = f"container {found['vmid']}: " if found.get("vmid") else ""
    return f"{where}{found['code']}: {found['seen']}", found["advice"]


def summarise(containers: list[ContainerResult], node_failures: list[FailureResult]) -> NodeResult:
    """Joins the containers' results and the node's own failures into a module's result."""
    failures = list(node_failures)
    for container in containers:
        failures += [{"vmid": container["vmid"], **found} for found in container["failures"]]
    changed = any(container["changed"] for container in containers)
    result: NodeResult = {"changed": changed, "containers": containers, "failures": failures}
    if failures:
        result["failed"] = True
        result["msg"] = "\n".join(line for found in failures for line in failure_lines(found))
    return result
