"""The controller's request to a node to replace a job. Nothing else passes from one step to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypedDict, get_args

Phase = Literal["stop", "verify", "switch", "smoke", "launch", "prove"]
PHASES: tuple[Phase, ...] = get_args(Phase)
# "resume" starts a failed run again for the watch, "undo" puts back what ran before a start that failed, and "start"
# stops nothing.
Purpose = Literal["redeploy", "restart", "rollback", "resume", "undo", "start"]


class Staged(TypedDict):
    """A deployment whose content is in the container and has passed its checks. It holds no secret."""

    number: int  # 0 for a new deployment, whose job the settings describe
    release: dict[str, Any] | None
    files: list[dict[str, str]]
    code: str  # a hash of the content of the release and the files
    lineups: list[str] | None  # as in Deployment
    keeps_edits_of: int | None  # files that were edited in the container stay, as long as this deployment is current


class Request(NamedTuple):
    """One call's part in the replacement of one job."""

    id: str  # the same in every call of one replacement
    purpose: Purpose
    phases: Sequence[Phase] = PHASES
    continues: bool = False  # an earlier call has done the phases before these
    group: str | None = None  # containers of one group are stopped only if all of them can be
    staged: Staged | None = None
    lineup: str | None = None  # for ranks that are deployed together: a hash of the code of them all
    rank_env: dict[str, str] | None = None
    resumes: str | None = None  # for "resume": the id of the run that has failed
    beside_others: bool = False  # for "resume": other holders of the job's GPUs are there on purpose
    goes_back: bool = False  # whether the node itself undoes a start that fails
