"""A module's whole result, as it crosses from the node to the controller."""

# pylint takes all TypedDicts for one class.
# pylint: disable=duplicate-bases

from __future__ import annotations

from .common import FailureResult, SharedFacts
from .deploy import DeployFacts, DeployNodeFacts
from .doctor import DoctorFacts, DoctorNodeFacts
from .exec import ExecFacts
from .files import FileFacts
from .hold import HoldFacts
from .info import InfoFacts
from .job import JobFacts
from .logs import LogsFacts
from .reset import ResetFacts
from .room import RoomFacts
from .watch import WatchFacts


class Facts(
    FileFacts,
    SharedFacts,
    ResetFacts,
    InfoFacts,
    DeployFacts,
    JobFacts,
    DoctorFacts,
    WatchFacts,
    HoldFacts,
    LogsFacts,
    ExecFacts,
    RoomFacts,
):
    """All that a module may say about a container. One call may do the work of two, such as a switch and a start."""


class ContainerResult(Facts):
    """One container's result."""

    vmid: int
    name: str
    changed: bool
    notes: list[str]
    failures: list[FailureResult]


class NodeFacts(DeployNodeFacts, DoctorNodeFacts, total=False):
    """All that a module may say about the node."""

    seconds: float
    timings: dict[str, float]  # seconds, for each part of a replacement
    diff: list[dict[str, str]]  # for Ansible's --diff
    failed: bool
    msg: str


class NodeResult(NodeFacts):
    """A module's result. Its failures include those of its containers."""

    changed: bool
    containers: list[ContainerResult]
    failures: list[FailureResult]
