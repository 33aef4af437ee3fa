"""Posts each change of a job's state to a webhook, once. docs/watching.md describes the message and the state file."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any, TypedDict
from urllib.error import HTTPError, URLError

from ansible.module_utils.urls import open_url

from ...module_utils._core.failure import Failure, GpuOpsError, failure
from .changes import Event, Known, changes, message

FORMAT = 1
_POST_SECONDS = 10
_LOCK_SECONDS = 60
_MOST_UNSENT = 200
_STATE_ADVICE = "Point gpu_watch_state_file at a file that this user can write, or move a damaged one aside."


class _Channel(TypedDict):
    """What one webhook has been told, and what it has yet to be told."""

    known: Known
    unsent: list[Event]


def notify(report: Mapping[str, Any], urls: Mapping[str, str], state_file: str) -> list[Failure]:
    """Tells each node's webhook what has changed since the last pass, and returns what went wrong with that."""
    failures = []
    for url in dict.fromkeys(urls.values()):
        nodes = [node for node in report["nodes"] if urls.get(node["name"]) == url]
        try:
            failures += _tell(url, {**report, "nodes": nodes}, Path(state_file).expanduser())
        except GpuOpsError as error:
            # Without a memory, trouble is posted at every pass. That is better than silence.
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
    """Keeps two passes from posting the same change, and turns a trouble with the file into a failure."""
    deadline = time.monotonic() + _LOCK_SECONDS
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(f"{path}.lock", "w", encoding="utf-8") as lock:
            while True:
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() >= deadline:
                        raise
                    time.sleep(0.1)
            yield
    except OSError as error:
        raise GpuOpsError("notify_failed", f"cannot use {path}: {error.strerror}", _STATE_ADVICE) from None


def _load(path: Path) -> dict[str, _Channel]:
    if not path.exists():
        return {}
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format"] != FORMAT:
            raise GpuOpsError("notify_failed", f"{path} was written by a later version", "Upgrade the collection.")
        return {
            key: {"known": dict(channel["known"]), "unsent": list(channel["unsent"])}
            for key, channel in stored["channels"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GpuOpsError("notify_failed", f"{path} is damaged", _STATE_ADVICE) from None


def _save(path: Path, channels: Mapping[str, _Channel]) -> None:
    draft = Path(f"{path}.new")
    draft.write_text(json.dumps({"format": FORMAT, "channels": channels}, indent=1) + "\n", encoding="utf-8")
    os.replace(draft, path)


def _post(url: str, events: list[Event]) -> list[Failure]:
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
