"""Finds the changes of state in a report, and writes the webhook's message about them. No I/O."""

from __future__ import annotations

import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict

from ...module_utils._core.mask import shorten
from ...module_utils._core.results.watch import CODE_OF_STATE

FORMAT = 1
_WELL = "ok"
_MOST_LINES = 20
# A change from one of these states to another is not posted.
_RUNNING = ("starting", "progressing", "serving")
_STARTED_AGAIN = ("resumed", "restarted")  # each is posted, and the job is well afterwards
# A first pass does not post these states. Otherwise a runner without a state file would post them at every pass.
_NO_TROUBLE = (_WELL, "finished", "stopped", "never started")
# These codes repeat a job's state, or only say that another playbook is working on the job.
_TOLD_OTHERWISE = (*CODE_OF_STATE.values(), "superseded", "busy")

Known = dict[str, str]  # the last state of each node, container and job, by "node/vmid/job"


class StateChange(TypedDict):
    """A node, a container or a job in a new state."""

    node: str
    vmid: int | None
    job: str | None
    state: str
    detail: str
    at: str


def _observed(report: Mapping[str, Any], node: Mapping[str, Any]) -> Iterator[tuple[StateChange, str]]:
    """Yields the node, each container and each job as an event, with the text to compare in the next pass."""

    def event(vmid: int | None, job: str | None, state: str, detail: str) -> StateChange:
        return {"node": node["name"], "vmid": vmid, "job": job, "state": state, "detail": detail, "at": report["began"]}

    containers = {container["vmid"]: container for container in node["containers"]}
    for vmid in (None, *containers):
        own = [found for found in (*node["failures"], *report["failures"]) if found["vmid"] == vmid]
        problems = [found for found in own if found["code"] not in _TOLD_OTHERWISE]
        if problems:
            yield event(vmid, None, problems[0]["code"], problems[0]["seen"]), problems[0]["code"]
        elif vmid is None or not any(job["state"] in CODE_OF_STATE for job in containers[vmid]["jobs"]):
            yield event(vmid, None, _WELL, ""), _WELL
    for vmid, container in containers.items():
        if any(found["vmid"] == vmid and found["code"] == "superseded" for found in node["failures"]):
            continue  # this pass's findings are out of date, and the pass that overtook it posts the change
        for job in container["jobs"]:
            if job["state"] in _STARTED_AGAIN:
                yield event(vmid, job["name"], job["state"], job["summary"]), _WELL
            elif job["state"] in _RUNNING:
                yield event(vmid, job["name"], _WELL, job["summary"]), _WELL
            elif job["state"] != "unknown":  # which the container's read_failed has reported
                obstacle = job["state"] in CODE_OF_STATE and job["restart"] and job["restart"]["obstacle"]
                detail = job["summary"] + (f". Not restarted: {obstacle}" if obstacle else "")
                # The run's id makes a second crash a change, even if no pass saw the job healthy in between.
                yield event(vmid, job["name"], job["state"], detail), f"{job['state']} {job['run']}"


def changes(report: Mapping[str, Any], known: Known) -> tuple[list[StateChange], Known]:
    """Returns the changes in a report, and the states to remember. What this pass did not see keeps its state."""
    events, now_known = [], dict(known)
    for node in report["nodes"]:
        for event, state in _observed(report, node):
            key = "/".join(str(part) for part in (event["node"], event["vmid"], event["job"]) if part)
            is_news = state != known[key] if key in known else event["state"] not in _NO_TROUBLE
            if is_news or event["state"] in _STARTED_AGAIN:
                events.append(event)
            now_known[key] = state
    return events, now_known


def _line(event: StateChange) -> str:
    where = event["node"]
    if event["vmid"]:
        where = f"container {event['vmid']} on {where}"
    if event["job"]:
        where = f"job {event['job']} in {where}"
    state = "ok again" if event["state"] == _WELL else event["state"]
    # A job's own words are set as code and escaped, so that they can neither ping a channel nor pose as a link.
    detail = html.escape(shorten(event["detail"], 800).replace("`", "'"), quote=False)
    parts = [] if detail.removeprefix("was ").startswith(state) else [state]  # a summary mostly begins with the state
    return ": ".join([f"{event['at']} {where}", *parts, *([f"`{detail}`"] if detail else [])])


def message(events: Sequence[StateChange]) -> dict[str, Any]:
    """Builds the JSON to post: `text` for Slack and Mattermost, and `events` for a program."""
    lines = [_line(event) for event in events[-_MOST_LINES:]]
    if len(events) > _MOST_LINES:
        lines.append(f"and {len(events) - _MOST_LINES} more")
    return {"format": FORMAT, "text": "\n".join(lines), "events": list(events)}
