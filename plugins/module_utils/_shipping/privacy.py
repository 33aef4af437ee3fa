"""Keeps a job's files from other users, and its secrets out of releases and output."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.manifest import Manifest
from .._core.text import some_of
from .._jobs.deployment import Deployment
from .._jobs.history import History
from .._jobs.store import MAKE_STORE, JobStore
from .._linux.script import ShellFunction
from .._target.container import Container
from .._target.secrets import ENV_COPIES, MOST_ENV_BYTES, is_env_file, learn_secrets
from .releases import Releases
from .single_files import Files

# The mode of the records' folder says that this was done, so that a folder which the user opens again stays open.
_CLOSE_DEST = ShellFunction(r"""
    close_dest() (
      dest=$1 owner=$2
      shift 2
      [ "$(stat -c %a "$dest/.gpuops" 2>/dev/null)" != 700 ] || exit 0
      for release; do chmod go= "$release"; echo closed; done
      if [ -d "$dest/shared" ] && [ ! -L "$dest/shared" ]; then
        { chown "$owner" "$dest/shared" && chmod go= "$dest/shared"; } 2>/dev/null || echo refused
      fi
      mkdir -p "$dest/.gpuops"
      chmod 700 "$dest/.gpuops"
    )""")

_KEEP_ENV_FILES = ShellFunction(r"""
    keep_env_files() (
      copies=$1 most=$2
      shift 2
      umask 077
      mkdir -p "$copies"
      for file; do
        [ -f "$file" ] || continue
        copy=$copies/$(head -c "$most" "$file" | sha256sum | cut -c -64)
        [ -e "$copy" ] || { head -c "$most" "$file" >"$copies/new"; mv "$copies/new" "$copy"; }
      done
    )""")


def close_dest(container: Container, releases: Releases, history: History, owner: str) -> None:
    """Closes the existing releases and shared paths to all but the job's user and root, once.

    The user is that of the last run, which may still be alive. `owner` counts only if there is none.
    """
    records, dest = releases.records(), releases.dest
    last = history.numbered(history.last_started) or history.current
    in_use = records.get(last.release.name) if last and last.release else None
    script = _CLOSE_DEST(dest, in_use.owner if in_use else owner, *(each.release.path for each in records.values()))
    said = container.shell.write(script, f"closing {dest} to other users")
    if "closed" in said:
        container.outcome.note(
            f"Only the job's user and root can now read the releases and shared paths in {dest}. "
            "If another user needs them, open them with chmod. No deploy undoes that."
        )
    if "refused" in said:
        container.outcome.note(f"Other users can read {dest}/shared, since the container may not change its owner.")


def take_out_home(container: Container, releases: Releases, home: Sequence[str]) -> None:
    """Deletes the play's own files and output from the releases that were shipped with them."""
    records = releases.records().values() if home else ()
    deleted = sorted({path for record in records for path in releases.take_out(record, set(home))})
    if deleted:
        container.outcome.changed = True
        container.outcome.note(
            f"Deleted from the releases in {releases.dest}, since it is not code: {some_of(deleted, 10)}. "
            "Replace any password, key or webhook that was in there."
        )


def keep_env_files(container: Container, store: JobStore, deployment: Deployment, manifest: Manifest) -> None:
    """Has the values of a deployment's .env files masked, now and for as long as the job has logs.

    Every call reads the copies. It cannot read the files themselves, which may lie on a mount that hangs.
    """
    by_source = {spec.dest for spec in container.settings.deploy.files if is_env_file(spec.src)}
    single = [file for file in deployment.files if file.dest in by_source or is_env_file(file.dest)]
    paths = [path for file in single for path in (file.dest, Files(container, store).copy_of(file))]
    if release := deployment.release:
        paths += [f"{release.path}/{name}" for name in manifest if is_env_file(name)]
    if paths:
        script = MAKE_STORE(store.folder) + _KEEP_ENV_FILES(f"{store.folder}/{ENV_COPIES}", MOST_ENV_BYTES, *paths)
        container.shell.write(script, "recording what to mask", container.settings.deploy.transfer_timeout)
        learn_secrets(container.shell)
