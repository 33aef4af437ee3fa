"""A Proxmox container's config file, as plain values."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

_ENTRY = re.compile(r"([\w.-]+)\s*[:=]\s*(.*)")
_GPU_DEVICE = re.compile(r"/dev/nvidia([0-9]{1,3})")
_STATIC_ADDRESS = re.compile(r"(?:^|,)ip=([0-9.]+)/")


class ContainerConfig(NamedTuple):
    vmid: int
    name: str
    minors: tuple[int, ...]
    address: str | None


def gpu_minors(entries: Iterable[tuple[str, str]]) -> tuple[int, ...]:
    """The N of each /dev/nvidia<N> that is passed through, as devN or as a raw mount."""
    paths = []
    for key, value in entries:
        if re.fullmatch(r"dev[0-9]+", key):
            paths += [part.strip().removeprefix("path=") for part in value.split(",")]
        elif key == "lxc.mount.entry":
            paths += value.split()[:1]
    return tuple(sorted({int(found[1]) for found in map(_GPU_DEVICE.fullmatch, paths) if found}))


def parse_config(vmid: int, text: str) -> ContainerConfig:
    entries = []
    for line in map(str.strip, text.split("\n")):
        if line.startswith("["):  # pending changes and snapshots are not live
            break
        found = _ENTRY.fullmatch(line)
        if found:
            entries.append((found[1], found[2]))
    addresses = [_STATIC_ADDRESS.search(value) for key, value in entries if re.fullmatch(r"net[0-9]+", key)]
    return ContainerConfig(
        vmid=vmid,
        name=dict(entries).get("hostname") or f"CT{vmid}",
        minors=gpu_minors(entries),
        address=next((found[1] for found in addresses if found), None),
    )
