"""Holds processes still with the cgroup freezer.

SIGSTOP would not do, since a parent sees it: tmux answers with SIGCONT, and a prompt goes on to its next command.
"""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress

from .._core.failure import GpuOpsError
from .._core.text import encode
from .._linux.pipes import OpenPipes
from .._linux.process import PAUSED, SUSPENDED, Identity, Process, describe
from .._linux.script import ShellFunction
from .._linux.spawn import PATH
from .._target.container import Container

_TIDY_SECONDS = 2
LONGEST_SAVE_SECONDS = 86400  # for a job that is left running because it still saves

# Runs on the node beside the module, and acts when its input ends, whether the module finished or was killed.
# It reads lines: "program PID" for one that may be saving, "end CGROUP" and "resume CGROUP" for the frozen ones,
# and "until UPTIME" for the end of its wait.
_TIDY_UP = ShellFunction("""
    tidy_up_frozen() (
      programs='' until_uptime=0
      while read -r what value; do
        case $what in
          program) programs="$programs $value" ;;
          until) until_uptime=$value ;;
          *) set -- "$@" "$what $value" ;;
        esac
      done
      for pid in $programs; do
        while [ -e "/proc/$pid/exe" ] && read -r now _ </proc/uptime && [ "${now%.*}" -lt "$until_uptime" ]; do
          sleep 0.2
        done
      done
      for line; do
        folder=${line#* }
        # Without a program, the reset failed before its first signal, and the job goes on as it was.
        [ "${line%% *}" = resume ] || [ -z "$programs" ] || echo 1 >"$folder/cgroup.kill"
        while read -r pid; do echo "$pid" >"${folder%/*}/cgroup.procs"; done <"$folder/cgroup.procs"
        echo 0 >"$folder/cgroup.freeze"
        rmdir "$folder" || [ ! -d "$folder" ] || { sleep 0.1; rmdir "$folder"; }
      done
    )
""")


def _write(path: str, text: str) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write(text)


class Freezer:
    """Suspends and pauses processes of one container, for the length of one stop.

    A suspended process is to be ended, and a paused one resumed. If the reset is cut off, that happens by itself once
    the programs have saved, and at the time of `wait_until` at the latest.
    """

    def __init__(self, container: Container, grace_ends: float) -> None:
        self._container = container
        self._procfs = container.view.procfs
        self._grace_ends = grace_ends
        self._until = grace_ends
        self._token = os.urandom(4).hex()  # so that what tidies up after an earlier reset leaves ours alone
        self._frozen: dict[Identity, str] = {}
        self._folders: set[str] = set()
        self._programs: set[int] = set()
        self._tidier: subprocess.Popen[bytes] | None = None
        self._pipes = OpenPipes(self._procfs)

    def suspend(self, processes: Iterable[Process]) -> bool:
        """Freezes processes that will never run again. Returns whether any of them was still running."""
        return self._freeze(processes, SUSPENDED)

    def pause(self, processes: Iterable[Process]) -> bool:
        """Freezes processes until `resume` or `close`. Returns whether any of them was still running."""
        return self._freeze(processes, PAUSED)

    def resume(self, processes: Iterable[Process]) -> None:
        """Resumes paused processes, also those of an earlier reset."""
        for process in processes:
            if not self._frozen.pop(process.identity, process.frozen_as):
                continue
            self._pipes.release(process)
            with suppress(ProcessLookupError, FileNotFoundError):
                _write(f"{self._home_of(process)}/cgroup.procs", str(process.pid))

    def wait_for(self, programs: Iterable[Process]) -> None:
        """Notes programs that are about to be asked to save: no frozen process is ended while one of them lives."""
        for program in programs:
            self._programs.add(program.pid)
            self._tell(f"program {program.pid}")
            self._pipes.keep_output_open(program)

    def wait_until(self, until: float) -> None:
        """Sets how long the programs are waited for once this stop has ended, by the monotonic clock."""
        self._until = until
        self._tell(f"until {int(time.clock_gettime(time.CLOCK_BOOTTIME) + until - time.monotonic())}")

    def close(self) -> None:
        """Hands over what is still frozen to be ended or resumed."""
        self._pipes.close()
        if self._tidier and self._tidier.stdin:
            self._tidier.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._tidier.wait(_TIDY_SECONDS)

    def _freeze(self, processes: Iterable[Process], how: str) -> bool:
        fresh = [process for process in processes if self._frozen.get(process.identity) != how]
        for process in sorted(fresh, key=lambda each: each.start):
            try:
                folder = f"{self._home_of(process)}/{how}{self._token}"
                self._make_frozen_cgroup(folder, how)
                _write(f"{folder}/cgroup.procs", str(process.pid))
            except OSError as error:
                if self._procfs.is_running(process) and time.monotonic() < self._grace_ends:
                    raise GpuOpsError("suspend_failed", f"cannot suspend {describe(process)}: {error}") from None
            self._frozen[process.identity] = how
            self._pipes.keep_flowing_into(process)
        return bool(fresh)

    def _home_of(self, process: Process) -> str:
        """The folder of the cgroup that the process belongs in. It has just been seen to be this very process."""
        path = self._procfs.cgroup_below_container(process)
        if path is None:
            raise ProcessLookupError(process.pid)
        return self._container.cgroup.folder + path

    def _make_frozen_cgroup(self, folder: str, how: str) -> None:
        if folder not in self._folders:
            self._start_tidier()
            self._tell(f"{'end' if how == SUSPENDED else 'resume'} {folder}")
            self._folders.add(folder)
        with suppress(FileExistsError):
            os.mkdir(folder)
        os.chmod(folder, 0o755)  # an unprivileged container's systemd must be able to look in
        _write(f"{folder}/cgroup.freeze", "1")

    def _start_tidier(self) -> None:
        if self._tidier is None:
            self._tidier = subprocess.Popen(
                ["/bin/sh", "-c", str(_TIDY_UP())],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": PATH},
                cwd="/",
                start_new_session=True,
            )
            self.wait_until(self._until)
            for pid in self._programs:
                self._tell(f"program {pid}")

    def _tell(self, line: str) -> None:
        if self._tidier and self._tidier.stdin:
            with suppress(BrokenPipeError):
                self._tidier.stdin.write(encode(f"{line}\n"))
