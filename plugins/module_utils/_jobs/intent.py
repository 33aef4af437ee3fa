"""What the record of a replacement says about its job. No I/O."""

from __future__ import annotations

from .._core.times import iso_time
from .deployment import Intent, WayBack
from .events import BY_HAND
from .history import History
from .runs import RunState

_IN_WORDS = {"undo": "an automatic rollback", "resume": "a resume"}


def _has_launched(intent: Intent, last: RunState | None) -> bool:
    """Whether the last run is the one that this replacement started. A run is recorded just before it starts."""
    return last is not None and last.id != intent.replaces and last.outcome != "unknown"


def leaves_job_down(intent: Intent, last: RunState | None) -> bool:
    """Whether the job was stopped for this replacement, and has not been started since."""
    if intent.purpose == "start" or intent.reached == "prove" or _has_launched(intent, last):
        return False
    if last is None or last.id != intent.replaces or (last.ended_at and last.ended_at <= intent.at):
        return True
    if last.outcome == "running":
        return False
    # A run that has outlived a stop which failed may end much later, and for a reason of its own.
    was_stopped = last.stop is not None and last.stop.by != BY_HAND
    return was_stopped or intent.reached is not None


def describe_intent(intent: Intent) -> str:
    """Names a replacement, as in "a redeploy by ann@laptop"."""
    return f"{_IN_WORDS.get(intent.purpose, f'a {intent.purpose}')} by {intent.by}"


def why_down(intent: Intent, last: RunState | None) -> str:
    """Says since when and why a job is down. It completes "The job ..."."""
    if intent.failure:
        how = f"failed as {intent.failure}"
    elif intent.reached:
        how = f"did not go on after its {intent.reached} phase, where it waits for other nodes"
    else:
        how = "was cut off"
    return f"is down since {iso_time((last and last.ended_at) or intent.at)}: {describe_intent(intent)} {how}"


def is_unfinished(intent: Intent, last: RunState | None) -> bool:
    """Whether the replacement has ended without a job that runs as it should."""
    run = last.run if last and _has_launched(intent, last) and last.outcome in ("running", "crashed") else None
    return leaves_job_down(intent, last) or bool(run and not run.verified and intent.reached != "prove")


def way_back(history: History, last: RunState | None, earlier: Intent | None) -> WayBack | None:
    """Chooses what to put back if the next start fails.

    That is what an unfinished replacement would have put back, or else what runs now. If the start of that run
    failed, it is the last good deployment.
    """
    if earlier and earlier.way_back and is_unfinished(earlier, last):
        return earlier.way_back
    running = history.numbered(history.last_started) if last and last.outcome == "running" else None
    good = history.last_good if running and running.proved is False else running
    return WayBack(good.number, last.id) if good and last else None
