"""What passes between an action plugin and its module."""

from __future__ import annotations

from typing import NamedTuple

from .results.common import FailureResult
from .results.node import ContainerResult, NodeResult

SPOOL_PREFIX = "/var/tmp/gpuops-upload"
FILES_BUNDLE = "files"
PACKED_AT = 946684800  # every archived file's time, so any later time means a write


class Upload(NamedTuple):
    """An archive that is ready to be sent, or has reached the node."""

    path: str
    sha256: str
    size: int


def failure_lines(found: FailureResult) -> tuple[str, str]:
    """Formats a failure as two lines: where and what it is, then the advice."""
    where = f"container {found['vmid']}: " if found.get("vmid") else ""
    return f"{where}{found['code']}: {found['seen']}", found["advice"]


def summarise(containers: list[ContainerResult], node_failures: list[FailureResult]) -> NodeResult:
    """Joins the containers' results and the node's own failures into a module's result."""
    failures = list(node_failures)
    for container in containers:
        for found in container["failures"]:
            failures.append({"vmid": container["vmid"], **found})
            if "job_name" in container:
                failures[-1].setdefault("job", container["job_name"])
    changed = any(container["changed"] for container in containers)
    result: NodeResult = {"changed": changed, "containers": containers, "failures": failures}
    if failures:
        result["failed"] = True
        result["msg"] = "\n".join(line for found in failures for line in failure_lines(found))
    return result
