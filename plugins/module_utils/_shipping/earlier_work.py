"""Finds files that a job's earlier runs wrote, and that its next start would find in their place."""

from __future__ import annotations

import calendar
import re
import shlex
import time
from collections.abc import Iterator

from .._core.failure import next_step
from .._core.manifest import lies_in
from .._core.results.common import NextStep
from .._core.values import Command
from .._jobs.commands import statements
from .._jobs.deployment import Deployment, Release, Run
from .._jobs.oneoff import context_with_all_gpus
from .._jobs.store import LOG_ROOT, REPLACE_FILE, JobStore
from .._linux.script import ShellFunction, program
from .._target.container import Container
from .._target.secrets import STATE_ROOT
from .releases import Releases
from .trials import shared_folders

_REMOVED = f"{STATE_ROOT}/.removed"
_SEARCH_SECONDS = 10
_RUN_ID = re.compile(r"([0-9]{8}T[0-9]{6})Z-job-([0-9a-f]{4})")
_PATH_FROM_THE_TOP = re.compile(r"(?:^|=)(~|\$HOME|\$\{HOME\})?(/[^/].*)")
_NAMES_A_CACHE = re.compile(r"CACHE|_HOME$|^TMPDIR$")  # as HF_HOME does
_MISSING = re.compile(r"(?i)no such file|FileNotFound|does not exist|checkpoint|ckpt")
_NOT_WORK = ("/proc", "/sys", "/etc", "/bin", "/lib", "/usr/bin", "/usr/lib", LOG_ROOT, STATE_ROOT)

_LIST_RUNS = ShellFunction("""
    list_run_files() {
      [ ! -f "$2/$3" ] || cat "$2/$3"
      [ ! -d "$1" ] || ls "$1"
    }""")
# Each place has a search of its own, so that a huge data set does not hide the checkpoint beside it.
# It leaves out the caches of Python, CUDA and other tools, and what a login leaves in a home folder.
_FIND_NEWER = ShellFunction(r"""
    find_newer() (
      since=$1 seconds=$2 most=$3
      shift 3
      for place; do
        [ ! -e "$place" ] || {
          timeout -k 1 "$seconds" find -H "$place" ! -path "$place" \( -name __pycache__ -o -name '.*cache' \
            -o -name .nv -o -name .triton -o -name .git -o -name .venv -o -name .vscode-server -o -name .ssh \
            -o -name '.*_history' -o -name .viminfo -o -name .lesshst \) -prune \
            -o -type f -newermt "@$since" -print 2>/dev/null
          [ $? -lt 124 ] || echo "files in $place, which could not be searched within $seconds s"
        } | head -n "$most" &
      done
      wait
    )""")


def _start_of(name: str) -> float | None:
    """Reads the time from the name of a run's log, which is finer than the one in its record."""
    found = _RUN_ID.match(name)
    return calendar.timegm(time.strptime(found[1], "%Y%m%dT%H%M%S")) + int(found[2], 16) / 0x10000 if found else None


def _words_with_a_slash(command: Command) -> Iterator[str]:
    """Lists them without their quotes. A word with spaces may be code for `bash -c`, so its words are listed too."""
    for quoted in (word for part in statements(command) for word in part.words if "/" in word):
        word = shlex.split(quoted)[0]
        yield word
        if word != quoted and " " in word:
            yield from _words_with_a_slash(word)


def _places(container: Container, store: JobStore, deployment: Deployment) -> Iterator[str]:
    """Lists where a job may write outside its release: its shared paths, its folder, and the paths that it is given."""
    release, last = deployment.release, store.run()
    if release and release.name in Releases(container, release.dest).records():
        yield from shared_folders(container, deployment)
    elif release:
        yield from (f"{release.dest}/shared/{path}" for path in container.settings.deploy.shared)
    context = context_with_all_gpus(container, deployment, {})
    given = (deployment.job.command, container.settings.job.extra_args, last and last.extra_args)
    values = (context.env[name] for name in deployment.job.environment if not _NAMES_A_CACHE.search(name))
    texts = [*(word for each in given if each for word in _words_with_a_slash(each)), *values, context.workdir]
    ours = [f"{release.dest}/releases", f"{release.dest}/current"] if release else []
    for found in filter(None, map(_PATH_FROM_THE_TOP.search, texts)):
        path = (context.account.home if found[1] else "") + found[2]
        if not lies_in(path, [*_NOT_WORK, *ours]):
            yield path


def _newer_than(container: Container, store: JobStore, deployment: Deployment, since: float) -> str | None:
    deployed = {file.dest for each in (deployment, *store.history().deployments) for file in each.files}
    places = dict.fromkeys(_places(container, store, deployment))
    script = _FIND_NEWER(f"{since:.3f}", _SEARCH_SECONDS, len(deployed) + 1, *places)
    found = container.shell.run(
        script, "looking for the job's files", _SEARCH_SECONDS + container.settings.probe_timeout
    )
    return next((path for path in found.text.splitlines() if path not in deployed), None)


def written_in(container: Container, release: Release) -> list[str]:
    """Lists the files that runs have added to a release."""
    releases = Releases(container, release.dest)
    record = releases.records().get(release.name)
    shipped = releases.contents(release.name).manifest if record else {}
    return [path for path in releases.written(record) if path not in shipped] if record else []


def _in_release(container: Container, store: JobStore, release: Release | None) -> str | None:
    history = store.history()
    tried = (each for each in history.deployments if each.proved is not None or each.number == history.last_started)
    if not release or not any(each.release and each.release.path == release.path for each in tried):
        return None
    return next((f"{release.path}/{path}" for path in written_in(container, release)), None)


def _first_start(container: Container, store: JobStore) -> float | None:
    """Finds when the job first ran, also if it has been removed since."""
    last = store.run()
    names = container.shell.read(_LIST_RUNS(store.logs, _REMOVED, store.name), "listing the logs", limit=64 << 20)
    starts = filter(None, map(_start_of, [*names.split(), last.id if last else ""]))
    return min(starts, default=last.at if last else None)


def remember_removal(container: Container, store: JobStore) -> None:
    """Keeps the name of the job's first run, if files of its runs will outlast its records."""
    history, began = store.history(), _first_start(container, store)
    deployment = history.numbered(history.last_started) or history.current
    if began and deployment and _newer_than(container, store, deployment, began):
        name = time.strftime("%Y%m%dT%H%M%SZ-job-", time.gmtime(began)) + f"{int(began % 1 * 0x10000):04x}"
        script = program("mkdir", "-p", _REMOVED) + REPLACE_FILE(f"{_REMOVED}/{store.name}", f"{name}\n")
        container.shell.write(script, "recording the removal", container.settings.probe_timeout)


def earlier_work(container: Container, store: JobStore, deployment: Deployment) -> str | None:
    """Names one such file of any earlier run."""
    began = _first_start(container, store)
    if began is None:
        return None
    return _newer_than(container, store, deployment, began) or _in_release(container, store, deployment.release)


def written_by(container: Container, store: JobStore, run: Run, deployment: Deployment) -> str | None:
    """Names one such file of this run."""
    own = store.history().numbered(run.deployment)
    same_release = own and own.release and deployment.release and own.release.path == deployment.release.path
    found = _newer_than(container, store, deployment, _start_of(run.id) or run.at)
    return found or (_in_release(container, store, deployment.release) if same_release else None)


def how_to_share(
    container: Container, store: JobStore, deployment: Deployment, said: str
) -> tuple[str, NextStep] | None:
    """Gives the advice and the command that bring along what the job wrote in an earlier release.

    `said` is what a failed start printed last. It must tell of a missing file, or name one of those.
    """
    own = deployment.release
    earlier = (each.release for each in reversed(store.history().deployments) if each.release and each.proved)
    for release in {each.path: each for each in earlier if own and each.path != own.path}.values():
        folders = sorted({path.partition("/")[0] for path in written_in(container, release)})
        if own and folders and (_MISSING.search(said) or any(f"{name}/" in said for name in folders)):
            shared = f"{own.dest}/shared"
            copy = ["cp", "-an", *(f"{release.path}/{name}" for name in folders), f"{shared}/"]
            script = f"{shlex.join(['mkdir', '-p', shared])} && {shlex.join(copy)}"
            advice = (
                f"What the job wrote lies in {release.path}. Add {', '.join(folders)} to gpu_deploy_shared, copy it to "
                f"{shared} with this command as root on the node, and deploy again."
            )
            command = shlex.join(["pct", "exec", str(container.vmid), "--", "sh", "-c", script])
            return advice, next_step("on the node", command=command)
    return None
