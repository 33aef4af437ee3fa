"""A Proxmox container's config file, as plain values. No I/O."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

Entry = tuple[str, str]  # a line's key and value

MOUNT_KEY = "lxc.mount.entry"
HOOK_ENVIRONMENT_KEYS = ("lxc.environment", "lxc.environment.hooks")
_ENTRY = re.compile(r"([\w.-]+)\s*[:=]\s*(.*)")
_GPU_DEVICE = re.compile(r"/dev/nvidia([0-9]{1,3})")
_STATIC_ADDRESS = re.compile(r"(?:^|,)ip=([0-9.]+)/")


class ContainerConfig(NamedTuple):
    """The config that a container runs with, and the changes that wait for its next start."""

    vmid: int
    name: str
    minors: tuple[int, ...]  # of the GPUs that have a line of their own
    address: str | None  # the first static one
    entries: Sequence[Entry] = ()  # each lxc.include is followed by the lines that it brings
    pending: Sequence[Entry] = ()

    @property
    def unprivileged(self) -> bool:
        """Whether its root is an ordinary user of the node."""
        return ("unprivileged", "1") in self.entries

    @property
    def lock(self) -> str | None:
        """What Proxmox has locked it for, such as a backup."""
        return dict(self.entries).get("lock")

    @property
    def next_entries(self) -> list[Entry]:
        """The lines that the container will start with next time, if pending raw lines are applied too."""
        keys = {key: value for key, value in self.pending if not key.startswith("lxc.")}
        deleted = [key.lstrip("!") for key in property_list(keys.pop("delete", ""))]
        kept = [(key, value) for key, value in self.entries if key not in keys and key not in deleted]
        return [*kept, *keys.items(), *(entry for entry in self.pending if entry[0].startswith("lxc."))]


class Device(NamedTuple):
    """A line that passes a device of the node through: a devN, or a raw mount."""

    key: str
    path: str  # the node's device. A mounted copy of one of NVIDIA's is known by its name in the container
    options: dict[str, str]
    source: str  # the file or folder on the node
    target: str  # in the container

    def covers(self, other: Device) -> bool:
        """Whether this is the mount of a folder that the other device lies in."""
        return self.raw and other.target.startswith(f"{self.target}/")

    @property
    def raw(self) -> bool:
        """Whether it is a mount that Proxmox hands to LXC unchanged."""
        return self.key == MOUNT_KEY

    @property
    def optional(self) -> bool:
        """Whether the container starts without the device."""
        return "optional" in self.options

    @property
    def minor(self) -> int | None:
        """The N of /dev/nvidia<N>, or None for any other device."""
        found = _GPU_DEVICE.fullmatch(self.path)
        return int(found[1]) if found else None


class NvidiaHook(NamedTuple):
    """What LXC's NVIDIA hook is told to pass through."""

    gpus: list[str]  # "all", or the node's indexes, UUIDs or PCI addresses
    capabilities: list[str]

    @property
    def gives_cuda(self) -> bool:
        """Whether it brings CUDA, and not only nvidia-smi."""
        return "compute" in self.capabilities or self.capabilities == ["all"]


def property_list(value: str, default_key: str | None = None) -> dict[str, str]:
    """Reads `a=1,b`. A part without `=` is the value of `default_key`, or without one a flag."""
    parts = (part.strip().partition("=") for part in value.split(",") if part.strip())
    return dict((default_key, key) if default_key and not equals else (key, rest) for key, equals, rest in parts)


def devices(entries: Iterable[Entry]) -> list[Device]:
    """Lists the lines that pass a device through, in their order."""
    found = []
    for key, value in entries:
        if re.fullmatch(r"dev[0-9]+", key):
            options = property_list(value, "path")
            path = options.pop("path", "")
            found.append(Device(key, path, options, path, path))
        elif key == MOUNT_KEY and len(words := value.split()) > 1:
            source, target = words[0], posixpath.normpath(f"/{words[1].lstrip('/')}")
            is_copy = target.startswith("/dev/nvidia") and not source.startswith("/dev/nvidia")
            if is_copy or f"{source}/".startswith("/dev/"):
                options = property_list("".join(words[3:4]))
                found.append(Device(key, target if is_copy else source, options, source, target))
    return found


def gpu_minors(entries: Iterable[Entry]) -> tuple[int, ...]:
    """Lists the N of each /dev/nvidia<N> that is passed through, as devN or as a raw mount."""
    return tuple(sorted({device.minor for device in devices(entries) if device.minor is not None}))


def is_nvidia_hook(entry: Entry) -> bool:
    """Whether the line calls LXC's NVIDIA hook."""
    key, value = entry
    return key == "lxc.hook.mount" and posixpath.basename(value.partition(" ")[0]) == "nvidia"


def nvidia_hook(entries: Sequence[Entry]) -> NvidiaHook | None:
    """Returns what LXC's NVIDIA hook passes through. None if there is no such hook, or if it is given no GPU."""
    if not any(map(is_nvidia_hook, entries)):
        return None
    assignments = (value.strip("\"'").partition("=") for key, value in entries if key in HOOK_ENVIRONMENT_KEYS)
    environment = {name: value for name, _equals, value in assignments}
    gpus = environment.get("NVIDIA_VISIBLE_DEVICES", "")
    if gpus in ("", "none", "void"):
        return None
    capabilities = environment.get("NVIDIA_DRIVER_CAPABILITIES") or "utility"
    return NvidiaHook(list(property_list(gpus)), list(property_list(capabilities)))


def may_pass_more_gpus(entries: Sequence[Entry]) -> bool:
    """Whether the config may pass GPUs through that only its node can name: by the hook, or in an included file."""
    return nvidia_hook(entries) is not None or any(key == "lxc.include" for key, _value in entries)


def static_addresses(entries: Iterable[Entry]) -> dict[str, str | None]:
    """Lists the IPv4 address of each netN. It is None where the config gives none, as with DHCP."""
    networks = {key: _STATIC_ADDRESS.search(value) for key, value in entries if re.fullmatch(r"net[0-9]+", key)}
    return {key: found[1] if found else None for key, found in networks.items()}


def parse_entries(text: str) -> list[Entry]:
    """Parses the `key: value` and `key = value` lines of a text."""
    lines = (_ENTRY.fullmatch(line.strip()) for line in text.split("\n"))
    return [(found[1], found[2]) for found in lines if found]


def parse_config(
    vmid: int, text: str, with_includes: Callable[[list[Entry]], list[Entry]] = lambda entries: entries
) -> ContainerConfig:
    """Reads a config. `with_includes` adds the lines of the files that it includes. Snapshots are left out."""
    live, *sections = re.split(r"^[ \t]*\[", text, flags=re.MULTILINE)
    entries = with_includes(parse_entries(live))
    pending = next((section for section in sections if section.lower().startswith("pve:pending]")), "")
    return ContainerConfig(
        vmid=vmid,
        name=dict(entries).get("hostname") or f"CT{vmid}",
        minors=gpu_minors(entries),
        address=next(filter(None, static_addresses(entries).values()), None),
        entries=entries,
        pending=parse_entries(pending),
    )
