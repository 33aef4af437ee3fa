"""What git knows about a source folder."""

from __future__ import annotations

import os
import subprocess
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


def _git(folder: str, *arguments: str, may_fail: bool = False) -> _Answer:
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_GIT_HOOKS}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            env=environment,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GpuOpsError(
            "bad_source", f"{folder} is in a git checkout, and git did not run: {error}", "Install git."
        ) from None
    if done.returncode and not may_fail:
        # Shipping the folder anyway would ship what git ignores, which is where secrets are.
        raise GpuOpsError(
            "bad_source", f"git {arguments[0]} failed: {os.fsdecode(done.stderr)}", "Make git work in that folder."
        )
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
    return above == folder or not _git(folder, "check-ignore", "-q", ".", may_fail=True).succeeded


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
    answer = _git(folder, "rev-parse", "--verify", "HEAD", may_fail=True)
    return answer.text.strip() if answer.succeeded else None
