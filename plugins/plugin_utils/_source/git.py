"""What git knows about a source folder."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ...module_utils._core.failure import GpuOpsError

_SECONDS = 120
_SET_BY_GIT_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_SUBMODULE_MODE = "160000"


class _Answer(NamedTuple):
    succeeded: bool
    text: str
    warned: bool

    @property
    def records(self) -> list[str]:
        return self.text.split("\0")[:-1]


class Listed(NamedTuple):
    """A path that git tracks, or would track if it were added."""

    name: str
    is_submodule: bool = False
    is_sparse: bool = False  # a sparse checkout leaves it out
    by_git: bool = True  # false for a path that was only found in a plain folder


def _git(folder: str, *arguments: str, passing: Collection[int] = (0,), given: str = "") -> _Answer:
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_GIT_HOOKS}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            input=os.fsencode(given),
            capture_output=True,
            timeout=_SECONDS,
            env=environment,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        seen = f"git is needed for a checkout, a .gitignore or gpu_deploy_exclude, and it did not run: {error}"
        raise GpuOpsError("bad_source", seen, "Install git on the machine that runs Ansible.") from None
    if done.returncode not in passing:
        # Shipping the folder anyway would ship what git ignores, which is where secrets are.
        raise GpuOpsError("bad_source", f"git failed: {os.fsdecode(done.stderr)}", "Make git work in that folder.")
    return _Answer(not done.returncode, os.fsdecode(done.stdout), bool(done.stderr))


def is_top(folder: str) -> bool:
    """Whether the folder is the top of a checkout or of a submodule."""
    return os.path.exists(os.path.join(folder, ".git"))


def lists_files_of(folder: str) -> bool:
    """Whether the folder lies in a checkout that does not ignore it, as it would build output."""
    above = folder
    while not is_top(above):
        if above == os.path.dirname(above):
            return False
        above = os.path.dirname(above)
    return above == folder or not _git(folder, "check-ignore", "-q", ".", passing=(0, 1, 128)).succeeded


def _listed(record: str) -> Listed:
    """Parses "? <name>" for an untracked path, or "<tag> <mode> <hash> <stage><tab><name>"."""
    tag, rest = record[0], record[2:]
    if tag == "?":
        return Listed(rest.rstrip("/"))
    return Listed(rest.partition("\t")[2], rest.startswith(_SUBMODULE_MODE), tag == "S")


def files(folder: str) -> tuple[list[Listed], bool]:
    """All that git does not ignore, and whether it warned, as it does when it passes over an unreadable folder."""
    answer = _git(folder, "ls-files", "-z", "-t", "--stage", "--others", "--exclude-standard")
    return [_listed(record) for record in answer.records], answer.warned


def ignored(folder: str) -> set[str]:
    """The ignored paths. A folder stands for all that is in it."""
    answer = _git(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return {record.rstrip("/") for record in answer.records}


def edited(folder: str) -> list[str]:
    """The paths below the folder that differ from the commit."""
    prefix = _git(folder, "rev-parse", "--show-prefix").text.removesuffix("\n")
    status = _git(folder, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", ".")
    return [record[3:].removeprefix(prefix).rstrip("/") for record in status.records]


def revision(folder: str) -> str | None:
    """The commit that is checked out, if there is one yet."""
    answer = _git(folder, "rev-parse", "--verify", "HEAD", passing=(0, 128))
    return answer.text.strip() if answer.succeeded else None


def _ignored_among(
    names: Collection[str], lines: Sequence[str], work_tree: str | None, folders: Sequence[str]
) -> set[str]:
    """Asks git in a scratch repository, so that neither an index nor the user's own settings have a say."""
    with tempfile.TemporaryDirectory(prefix="gpuops-") as scratch:
        repository, empty, rules = (os.path.join(scratch, name) for name in ("git", "tree", "rules"))
        _git(scratch, "init", "--quiet", "--bare", "--template=", repository)
        Path(rules).write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        for folder in ("", *folders):  # git looks on the disk to learn whether a path is a folder
            os.makedirs(os.path.join(empty, folder), exist_ok=True)
        options = ["-c", f"core.excludesFile={rules}", "-c", "core.ignoreCase=false", f"--git-dir={repository}"]
        command = [*options, "--work-tree=.", "check-ignore", "--no-index", "--stdin", "-z"]
        # Without ./ a name that begins with a colon would be an instruction to git.
        answer = _git(work_tree or empty, *command, passing=(0, 1), given="".join(f"./{name}\0" for name in names))
    return {record[2:] for record in answer.records}


def matching(lines: Sequence[str], names: Collection[str], folders: Sequence[str]) -> set[str]:
    """Those of the paths that a .gitignore of these lines ignores. `folders` says which of them are folders."""
    return _ignored_among(names, lines, None, folders) if lines and names else set()


def ignored_without_checkout(root: str, names: Collection[str]) -> set[str]:
    """Those of the paths below a plain folder that its .gitignore files ignore."""
    return _ignored_among(names, (), root, ()) if names else set()
