"""pct_gpu_info: a fresh reading and its verdict. Changes nothing."""

from __future__ import annotations

import time

from .._gpu.verdict import holders_of, judge
from .._jobs.again import recording_starts
from .._jobs.recorded import narrow_to_own_cards
from .._linux.units import job_unit
from .._shipping.room import record_room
from .._target.container import Container
from .._target.holds import record_holds
from .._target.node import Node
from .._target.observe import as_return, record_reading, settle
from .._target.stacks import capture_stacks
from .._watching.examine import record_status


@recording_starts
def info(node: Node) -> None:
    """Reads and judges the GPUs of each container, and its jobs and holds if the option `jobs` is set."""
    reached = node.connect()
    node.each(narrow_to_own_cards, reached)
    for container in node.containers:
        container.outcome.facts.update({"clean": False, "gpus": [], "holders": [], "findings": [], "seconds": 0.0})
    if node.options.get("jobs"):
        node.each(_read_jobs, reached)
    node.each(_read, reached)


def _read_jobs(container: Container) -> None:
    record_status(container)
    record_holds(container)
    record_room(container, [job["name"] for job in container.outcome.facts.get("jobs", ())])


def _read(container: Container) -> None:
    """Takes the verdict. A bad reading is a failure. A GPU in use is only a finding, for the caller to assert on."""
    began = time.monotonic()
    evidence = container.reader.gather(container.reader.read())
    verdict = judge(evidence)
    if not verdict:
        evidence = settle(container, evidence)
        verdict = as_return(judge(evidence))
    record_reading(container, evidence)
    container.outcome.failures += evidence.reading.faults
    own_holders = [process for process in evidence.processes if process.minors and process.vmid == container.vmid]
    for job in container.outcome.facts.get("jobs", ()):
        of_job = [holder for holder in own_holders if holder.unit == job_unit(job["name"])]
        job["gpus"] = [gpu.index for gpu in evidence.reading.gpus if holders_of(gpu, of_job)]
    stacks = capture_stacks(container, own_holders)
    for holder in container.outcome.facts["holders"]:
        if holder["node_pid"] in stacks:
            holder["stack"] = stacks[holder["node_pid"]]
    findings = [found.as_result() for found in verdict if found not in evidence.reading.faults]
    container.outcome.facts.update(
        {"clean": not verdict, "findings": findings, "seconds": round(time.monotonic() - began, 3)}
    )
