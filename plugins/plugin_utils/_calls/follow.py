"""Shows a module's lines of progress while the call to it lasts."""

from __future__ import annotations

import os
import select
import shlex
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from ...module_utils._core.progress import progress_path

_FIRST_LOOK_SECONDS = 2  # a short call is over by then, and has cost no connection
_PAUSE_SECONDS = 0.5
_TIDY_SECONDS = 1
_MOST_LINES = 20  # of one read; the log itself has them all
# Prints the whole lines after the first so many, as soon as there are any, or gives up after 5 s.
_AWAIT_LINES = """for _ in $(seq 25); do
  lines=$(wc -l 2>/dev/null <"$1") && [ "$lines" -gt "$2" ] && exec sed -n "$(($2 + 1)),${lines}s/^/>/p" "$1"
  sleep 0.2
done"""

Execute = Callable[[str], Mapping[str, Any]]


@contextmanager
def in_child(work: Callable[[], None]) -> Iterator[None]:
    """Does the work in another process until the block ends, since a connection serves one command at a time."""
    ended, alive = os.pipe()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until the child has its own handler
    child = os.fork()
    if not child:
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, lambda *_arguments: sys.exit())
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            work()
        finally:
            os._exit(0)
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    os.close(alive)
    try:
        yield
    finally:
        # TERM first, so that the connection can tidy up: it may have put a password in shared memory.
        os.kill(child, signal.SIGTERM)
        select.select([ended], [], [], _TIDY_SECONDS)  # the pipe closes as the child ends
        os.close(ended)
        os.kill(child, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # its ssh
        os.waitpid(child, 0)


def _relay(execute: Execute, path: str, pipe: int) -> None:
    parent, seen = os.getppid(), 0
    time.sleep(_FIRST_LOOK_SECONDS)
    with open(pipe, "w", encoding="utf-8", errors="replace", buffering=1) as output:
        while os.getppid() == parent:
            printed = execute(shlex.join(["sh", "-c", _AWAIT_LINES, "sh", path, str(seen)]))["stdout"]
            lines = [line[1:] for line in printed.splitlines() if line.startswith(">")]  # a login may print too
            seen += len(lines)
            output.writelines(f"{line}\n" for line in lines[-_MOST_LINES:])
            time.sleep(_PAUSE_SECONDS)


@contextmanager
def following(call: str, execute: Execute, show: Callable[[str], None]) -> Iterator[None]:
    """Passes each of a module call's lines to `show`."""
    reading, writing = os.pipe()

    def show_lines() -> None:
        with open(reading, encoding="utf-8", errors="replace") as lines:
            for line in lines:
                show(line.rstrip("\n"))

    shower = threading.Thread(target=show_lines, daemon=True)
    with in_child(lambda: _relay(execute, progress_path(call), writing)):
        os.close(writing)
        shower.start()
        yield
    shower.join(_TIDY_SECONDS)
