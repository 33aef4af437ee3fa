"""Finds a full disk among those that a job writes to."""

from __future__ import annotations

import re

from .._core.mask import shorten
from .._linux.script import ShellFunction
from .._target.container import Container
from .deployment import Deployment

_LEAST_FREE_BYTES = 1 << 20
_LINE = re.compile(r"^([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20}) ([0-9]{1,20}) (/.*)$", re.MULTILINE)
# A read-only data set has no free space, and needs none. A file server that does not answer is left out.
_PRINT_SPACE = ShellFunction("""
    print_space() (
      work=$1 shared=$2
      set -- "$work"
      [ -z "$shared" ] || set -- "$@" "$shared" "$shared"/*
      while read -r _ point _; do
        case $point in "${shared:-none}"/*) set -- "$@" "$point";; esac
      done </proc/self/mounts
      timeout 5 find -L "$@" -maxdepth 0 -writable -exec stat -f -c '%S %b %a %c %d %n' {} + 2>/dev/null || :
    )""")


def why_full(container: Container, deployment: Deployment, workdir: str) -> str | None:
    """Says which disk is full, under the job's working folder or its shared paths."""
    shared = f"{deployment.release.dest}/shared" if deployment.release else ""
    said = container.shell.read(_PRINT_SPACE(workdir, shared), "looking at the free space")
    for *numbers, path in _LINE.findall(said):
        block_bytes, blocks, free_blocks, inodes, free_inodes = map(int, numbers)
        if free_blocks * block_bytes < min(_LEAST_FREE_BYTES, blocks * block_bytes / 100):
            return f"the disk of {shorten(path, 200)} is full"
        if inodes and not free_inodes:
            return f"the disk of {shorten(path, 200)} is full: it has no inode left"
    return None
