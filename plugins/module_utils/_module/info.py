"""pct_gpu_info: a fresh reading and its verdict. Changes nothing."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._gpu.verdict import judge
from .._jobs.status import record_jobs
from .._target.container import Container
from .._target.node import Node
from .._target.observe import as_return, record_reading, settle
from .._target.stacks import capture_stacks


def info(node: Node, reached: Sequence[Container]) -> None:
    for container in node.containers:
        container.outcome.facts.update({"clean": False, "gpus": [], "holders": [], "findings": [], "seconds": 0.0})
    if node.options.get("jobs"):
        node.each(record_jobs, reached)
    node.each(_read, reached)


def _read(container: Container) -> None:
    """A reading that cannot be trusted is a failure. A GPU in use is only a finding, for the caller to assert on."""
    began = time.monotonic()
    evidence = container.reader.gather(container.reader.read())
    verdict = judge(evidence)
    if not verdict:
        evidence = settle(container, evidence)
        verdict = as_return(judge(evidence))
    record_reading(container, evidence)
    container.outcome.failures += evidence.reading.faults
    stacks = capture_stacks(
        container, [each for each in evidence.processes if each.minors and each.vmid == container.vmid]
    )
    for holder in container.outcome.facts["holders"]:
        if holder["node_pid"] in stacks:
            holder["stack"] = stacks[holder["node_pid"]]
    findings = [each.as_result() for each in verdict if each not in evidence.reading.faults]
    container.outcome.facts.update(
        {"clean": not verdict, "findings": findings, "seconds": round(time.monotonic() - began, 3)}
    )
