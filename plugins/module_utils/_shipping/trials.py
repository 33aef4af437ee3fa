"""Tries a deployment without harm to the job's work: the shield of its shared paths, and the default check."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from .._core.failure import GpuOpsError
from .._core.manifest import Manifest, shared_paths
from .._core.mask import shorten_end
from .._jobs.commands import resume_args, statements
from .._jobs.deployment import Deployment, Release
from .._jobs.launch import Context
from .._jobs.oneoff import run_as_job
from .._jobs.runs import unit_processes
from .._jobs.store import JobStore
from .._linux.script import ShellFunction
from .._linux.units import job_unit
from .._target.container import Container
from .releases import Releases

_FILES_AT_ONCE = 1000
# For any Python from 2.7 on. It writes no bytecode, and imports nothing of the job's.
_COMPILE = """import sys
for path in sys.argv[1:]:
    try:
        compile(open(path, "rb").read(), path, "exec")
    except (SyntaxError, ValueError) as error:
        sys.stdout.write("%s, line %s: %s" % (path, getattr(error, "lineno", "?"), getattr(error, "msg", error)))
        sys.exit(3)"""
_TAKES_NO_ARGUMENTS = ShellFunction(r"""
    takes_no_arguments() {
      [ -f "$1" ] && { [ "$2" = 1 ] || head -n 1 -- "$1" | grep -Eq '^#!.*[/ ](ba|da)?sh( |$)'; } &&
        { grep -Eq '[$][{]?[@*#1-9]|getopts|(^|[[:space:]])(source|[.]) |for [[:alnum:]_]+ *(;|do|$)' -- "$1"
          [ $? = 1 ]; }
    }""")


def _manifest(container: Container, release: Release | None) -> Manifest:
    return Releases(container, release.dest).contents(release.name).manifest if release else {}


def shared_folders(container: Container, deployment: Deployment) -> list[str]:
    """Lists a deployment's shared paths as they lie in the container. Its release must be there."""
    release = deployment.release
    return [f"{release.dest}/shared/{path}" for path in shared_paths(_manifest(container, release))] if release else []


def shielded(container: Container, context: Context, deployment: Deployment) -> Context:
    """Returns the surroundings for a check or a smoke test, which must not change the shared paths."""
    return context._replace(shielded=shared_folders(container, deployment))


def _changed_python_files(container: Container, running: Deployment, wanted: Deployment) -> Iterator[str]:
    yield from (file.dest for file in wanted.files if file.dest.endswith(".py") and file not in running.files)
    if wanted.release and not (running.release and running.release.path == wanted.release.path):
        before, now = _manifest(container, running.release), _manifest(container, wanted.release)
        changed = (path for path, entry in now.items() if entry.startswith("f:") and entry != before.get(path))
        yield from (f"{wanted.release.path}/{path}" for path in changed if path.endswith(".py"))


def compile_changed_files(container: Container, store: JobStore, context: Context, wanted: Deployment) -> None:
    """Fails as check_failed if a Python file that differs from the running deployment's has a syntax error."""
    history = store.history()
    running = history.numbered(history.last_started)
    if not running or wanted.proved or not unit_processes(container.reader.scan(), job_unit(store.name)):
        return
    paths = list(_changed_python_files(container, running, wanted))
    programs = (word for part in statements(wanted.job.command or "") for word in part.argv[:1])
    python = next((word for word in programs if re.fullmatch(r"(.*/)?python[0-9.]*", word)), "python3")
    for first in range(0, len(paths), _FILES_AT_ONCE):
        command = [python, "-E", "-S", "-c", _COMPILE, *paths[first : first + _FILES_AT_ONCE]]
        done = run_as_job(container, context, command, container.settings.deploy.check_timeout)
        if done.status == 3:  # any other status says nothing about the files, as when there is no Python
            advice = "Fix the file. If it is not meant for the job's Python, set a gpu_deploy_check of your own."
            raise GpuOpsError("check_failed", f"Python cannot compile {done.output.splitlines()[-1]}", advice)


def require_trials_work(container: Container, context: Context, deployment: Deployment) -> None:
    """Fails for what would show only after the stop: no shield for the smoke test, or lost resume arguments."""
    seconds, command = container.settings.probe_timeout, deployment.job.command
    trial = shielded(container, context, deployment) if deployment.proof.smoke else context
    if trial.shielded and (done := run_as_job(container, trial, ["true"], seconds)).status:
        seen = f"the shared paths cannot be shielded from the smoke test: {shorten_end(done.output, 200)}"
        raise GpuOpsError("check_failed", seen, "Give the container the feature nesting=1, or unset gpu_job_smoke.")
    if not command or not resume_args(container.settings, deployment) or '"$@"' in command:
        return
    argv = statements(command)[-1].argv
    is_named = bool(argv) and posixpath.basename(argv[0]) in ("sh", "bash")
    script = next((word for word in argv[is_named:] if not word.startswith("-")), None)
    if script and not run_as_job(container, context, str(_TAKES_NO_ARGUMENTS(script, int(is_named))), seconds).status:
        seen = f"the script {script} does not use its arguments, so gpu_job_resume_args would not reach the job"
        raise GpuOpsError("bad_input", seen, 'In that script, put "$@" where the arguments belong.')
