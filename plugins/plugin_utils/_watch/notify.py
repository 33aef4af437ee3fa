"""Posts each change of a job's state to a webhook, once. docs/formats.md describes the message and the state file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypedDict
from urllib.error import HTTPError, URLError

from ansible.module_utils.urls import open_url

from ...module_utils._core.failure import Failure, GpuOpsError, failure
from ...module_utils._core.flock import file_lock
from ...module_utils._core.records import dump_record, load_record
from .._files import write_whole
from .changes import Known, StateChange, changes, message

_POST_SECONDS = 10
_LOCK_SECONDS = 60
_MOST_UNSENT = 200
_STATE_ADVICE = "Point gpu_watch_state_file at a file that this user can write, or move a damaged one aside."


class _Channel(TypedDict):
    """The states that one webhook knows, and the events that still have to be posted to it."""

    known: Known
    unsent: list[StateChange]


def notify(report: Mapping[str, Any], urls: Mapping[str, str], state_file: str) -> list[Failure]:
    """Posts the changes since the last pass to each node's webhook, and returns any failures."""
    failures = []
    for url in dict.fromkeys(urls.values()):
        nodes = [node for node in report["nodes"] if urls.get(node["name"]) == url]
        try:
            failures += _tell(url, {**report, "nodes": nodes}, Path(state_file).expanduser())
        except GpuOpsError as error:
            # Without the state file, each failure is posted at every pass. That is better than silence.
            failures += [error.failure, *_post(url, changes({**report, "nodes": nodes}, {})[0])]
    return list(dict.fromkeys(failures))


def _tell(url: str, report: Mapping[str, Any], path: Path) -> list[Failure]:
    key = hashlib.sha256(url.encode()).hexdigest()[:16]
    with _locked(path):
        channels = _load(path)
        channel = channels.get(key, {"known": {}, "unsent": []})
        events, known = changes(report, channel["known"])
        due = [*channel["unsent"], *events][-_MOST_UNSENT:]
        channels[key] = {"known": known, "unsent": due}
        _save(path, channels)  # first, so that a pass that is cut off loses no message
        failures = _post(url, due)
        if due and not failures:
            channels[key]["unsent"] = []
            _save(path, channels)
    return failures


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keeps two passes from posting the same change, and turns an error with the file into a failure."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with file_lock(f"{path}.lock", _LOCK_SECONDS) as locked:
            if not locked:
                raise GpuOpsError("notify_failed", f"another pass has held {path} for {_LOCK_SECONDS} s")
            yield
    except OSError as error:
        raise GpuOpsError("notify_failed", f"cannot use {path}: {error.strerror}", _STATE_ADVICE) from None


def _channels_of(stored: Mapping[str, Any]) -> dict[str, _Channel]:
    return {
        key: {"known": dict(channel["known"]), "unsent": list(channel["unsent"])}
        for key, channel in stored["channels"].items()
    }


def _load(path: Path) -> dict[str, _Channel]:
    if not path.exists():
        return {}
    text = path.read_text(encoding="utf-8", errors="replace")
    return load_record(str(path), text, _channels_of, "notify_failed", _STATE_ADVICE)


def _save(path: Path, channels: Mapping[str, _Channel]) -> None:
    write_whole(path, dump_record({"channels": channels}))


def _post(url: str, events: list[StateChange]) -> list[Failure]:
    """Sends one message for all events. No exception's own text is shown, since some of them quote the URL."""
    if not events:
        return []
    try:
        # A redirect would be followed by a GET, which drops the message and may well answer 200.
        open_url(
            url,
            data=json.dumps(message(events)),
            method="POST",
            headers={"Content-Type": "application/json"},
            timeout=_POST_SECONDS,
            follow_redirects="none",
            use_netrc=False,
        ).close()
    except HTTPError as error:
        why = f"it answered with HTTP {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = error.reason if isinstance(error, URLError) else error
        why = getattr(cause, "strerror", None) or type(cause).__name__
    else:
        return []
    return [failure("notify_failed", f"the post to gpu_watch_notify failed: {why}")]
