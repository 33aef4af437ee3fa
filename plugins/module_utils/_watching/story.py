"""Describes a job's runs: when each began and ended, why, and who started the next."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.mask import mask_command, shorten
from .._core.results.logs import RunResult
from .._core.times import iso_time
from .._core.tracebacks import error_of
from .._jobs.outputs import Outputs
from .._jobs.runs import RunState
from .._target.container import Container

_RECENT_RUNS = 10  # only their logs are searched for errors


def _cause(container: Container, state: RunState, is_recent: bool) -> str | None:
    """What a pass has recorded of a failed run, or else the error in its log."""
    if state.outcome in ("running", "finished"):
        return None
    if state.finding:
        return shorten(state.finding, 800)
    if state.outcome != "crashed" or not is_recent:
        return None
    return shorten(error_of(Outputs(container, state.log, state.ended_at).with_traceback()[1]), 300) or None


def _describe_run(number: int, state: RunState, cause: str | None, before: RunState | None) -> RunResult:
    run, detail = state.run, ""
    if state.outcome == "stopped" and state.stop:
        detail = "by watch.yml" if state.stop.by_watch else f"by {state.stop.by}"
    elif state.outcome != "running" and state.exit:
        detail = state.exit.text
        if state.exit.succeeded and state.programs.failure:
            detail += f", but {state.programs.failure}"
    if run and run.failure:
        detail = ", ".join(filter(None, [detail, f"its start failed as {run.failure}"]))
    arguments = run.arguments or [] if run else []
    return {
        "number": number,
        "log": state.log,
        "deployment": run.deployment if run else None,
        "arguments": arguments if isinstance(arguments, str) else mask_command(arguments),
        "by": run.by if run else None,
        "by_watch": bool(run and before and run.resumes == before.id and before.stop and before.stop.by_watch),
        "started_at": iso_time(state.started_at),
        "ended_at": iso_time(state.ended_at) if state.ended_at else None,
        "outcome": state.outcome,
        "detail": detail,
        "cause": cause,
        "restarts": state.restarts,
    }


def describe_runs(container: Container, states: Sequence[RunState], count: int) -> list[RunResult]:
    """Describes the newest runs, newest first, of a job that has had `count`."""
    return [
        _describe_run(count - age, state, _cause(container, state, age < _RECENT_RUNS), before)
        for age, (state, before) in enumerate(zip(states, [*states[1:], None]))
    ]
