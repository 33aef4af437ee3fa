"""What a source folder on the controller consists of."""

from __future__ import annotations

import glob
import hashlib
import json
import os
import re
import stat
import subprocess
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.settings import Settings

_NEVER_SHIPPED = (".git", "__pycache__")
_GIT_SECONDS = 120
_SET_BY_GIT_HOOKS = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


class Entry(NamedTuple):
    name: str  # in the archive
    kind: str  # f, l or d
    mode: int
    content: str = ""  # a file's hash or a link's target
    path: str = ""  # on the controller
    size: int = 0
    modified: int = 0


def resolve(src: str) -> str:
    """A relative source starts where Ansible was run. An installed playbook's own folder would be of no use."""
    return os.path.realpath(os.path.expanduser(src))


def _git(folder: str, *arguments: str, may_fail: bool = False) -> str | None:
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_GIT_HOOKS}
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", "-C", folder, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            env=environment,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise GpuOpsError(
            "bad_source", f"{folder} is in a git checkout, and git did not run: {error}", "Install git."
        ) from None
    if done.returncode and not may_fail:
        # Shipping the folder regardless would ship what git ignores, which is where secrets are.
        raise GpuOpsError(
            "bad_source", f"git {arguments[0]} failed: {os.fsdecode(done.stderr)}", "Make git work in that folder."
        )
    return None if done.returncode else os.fsdecode(done.stdout)


def _in_checkout(folder: str) -> bool:
    """Not so for a folder that its checkout ignores, such as build output."""
    above = folder
    while not os.path.exists(os.path.join(above, ".git")):
        if above == os.path.dirname(above):
            return False
        above = os.path.dirname(above)
    return above == folder or _git(folder, "check-ignore", "-q", ".", may_fail=True) is None


def _excluded(name: str, patterns: Sequence[str]) -> bool:
    """As in .gitignore, a pattern with a slash in it starts at the top, and one without fits at any depth."""
    parts = name.split("/")
    for pattern in (re.sub(r"^\./", "/", each).removeprefix("**/").rstrip("/") for each in patterns):
        candidates = ["/".join(parts[: depth + 1]) for depth in range(len(parts))] if "/" in pattern else parts
        if any(fnmatchcase(candidate, pattern.lstrip("/")) for candidate in candidates):
            return True
    return False


def _names(root: str, below: str, patterns: Sequence[str], by_git: bool) -> Iterator[str]:
    folder = os.path.join(root, below)
    if by_git:
        listed = (_git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard") or "").split("\0")[:-1]
    else:
        listed = os.listdir(folder)
    for name in (os.path.join(below, each.rstrip("/")) for each in listed):
        path = os.path.join(root, name)
        if _excluded(name, patterns) or not os.path.lexists(path):
            continue
        yield name
        if os.path.isdir(path) and not os.path.islink(path):
            is_checkout = os.path.exists(os.path.join(path, ".git"))  # a submodule, or a clone inside the source
            if is_checkout or not by_git:
                yield from _names(root, name, patterns, is_checkout)


def _entry(name: str, path: str) -> Entry | None:
    found = os.lstat(path)
    mode = found.st_mode & 0o777
    if stat.S_ISLNK(found.st_mode):
        return Entry(name, "l", 0o777, os.readlink(path))
    if stat.S_ISDIR(found.st_mode):
        return Entry(name, "d", mode)
    return Entry(name, "f", mode, "", path, found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


def _hashed(entries: Sequence[Entry], max_mib: int) -> list[Entry]:
    """The size is checked first, so that a stray checkpoint is not read at all."""
    total = sum(each.size for each in entries)
    if total > max_mib << 20:
        largest = sorted((each for each in entries if each.size), key=lambda each: -each.size)[:5]
        named = ", ".join(f"{each.name} ({each.size / 2**20:.1f} MiB)" for each in largest)
        raise GpuOpsError(
            "source_too_large", f"the source is {total / 2**20:.1f} MiB, over the limit of {max_mib}; largest: {named}"
        )
    return [each._replace(content=sha256_of(each.path)) if each.kind == "f" else each for each in entries]


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _with_parents(names: set[str]) -> list[str]:
    return sorted(names | {name.rsplit("/", up)[0] for name in names for up in range(1, name.count("/") + 1)})


def _left_out(settings: Settings) -> tuple[str, ...]:
    return (*_NEVER_SHIPPED, *settings.deploy.exclude, *(f"/{glob.escape(each)}" for each in settings.deploy.shared))


def _is_dirty(root: str, settings: Settings) -> bool:
    """Only what is shipped counts."""
    prefix = (_git(root, "rev-parse", "--show-prefix") or "").removesuffix("\n")
    edits = _git(root, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", ".") or ""
    names = (line[3:].removeprefix(prefix).rstrip("/") for line in edits.split("\0")[:-1])
    return any(not _excluded(name, _left_out(settings)) for name in names)


def _tree_entries(root: str, settings: Settings, by_git: bool) -> list[Entry]:
    names = _with_parents(set(_names(root, "", _left_out(settings), by_git)))
    entries = {name: entry for name in names if (entry := _entry(name, os.path.join(root, name)))}
    if all(each.kind == "d" for each in entries.values()):
        raise GpuOpsError("bad_source", f"{root} holds no file to deploy, once ignored and excluded ones are left out")
    for name in _with_parents(set(settings.deploy.shared)):
        link = Entry(name, "l", 0o777, "../" * (name.count("/") + 2) + f"shared/{name}")
        entries.setdefault(name, link if name in settings.deploy.shared else Entry(name, "d", 0o755))
    for name in entries:
        parent = entries.get(os.path.dirname(name))
        if parent and parent.kind != "d":
            raise GpuOpsError("bad_source", f"{name} lies below {parent.name}, which is not a folder in the source")
    return _hashed([entries[name] for name in sorted(entries)], settings.deploy.max_mib)


def describe_tree(settings: Settings) -> dict[str, Any]:
    root = resolve(settings.deploy.src or "")
    if not os.path.isdir(root):
        raise GpuOpsError("bad_source", f"gpu_deploy_src is {root}, which is not a folder")
    by_git = _in_checkout(root)
    entries = _tree_entries(root, settings, by_git)
    manifest = {
        each.name: f"l:{each.content}"
        if each.kind == "l"
        else f"{each.kind}:{each.mode:04o}:{each.content}".rstrip(":")
        for each in entries
    }
    revision = _git(root, "rev-parse", "--verify", "HEAD", may_fail=True) if by_git else None
    return {
        "id": hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:12],
        "manifest": manifest,
        "revision": revision.strip() if revision else None,
        "dirty": by_git and _is_dirty(root, settings),
        "entries": entries,
    }


def describe_file(src: str, max_mib: int) -> Entry:
    path = resolve(src)
    entry = _entry(src, path) if os.path.exists(path) else None
    if entry is None or entry.kind != "f":
        raise GpuOpsError("bad_source", f"gpu_deploy_files names {path}, which is not a file")
    return _hashed([entry], max_mib)[0]
