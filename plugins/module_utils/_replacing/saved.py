"""Measures what a deployed job writes while it is being stopped."""

from __future__ import annotations

import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress

from .._core.failure import GpuOpsError
from .._core.mask import without_colour
from .._core.text import byte_size, some_of
from .._core.tracebacks import error_of, first_traceback
from .._jobs.logs import PIECE_BYTES, Log, fit_to_show, lines_of
from .._jobs.store import LOG_ROOT, JobStore
from .._linux.process import Process
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .._target.container import Container

_SEARCH_SECONDS = 1
_ANSWER_SECONDS = 5
_CLOCK_TICK_SECONDS = 0.01  # a file's time may lag by that much
_MOST_BYTES = 512 * 1024
_NOT_WORK = (f"{LOG_ROOT}/", "/proc/", "/sys/", "/dev/", "/run/")

# Each folder has a find of its own, so that a huge dataset does not hide the checkpoint beside it.
# With -s KILL, the timeout of the Rust coreutils would end only its own child, and leave each find running.
_LIST_WRITTEN = ShellFunction(r"""
    list_written() (
      since=$1 until=$2 seconds=$3 bytes=$4; shift 4
      new="-type f -newerct @$since ! -newerct @$until -printf"
      {
        # shellcheck disable=SC2016
        timeout "$seconds" sh -c '
          new=$1 line="%D:%i %s %p\n"; shift
          stdbuf -oL find -H "$@" -maxdepth 1 $new "$line" &
          find -H "$@" -mindepth 1 -maxdepth 1 ! -type f ! -name .git -print0 |
            xargs -0 -P 8 -I {} stdbuf -oL find -H {} -xdev -name __pycache__ -prune -o $new "$line"
          wait' sh "$new" "$@" && echo complete
      } 2>/dev/null | head -c "$bytes"
    )""")


class SaveMeter:
    """Is made just before a job's first signal."""

    def __init__(self, container: Container, job_name: str, processes: Iterable[Process]) -> None:
        self._container = container
        self.unit = job_unit(job_name)
        self._store = JobStore(container, job_name)
        folders = (container.view.procfs.working_folder(process) for process in processes if not process.nested_pid)
        self._folders = [folder for folder in dict.fromkeys(folders) if folder.startswith("/")]
        self._log = Log(container, f"{self._store.logs}/latest.log")
        self._log_size: int | None = None
        with suppress(GpuOpsError):
            self._log_size = self._log.size()
        self._began = time.time() - _CLOCK_TICK_SECONDS

    def report(self, ended: float, was_killed: bool) -> None:
        """Notes the files and the error, if any. It only informs, so a failure to read them is none of the reset's."""
        with suppress(GpuOpsError):
            self._note_files(ended, was_killed)
        with suppress(GpuOpsError):
            self._note_error()

    def _note_files(self, ended: float, was_killed: bool) -> None:
        history = self._store.history()
        deployment = history.numbered(history.last_started) if history.last_started else None
        shared = [f"{deployment.release.dest}/shared"] if deployment and deployment.release else []
        roots = [*self._folders, *shared]
        if not self._folders:
            return
        script = _LIST_WRITTEN(f"{self._began:.3f}", f"{ended:.3f}", _SEARCH_SECONDS, _MOST_BYTES, *roots)
        # A search can hang on a dead mount, and the main shell is still needed for the start.
        with closing(self._container.connection.open_shell("search", by_pct=False)) as shell:
            listed = shell.run(script, "looking for the checkpoint", _ANSWER_SECONDS).text
        files = {}
        for inode, size, path in sorted(re.findall(r"(?m)^([0-9:]+) ([0-9]{1,20}) (/.*)\n", listed), reverse=True):
            root = next((root for root in roots if path.startswith(f"{root.rstrip('/')}/")), None)
            if root and not path.startswith(_NOT_WORK):
                files[inode] = posixpath.relpath(path, root), int(size)
        if not files and deployment and deployment.job.service and not deployment.job.resume_args:
            return  # a server has nothing to save
        verb = "was killed after it wrote" if was_killed else "saved"
        done = (
            f"{verb} {summary_of(dict(files.values()))}"
            if files
            else "wrote no file in its folders after the stop signal"
        )
        cut = "" if listed.endswith("complete\n") else f" The search was cut short after {_SEARCH_SECONDS} s."
        self._container.outcome.note(f"Job {self._store.name} {done}.{cut}")

    def _note_error(self) -> None:
        if self._log_size is None:
            return
        start = max(self._log_size, self._log.size() - PIECE_BYTES)
        traceback = first_traceback(lines_of(without_colour(self._log.read(start)[0])))
        if traceback:
            self._container.outcome.note(f"Its log gained an error during the stop: {error_of(fit_to_show(traceback))}")


def summary_of(sizes: Mapping[str, int]) -> str:
    """Names files, the largest first, with their total size. Several in one folder are named by that folder."""
    by_folder = defaultdict(list)
    for path in sorted(sizes, key=lambda path: -sizes[path]):
        by_folder[posixpath.dirname(path) or path].append(path)
    names = [folder if paths[1:] else paths[0] for folder, paths in by_folder.items()]
    return f"{some_of(names)}, {byte_size(sum(sizes.values()))}"
