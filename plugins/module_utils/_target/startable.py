"""What would keep Proxmox from starting a container, or from giving it its devices."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence

from .._core.mask import shorten_end
from .._core.text import decode
from .._linux.child import Output, TimedOut, run_on_node
from .._linux.files import read_file
from .._linux.spawn import PATH
from .ctconfig import MOUNT_KEY, Entry, devices, property_list

# The versions of the package pve-container that brought devN keys (Proxmox VE 8.1), and their hot-plugging (9).
KNOWS_DEVICES, HOT_PLUGS_DEVICES = (5, 0, 7), (6, 0, 4)
_START_HOOKS = ("lxc.hook.pre-start", "lxc.hook.pre-mount", "lxc.hook.mount", "lxc.hook.autodev")


def proxmox_version(timeout: float) -> tuple[int, ...]:
    """Reads the version of the package pve-container. It is empty if dpkg does not know it."""
    status, text = _ask(["dpkg-query", "--show", "--showformat=version ${Version}", "pve-container"], "dpkg", timeout)
    found = re.search(r"version ([0-9]+)\.([0-9]+)[.-]([0-9]+)", "" if status else text)
    return tuple(map(int, found.groups())) if found else ()


def why_too_old(version: tuple[int, ...]) -> str | None:
    """Says why devN keys cannot be used. An older Proxmox ignores them, and starts the container without its GPUs."""
    if version >= KNOWS_DEVICES:
        return None
    has = (
        f"has pve-container {'.'.join(map(str, version))}" if version else "does not show its version of pve-container"
    )
    return f"attaching needs the devN keys of Proxmox VE 8.1 (pve-container 5.0.7), and the node {has}"


def ha_state(vmid: int) -> str | None:
    """Reads the state in which HA keeps a container. None if HA leaves the container alone."""
    resources = decode(read_file("/etc/pve/ha/resources.cfg"))
    section = re.search(rf"^ct: *{vmid}[ \t]*$((?:\n[ \t]+\S.*)*)", resources, re.MULTILINE)
    state = dict(re.findall(r"\n\s+(state) +(\w+)", section[1])).get("state", "started") if section else "ignored"
    return None if state == "ignored" else state


def hook_refusal(entries: Sequence[Entry]) -> str | None:
    """Says why LXC's NVIDIA hook would abort the start of a container with these lines."""
    if ("unprivileged", "1") not in entries:
        return "LXC's NVIDIA hook refuses a privileged container"
    if not shutil.which("nvidia-container-cli", path=PATH):
        return "LXC's NVIDIA hook needs nvidia-container-cli, which the node does not have"
    return None


def missing_sources(entries: Sequence[Entry], to_be_made: Collection[str], timeout: float) -> list[str]:
    """Describes each line that needs something the node cannot give. Paths in `to_be_made` count as present."""
    found = ["it is a template, which Proxmox does not start"] if ("template", "1") in entries else []
    found += _offline_storages(entries, timeout)
    for key, value in entries:
        path = _required_path(key, value, timeout)
        bridge = property_list(value).get("bridge") if re.fullmatch(r"net[0-9]+", key) else None
        if bridge and not os.path.exists(f"/sys/class/net/{bridge}/mtu"):  # Proxmox's own test
            found.append(f"{key} names the bridge {bridge}, which the node does not have")
        elif not path.startswith("/") or path in to_be_made:
            continue
        elif not os.path.exists(path):
            found.append(f"{key} names {path}, which the node does not have")
        elif key in ("hookscript", *_START_HOOKS) and (fault := _why_it_cannot_run(path)):
            found.append(f"{key} names {path}, {fault}")
    return found


def passed_twice(entries: Sequence[Entry]) -> list[str]:
    """Describes each devN whose file another line brings too. Proxmox makes that file last, and it must be new."""
    return [
        f"{device.path} is passed through twice, also by `{key}: {value}`"
        for number, entry in enumerate(entries)
        for device in devices([entry])
        if not device.raw
        for other, (key, value) in enumerate(entries)
        if other != number
        for each in devices([(key, value)])
        if (each.target == device.target and (each.raw or other > number)) or each.covers(device)
    ]


def _required_path(key: str, value: str, timeout: float) -> str:
    words = value.split()
    if re.fullmatch(r"(dev|mp)[0-9]+", key):
        default_key = "path" if key.startswith("dev") else "volume"
        return property_list(value, default_key).get(default_key, "")
    if key == MOUNT_KEY and len(words) > 3:
        options = property_list(words[3])
        is_required = "optional" not in options and ("bind" in options or "rbind" in options)
        return words[0].replace(r"\040", " ") if is_required else ""
    if key in _START_HOOKS and words:
        return words[0].rstrip(";")
    if key == "hookscript":
        status, text = _ask(["pvesm", "path", value], "pvesm", timeout)
        return "" if status else text.strip().rpartition("\n")[2]  # Perl may warn first
    return value if key == "lxc.include" else ""


def _why_it_cannot_run(path: str) -> str | None:
    if not os.path.isfile(path) or not os.access(path, os.X_OK):
        return "which is not executable"
    interpreter = re.match(r"#![ \t]*(/[^ \t\n]+)", decode(read_file(path, 256)))
    if interpreter and not os.path.exists(interpreter[1]):
        return f"whose interpreter {interpreter[1]!r} is missing"
    return None


def _offline_storages(entries: Sequence[Entry], timeout: float) -> Iterator[str]:
    """Asks Proxmox to list each storage, for which it activates the storage just as for a start."""
    users = {}
    for key, value in entries:
        volume = re.match(r"([A-Za-z][\w.-]*):", property_list(value, "volume").get("volume", ""))
        if volume and re.fullmatch(r"rootfs|mp[0-9]+|hookscript", key):
            users[volume[1]] = key
    for storage, key in users.items():
        status, text = _ask(["pvesm", "list", storage], f"pvesm.{storage}", timeout)
        if status:
            yield f"{key} is on the storage {storage}, which Proxmox cannot use ({shorten_end(text.strip(), 200)})"


def _ask(argv: Sequence[str], slot: str, timeout: float) -> Output:
    try:
        return run_on_node(argv, f"node.{slot}", timeout)
    except TimedOut as error:
        return Output(124, str(error))
