"""The parts that the results of several modules share. docs/report.schema.json describes their keys."""

from __future__ import annotations

from typing import TypedDict

# A playbook that the operator is told to run, and its variables. The report makes the whole command from this.
NextStep = tuple[str, tuple[tuple[str, str], ...]]


class NoteSteps(TypedDict):
    """The playbooks that a note says to run."""

    text: str
    steps: list[NextStep]


class _FailureKeys(TypedDict):
    code: str
    seen: str
    advice: str


class FailureResult(_FailureKeys, total=False):
    """A failure. In a node's list it has the VMID of the container that it is about, if any."""

    vmid: int | None
    job: str  # the job that it is about, if that may be another than gpu_job_name
    steps: list[NextStep]
    commands: list[str]  # in a report, in place of the steps


class GpuResult(TypedDict):
    """One GPU's memory. None means unread, never zero."""

    index: int
    uuid: str
    before_mib: int | None
    used_mib: int | None
    holder_count: int


class _ProcessKeys(TypedDict):
    pid: int
    node_pid: int
    vmid: int | None
    user: str
    command: str
    age_seconds: int
    memory_mib: int | None
    gpus: list[int]
    state: str
    wait_channel: str


class ProcessResult(_ProcessKeys, total=False):
    """A process that holds a GPU. One that a reset stops also has a reason and a signal."""

    stack: str
    reason: str
    signal: str | None
    suspended: bool  # it was suspended so that it ran no further line, and then killed


class _DeploymentKeys(TypedDict):
    number: int | None
    previous: int | None
    release: str | None
    revision: str | None
    dirty: bool | None
    files: list[str]
    by: str | None
    at: str | None


class DeploymentResult(_DeploymentKeys, total=False):
    """A deployment, without its commands and environment."""

    proved: bool | None  # whether a start of it was proved; None if that was never tried or recorded


class _LogKeys(TypedDict):
    path: str
    traceback: list[str]
    tail: list[str]


class LogExcerpt(_LogKeys, total=False):
    """The lines of a log that are worth showing."""

    age_seconds: int | None


class SharedFacts(TypedDict, total=False):
    """What more than one module says about a container."""

    clean: bool
    note_steps: list[NoteSteps]
    gpus: list[GpuResult]
    holders: list[ProcessResult]
    seconds: float
    deployment: DeploymentResult
    log: LogExcerpt
