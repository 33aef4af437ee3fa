"""A job that writes down when it is launched, signalled and ends, and that can be held up at each stage.

It runs in a release, whose release.json says how it behaves. lab/replacing.py writes that file and reads the events.
"""

from __future__ import annotations

import argparse
import fcntl
import json
import os
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

FOLDER = Path("/lab/state/output")
POLL_SECONDS = 0.02


class Diary:
    """Appends events to the job's file, which is seen from outside the container."""

    def __init__(self, name: str, version: int) -> None:
        self._name, self._version = name, version
        self._file = os.open(FOLDER / f"{name}.events", os.O_WRONLY | os.O_APPEND)

    def note(self, kind: str, at: float | None = None) -> None:
        """Records an event, with its time since boot."""
        at = at or time.clock_gettime(time.CLOCK_BOOTTIME)
        os.write(self._file, f"{kind} {self._version} {os.getpid()} {at}\n".encode())

    def stage(self, kind: str, seconds: float = 0) -> None:
        """Records that a stage has begun, and stays in it for that long and until its gate is open."""
        self.note(kind)
        time.sleep(seconds)
        while (FOLDER / f"{self._name}.{kind}.gate").exists():
            time.sleep(POLL_SECONDS)

    def claim(self) -> None:
        """Takes a lock for the life of the process, and records "twice" if another run has it."""
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.note("twice")


def process_start() -> float:
    """Returns when the kernel made this process, in seconds since boot."""
    ticks = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]
    return int(ticks) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--only", choices=("build", "smoke"), help="be this command of the job, and exit")
    parser.add_argument("--resume", help="does nothing but appear in the command line")
    args = parser.parse_args()
    release = json.loads(Path("release.json").read_text())
    diary = Diary(args.name, release["version"])
    if args.only:
        diary.stage(args.only)
        return
    signals: list[int] = []

    def on_term(number: int, _frame: object) -> None:
        signals.append(number)
        diary.note("signal")

    signal.signal(signal.SIGTERM, on_term)
    diary.note("launch", process_start())
    diary.claim()
    diary.stage("load", release["load_seconds"])
    if release["bad"]:
        diary.note("crash")
        os._exit(3)
    gpu.allocate(0, 1024)
    print("ready", flush=True)
    diary.note("ready")
    while not signals:
        time.sleep(POLL_SECONDS)
    diary.stage("save", release["save_seconds"])
    diary.note("exit")
    os._exit(0)


if __name__ == "__main__":
    main()
