"""Proves, while the old run is still alive, that a deployment's commands can start and that its check passes."""

from __future__ import annotations

import time
from shlex import quote
from typing import NamedTuple

from .._core.failure import GpuOpsError
from .._core.values import Command
from .._linux.script import PATH
from .._target.container import Container
from .._target.shell import EXPIRED
from .commands import detaches, may_hide_a_crash, with_extra_args
from .deployment import Deployment
from .launch import LINGER_POLLS, Account, Context, launch_script, probe_script
from .logs import HIDDEN_CRASH, LEFT_RUNNING, Log
from .store import JobStore, write_script

_KILL_AFTER_SECONDS = 5
_LEFT = "left behind"


class _Outcome(NamedTuple):
    status: int
    left_running: bool
    log: Log


def require_systemd(container: Container) -> None:
    if container.shell.run("[ -d /run/systemd/system ] && command -v systemctl", "looking for systemd").status:
        raise GpuOpsError("no_systemd", f"container {container.vmid} does not run systemd")


def _run_as(container: Container, store: JobStore, account: Account, script: str, seconds: float) -> _Outcome:
    """chroot is coreutils' way to change user. timeout leads a process group, which is emptied afterwards."""
    path, log = f"{store.folder}/check.sh", f"{store.folder}/check.log"
    become = f"chroot --userspec={quote(account.name)} /" if account.uid else ""
    container.shell.write(
        f"{store.make_folder}\n{write_script(path, script)}\n{write_script(log, '')}", f"writing {path}"
    )
    status, text = container.shell.run(
        f"""(ulimit -n "$(ulimit -H -n)"; ulimit -l "$(ulimit -H -l)"
        env -i PATH={PATH} timeout -k {_KILL_AFTER_SECONDS} {seconds:.3f} {become} /bin/sh -s <{path} >{log} 2>&1 &
        wait $!; status=$?
        [ $status != 0 ] || for _ in $(seq {LINGER_POLLS}); do kill -s 0 -- -$! 2>/dev/null || break; sleep 0.1; done
        kill -s KILL -- -$! 2>/dev/null && echo {_LEFT}; rm -f {path}
        exit $((status == {EXPIRED} ? 1 : status)))""",
        "the check",
        seconds + _KILL_AFTER_SECONDS + container.settings.probe_timeout,
    )
    return _Outcome(status, _LEFT in text, Log(container, log))


def _require_foreground(deployment: Deployment) -> None:
    commands = {
        "gpu_job_command": deployment.job.command,
        "gpu_deploy_check": deployment.proof.check,
        "gpu_job_smoke": deployment.proof.smoke,
    }
    for variable, command in commands.items():
        if command and detaches(command):
            raise GpuOpsError(
                "bad_input",
                f"{variable} goes into the background, where it would be ended before it is done",
                "Drop the & at its end, and write >file 2>&1 for &>file. A job outlives the play without an &.",
            )


def require_startable(container: Container, store: JobStore, context: Context, deployment: Deployment) -> None:
    job, smoke = deployment.job.command, deployment.proof.smoke
    _require_foreground(deployment)
    commands = [each for each in (job, smoke) if each]
    if not commands:
        return
    if job and container.settings.job.extra_args:
        commands.append(with_extra_args(job, container.settings.job.extra_args))
    trial = f"{store.logs}/trial"
    container.shell.write(f"mkdir -p {store.logs}\n{write_script(trial, '-')}; rm {trial}", f"writing to {store.logs}")
    status, _left_running, log = _run_as(
        container, store, context.account, probe_script(context, commands), container.settings.probe_timeout
    )
    if status:
        said = " ".join(log.excerpt(3, traceback=False)["tail"]) or f"exit {status}"
        raise GpuOpsError("missing_program", f"as {context.account.name}, in {context.workdir}: {said}")


def run_check(container: Container, store: JobStore, context: Context, command: Command) -> None:
    seconds = container.settings.deploy.check_timeout
    deadline = time.monotonic() + seconds
    status, left_running, log = _run_as(container, store, context.account, launch_script(context, command), seconds)
    if status:
        how = f"did not end within {seconds:g} s" if time.monotonic() >= deadline else f"exited with {status}"
    elif left_running:
        how = LEFT_RUNNING
    elif may_hide_a_crash(command) and log.traceback():
        how = HIDDEN_CRASH
    else:
        return
    container.outcome.facts["log"] = log.excerpt(20, traceback=True)
    raise GpuOpsError("check_failed", f"the check {how}")
