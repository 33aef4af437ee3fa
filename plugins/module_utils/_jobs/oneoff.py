"""Runs one command as the job would run, and leaves nothing of it behind."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten
from .._core.text import encode
from .._core.values import Command
from .._linux.process import ONE_OFF
from .._linux.script import ShellFunction
from .._linux.spawn import PATH
from .._target.container import Container
from .accounts import find_account
from .deployment import Deployment
from .launch import LINGER_POLLS, Context, context_of, launch_script
from .logs import without_torn_start

LEFT_RUNNING = "exited with 0, but left work running in the background"
_KILL_AFTER_SECONDS = 5
_CLEAN_UP_SECONDS = 10
_OUTPUT_BYTES = 256 * 1024
_TIMEOUT_STATUSES = (124, 137)

# A daemon leaves its process group, but not its cgroup. Where none can be made, the group has to do.
_MAKE_CGROUP = ShellFunction("""
    make_own_cgroup() (
      for root in /sys/fs/cgroup /sys/fs/cgroup/unified; do
        if [ -e "$root/cgroup.procs" ] && mkdir "$root/$1" 2>/dev/null; then echo "$root/$1"; fi
      done
    )""")
_SIGNAL_LEFTOVERS = ShellFunction("""
    signal_leftovers() (
      found=1
      ! kill -s "$1" -- "-$2" || found=0
      [ -z "$3" ] || while read -r pid; do found=0; [ "$pid" = 0 ] || kill -s "$1" "$pid"; done <"$3/cgroup.procs"
      exit $found
    ) 2>/dev/null""")
_AWAIT_LEFTOVERS = ShellFunction(
    """
    await_leftovers() (
      for _ in $(seq "$4"); do signal_leftovers "$1" "$2" "$3" || exit 0; sleep 0.1; done
      exit 1
    )""",
    _SIGNAL_LEFTOVERS,
)
# Reports on descriptor 3. chroot is coreutils' way to change user, and timeout leads a process group.
_SUPERVISE = ShellFunction(
    """
    supervise_one_off() (
      script=$1 user=$2 seconds=$3 kill_after=$4 polls=$5 path=$6 cgroup=$(make_own_cgroup "$7")
      # shellcheck disable=SC3045
      { ulimit -n "$(ulimit -H -n)"; ulimit -l "$(ulimit -H -l)"; } 2>/dev/null
      set -- /bin/sh -s
      [ -z "$user" ] || set -- chroot --userspec="$user" / "$@"
      printf %s "$script" | {
        [ -z "$cgroup" ] || { echo 0 >"$cgroup/cgroup.procs"; } 2>/dev/null
        exec env -i PATH="$path" timeout -k "$kill_after" "$seconds" "$@"
      } 3>&- &
      group=$! left=nothing
      wait "$group" 2>/dev/null
      status=$?
      if signal_leftovers 0 "$group" "$cgroup"; then
        left=briefly
        [ "$status" = 0 ] && await_leftovers 0 "$group" "$cgroup" "$polls" || left=running
        [ ! -e "$cgroup/cgroup.kill" ] || echo 1 >"$cgroup/cgroup.kill"
        await_leftovers KILL "$group" "$cgroup" "$polls"
      fi
      [ -z "$cgroup" ] || rmdir "$cgroup" 2>/dev/null
      echo "$status $left" >&3
    )""",
    _MAKE_CGROUP,
    _AWAIT_LEFTOVERS,
)
# Prints the report, then the end of the output unless that goes to a file. tail prints only once the report is out.
_RUN_ONE_OFF = ShellFunction(
    """
    run_one_off() (
      log=$1 bytes=$2
      shift 2
      if [ -n "$log" ]; then
        rm -f "$log" && (umask 077 && : >"$log") && supervise_one_off "$@" 3>&1 >>"$log" 2>&1 && tail -c "$bytes" "$log"
      else
        { supervise_one_off "$@" 2>&1 | tail -c "$bytes"; } 3>&1
      fi
    )""",
    _SUPERVISE,
)


class Finished(NamedTuple):
    """How a command ended."""

    status: int
    timed_out: bool
    left_running: bool  # something that it started had to be killed
    outlived: bool  # something that it started ended after it, so its status does not cover all of its work
    output: str  # its end, not masked
    problem: str | None  # completes "the command ...", unless it succeeded


def context_with_all_gpus(container: Container, deployment: Deployment, rank_env: Mapping[str, str]) -> Context:
    """Looks up a deployment's user, without reading or choosing any GPU."""
    return context_of(deployment, find_account(container.shell, deployment.job.user), [], rank_env)


def job_context(container: Container, deployment: Deployment, rank_env: Mapping[str, str] | None = None) -> Context:
    """Looks up a deployment's user and GPUs, and narrows the step to those GPUs."""
    container.adopt_devices(deployment.job.devices)
    gpus = []
    if container.settings.devices:
        reading = container.reader.read()
        if not reading.gpus and reading.faults:  # without its own GPUs named, the command would see them all
            raise GpuOpsError(*reading.faults[0])
        gpus = reading.gpus
    return context_of(deployment, find_account(container.shell, deployment.job.user), gpus, rank_env or {})


def run_as_job(
    container: Container, context: Context, command: Command, seconds: float, log: str | None = None
) -> Finished:
    """Runs a command with the job's user, folder and variables for at most `seconds`, then ends all that it started.

    It needs no lock and no systemd, and writes no file but `log`, if given, whose folder must exist.
    """
    began = time.monotonic()
    script = _RUN_ONE_OFF(
        log or "",
        _OUTPUT_BYTES,
        launch_script(context, command),
        context.starts_as.name if context.starts_as.uid else "",
        f"{max(seconds, 0.001):.3f}",  # 0 would mean no limit
        _KILL_AFTER_SECONDS,
        LINGER_POLLS,
        PATH,
        ONE_OFF + os.urandom(6).hex(),
    )
    patience = seconds + _KILL_AFTER_SECONDS + _CLEAN_UP_SECONDS + container.settings.probe_timeout
    report, _newline, output = container.shell.run(script, "running a command", patience).text.partition("\n")
    written_status, _space, left = report.partition(" ")
    if not written_status.isdecimal():
        raise GpuOpsError(
            "write_failed" if log else "pct_failed", f"a command could not be run: {shorten(report, 200)}"
        )
    if len(encode(output)) >= _OUTPUT_BYTES:
        output = without_torn_start(output)
    status = int(written_status)
    timed_out = status in _TIMEOUT_STATUSES and time.monotonic() - began >= seconds
    problem = None
    if timed_out:
        problem = f"did not end within {seconds:g} s"
    elif status:
        problem = f"exited with {status}"
    elif left == "running":
        problem = LEFT_RUNNING
    return Finished(status, timed_out, left == "running", left != "nothing", output, problem)
