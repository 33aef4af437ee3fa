"""What watch.yml remembers of a job from one pass to the next. docs/formats.md describes the stored format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._core.records import dump_record, load_record
from .._core.results.watch import STATES_BY_URGENCY, JobState
from .._jobs.deployment import Run
from .._jobs.store import JobStore
from .budget import Streak
from .progress_lines import Progress

_FILE = "watch.json"


class Search(NamedTuple):
    """How far a log has been searched for a pattern, and what was found."""

    pattern: str
    inode: int
    offset: int = 0
    progress: Progress | None = None


class WatchRecord(NamedTuple):
    """What the passes have seen of one run."""

    run: str
    state: JobState | None = None
    searches: Sequence[Search] = ()  # one for each log
    globs: Sequence[str] = ()  # gpu_watch_files
    files_at: float | None = None  # when one of gpu_watch_files last changed
    cut_at: float | None = None  # when a log was last emptied
    stalled_since: float | None = None  # its last progress, when it was last found stalled
    answered_at: float = 0  # when the probe first passed since the job's processes began
    failing_since: float | None = None  # since when the probe has failed, across systemd's restarts
    systemd_restarts: int | None = None
    inherited: Streak | None = None  # None unless watch.yml started this run
    streak_for_next_run: Streak | None = None  # what a run that replaces this one inherits


def _streak_of(data: Any) -> Streak | None:
    if data is None:
        return None
    fruitless, best_step, last_words = data
    return Streak(int(fruitless), None if best_step is None else int(best_step), str(last_words))


def _time_of(data: Any) -> float | None:
    return None if data is None else float(data)


def _search_of(data: Any) -> Search:
    pattern, inode, offset, progress = data
    if progress is not None:
        at, step, identity = progress
        progress = Progress(float(at), None if step is None else int(step), identity and str(identity))
    return Search(str(pattern), int(inode), max(0, int(offset)), progress)


def _record_of(data: Mapping[str, Any]) -> WatchRecord:
    return WatchRecord(
        run=str(data["run"]),
        state=data["state"] if data["state"] in STATES_BY_URGENCY else None,
        searches=tuple(map(_search_of, filter(None, [data["search"], *data.get("more_searches", ())]))),
        globs=tuple(map(str, data.get("globs", ()))),
        files_at=_time_of(data.get("files_at")),
        cut_at=_time_of(data.get("cut_at")),
        stalled_since=_time_of(data.get("stalled_since")),
        answered_at=float(data["answered_at"]),
        failing_since=_time_of(data["failing_since"]),
        systemd_restarts=None if data["systemd_restarts"] is None else int(data["systemd_restarts"]),
        inherited=_streak_of(data["inherited"]),
        streak_for_next_run=_streak_of(data["bequest"]),
    )


def read_record(store: JobStore, run: Run) -> WatchRecord:
    """Returns the record of this run, or begins one. A damaged file fails as bad_record."""
    text = store.read(_FILE)
    stored = load_record(f"{store.folder}/{_FILE}", text, _record_of) if text else None
    if stored and stored.run == run.id:
        return stored
    return WatchRecord(run.id, inherited=stored.streak_for_next_run if stored and stored.run == run.resumes else None)


def save_record(store: JobStore, record: WatchRecord) -> None:
    """Replaces the job's record."""
    fields = record._asdict()
    fields["bequest"] = fields.pop("streak_for_next_run")
    first, *others = fields.pop("searches") or [None]
    fields.update(search=first, more_searches=others)
    store.write(_FILE, dump_record(fields))
