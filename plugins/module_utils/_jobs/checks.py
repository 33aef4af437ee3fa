"""Proves, while the old run is still alive, that a deployment's commands can start and that its check passes."""

from __future__ import annotations

from itertools import takewhile

from .._core.failure import GpuOpsError
from .._core.mask import shorten_end
from .._core.values import Command
from .._linux.script import ShellFunction, program
from .._linux.units import job_unit
from .._target.container import Container
from .commands import ends_in_background, operators, statements, with_arguments
from .deployment import Deployment, Run
from .disks import why_full
from .launch import Context
from .logs import Log
from .needs import preflight_code
from .oneoff import Finished, job_context, run_as_job
from .programs import IS_SHELL
from .store import MAKE_STORE, REPLACE_FILE, JobStore

UNIT_FOLDER = "/etc/systemd/system"
FAILURE_LINES = 20
_TRIAL_TEXT = "#" * 8192  # more than a unit, and too much to fit into a file system's own records

_HAS_SYSTEMD = ShellFunction("""
    has_systemd() {
      [ -d /run/systemd/system ] && command -v systemctl >/dev/null
    }""")
_TRY_WRITING = ShellFunction(
    """
    try_writing() {
      mkdir -p "$1" && replace_file "$1/.gpuops-trial.$$" "$2" && rm "$1/.gpuops-trial.$$"
    }""",
    REPLACE_FILE,
)
_TRY_WRITING_UNIT = ShellFunction(
    """
    try_writing_unit() {
      has_systemd || return 0
      if [ -d "$1" ] || { [ -e "$1" ] && [ ! -w "$1" ]; }; then echo "$1 cannot be replaced"; return 1; fi
      try_writing "${1%/*}" "$2"
    }""",
    _HAS_SYSTEMD,
    _TRY_WRITING,
)

# A shell also runs an executable text file that has no #! line.
_NAMES_A_SCRIPT = ShellFunction(
    """
    names_a_script() {
      for word; do
        file=$(command -v -- "$word") && [ -f "$file" ] && [ -x "$file" ] || continue
        case $(head -c 4 -- "$file") in
          ?ELF) ;;
          '#!'*)
            read -r file next _ <<END
    $(head -n 1 -- "$file" | tail -c +3)
    END
            case $file in */env) file=$(command -v -- "$next");; esac;;
          *) return 0;;
        esac
        if is_shell "$file"; then return 0; fi
      done
      return 1
    }""",
    IS_SHELL,
)


def require_systemd(container: Container) -> None:
    """Fails unless the container has booted with systemd."""
    if container.shell.run(_HAS_SYSTEMD(), "looking for systemd").status:
        raise GpuOpsError("no_systemd", f"container {container.vmid} does not run systemd")


def _require_foreground(deployment: Deployment) -> None:
    commands = {
        "gpu_job_command": deployment.job.command,
        "gpu_deploy_check": deployment.proof.check,
        "gpu_job_smoke": deployment.proof.smoke,
        "gpu_job_probe": deployment.proof.probe,
    }
    for variable, command in commands.items():
        if command and ends_in_background(command):
            raise GpuOpsError(
                "bad_input",
                f"{variable} goes into the background, where it would be ended before it is done",
                "Drop the & at its end. A job outlives the play without it.",
            )


def _require_visible_gpus(container: Container, context: Context, deployment: Deployment) -> None:
    """Fails if the job's own CUDA_VISIBLE_DEVICES leaves it too few GPUs. CUDA ends that list at a bad entry."""
    listed = deployment.job.environment.get("CUDA_VISIBLE_DEVICES")
    must_show_gpus = deployment.proof.gpus and container.settings.job.wait
    if listed is None or listed != context.env["CUDA_VISIBLE_DEVICES"] or not must_show_gpus:
        return
    reading = container.reader.read()

    def exists(entry: str) -> bool:
        by_uuid = entry.startswith("GPU-") and any(gpu.uuid.startswith(entry) for gpu in reading.gpus)
        return by_uuid or entry.startswith("MIG-") or entry in (str(gpu.index) for gpu in reading.gpus)

    visible = set(takewhile(exists, map(str.strip, listed.split(","))))
    if not reading.faults and len(visible) < deployment.proof.gpus:
        raise GpuOpsError(
            "bad_input",
            f"gpu_job_gpus is {deployment.proof.gpus}, but CUDA_VISIBLE_DEVICES in gpu_job_env lets the job see "
            f"{len(visible)} GPUs",
            "Correct one of the two, or choose the GPUs with gpu_devices.",
        )


def require_startable(container: Container, store: JobStore, context: Context, deployment: Deployment) -> None:
    """Fails if the job could not start, as far as that can be known without running it."""
    job, checks = deployment.job, deployment.proof
    _require_foreground(deployment)
    commands = [command for command in (job.command, checks.smoke, checks.probe) if command]
    if not commands:
        return
    if job.command:
        arguments = (container.settings.job.extra_args, job.resume_args or container.settings.job.resume_args)
        commands += [with_arguments(job.command, words) for words in arguments if words]
        _require_visible_gpus(container, context, deployment)
    if full := why_full(container, deployment, context.workdir):
        raise GpuOpsError("write_failed", full, "Free some space on that disk, then run again.")
    unit_file = f"{UNIT_FOLDER}/{job_unit(store.name).name}"
    container.shell.write(_TRY_WRITING(store.logs, _TRIAL_TEXT), f"writing to {store.logs}")
    container.shell.write(_TRY_WRITING_UNIT(unit_file, _TRIAL_TEXT), f"writing {unit_file}")
    found = run_as_job(container, context, preflight_code(context, commands), container.settings.probe_timeout)
    if found.status:
        said = shorten_end(found.output, 400) or f"the look at its commands {found.problem}"
        raise GpuOpsError("missing_program", f"as {context.account.name}, in {context.workdir}: {said}")


def may_hide_a_failure(container: Container, context: Context, command: Command) -> bool:
    """Whether a command can exit with 0 although a program that it ran has failed.

    That is so for a shell script, which pipefail does not reach, and for shell code that goes on after a failure.
    """
    between, parts = operators(command), statements(command)
    if between - {"&&", "|", "|&"} or (parts and parts[-1].argv[:1] in ([], ["."], ["source"], ["eval"])):
        return True
    if between - {"&&"} and container.shell.run(program("test", "-x", "/bin/bash"), "test").status:
        return True
    words = [word for part in statements(command) for word in part.argv] if isinstance(command, str) else command
    return not run_as_job(container, context, str(_NAMES_A_SCRIPT(*words)), container.settings.probe_timeout).status


def hidden_crash(container: Container, context: Context, command: Command, log: Log, outlived: bool) -> str | None:
    """Says why a check or smoke test that exited with 0 has failed, if its status does not cover all that it ran.

    A check or a build may use no GPU, so no exit status of its programs is on record.
    """
    hidden = log.traceback() and (outlived or may_hide_a_failure(container, context, command))
    return "exited with 0, but its log holds a traceback" if hidden else None


def run_check(container: Container, store: JobStore, context: Context, command: Command) -> None:
    """Runs gpu_deploy_check, and fails as check_failed with the end of its output."""
    log = Log(container, f"{store.folder}/check.log")
    container.shell.write(MAKE_STORE(store.folder), f"making {store.folder}")
    done = run_as_job(container, context, command, container.settings.deploy.check_timeout, log.path)
    problem = done.problem or hidden_crash(container, context, command, log, done.outlived)
    if problem:
        container.outcome.facts["log"] = log.excerpt(FAILURE_LINES, traceback=True)
        raise GpuOpsError("check_failed", f"the check {problem}")


def run_probe(container: Container, deployment: Deployment, run: Run, seconds: float) -> Finished:
    """Runs a deployment's gpu_job_probe once, as this run's job is run. The deployment must have a probe."""
    container.adopt_devices(run.own_gpus)
    context = job_context(container, deployment, run.rank_env)
    return run_as_job(container, context, deployment.proof.probe or "false", seconds)
