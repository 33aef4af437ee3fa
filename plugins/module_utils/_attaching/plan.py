"""Which lines of a container's config give it GPUs, and what they are to become."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Sequence

from .._core.failure import GpuOpsError
from .._gpu.devices import CONTROL, UVM, major_of
from .._gpu.node_boot import modprobe_options
from .._target.ctconfig import HOOK_ENVIRONMENT_KEYS, ContainerConfig, Device, Entry, devices, is_nvidia_hook
from .._target.driver_mount import DRIVER_MOUNT
from .._target.gpu_sources import mounts_driver_file
from .._target.pve import with_includes
from .._target.startable import missing_sources

UVM_TOOLS = f"{UVM}-tools"
_ALLOW_KEYS = ("lxc.cgroup2.devices.allow", "lxc.cgroup.devices.allow")
# The cards have a fixed major. The driver's other devices get theirs from the kernel's two free ranges at each load.
_MAY_BE_NVIDIAS = {str(major) for major in (195, *range(234, 255), *range(384, 512))}


def is_managed(device: Device) -> bool:
    """Whether the device is a card, or another device that CUDA needs. Other devN keys are the user's own."""
    return device.minor is not None or device.path in (CONTROL, UVM, UVM_TOOLS)


def _allowed_major(entry: Entry) -> str | None:
    """Returns the major number in a rule that allows devices, or None for any other line."""
    key, value = entry
    return re.split(r"[\s:]+", f"{value} ")[1] if key in _ALLOW_KEYS else None


def _is_raw_gpu_line(entry: Entry) -> bool:
    """Whether a raw line gives GPUs, and so cannot stay beside devN keys."""
    key, value = entry
    if key == "lxc.include":
        return any(_is_raw_gpu_line(line) for line in with_includes([entry])[1:] if line[0] != key)
    if key in _ALLOW_KEYS:  # under such a rule, the root of a privileged container can make any card's file
        return _allowed_major(entry) in (str(major_of(CONTROL)), str(major_of(UVM)))
    if key in HOOK_ENVIRONMENT_KEYS:
        return value.strip("\"'").startswith(("NVIDIA_VISIBLE_DEVICES=", "NVIDIA_DRIVER_CAPABILITIES="))
    return is_nvidia_hook(entry) or any(device.raw and modprobe_options(device.path) for device in devices([entry]))


def raw_gpu_lines(entries: Sequence[Entry]) -> list[Entry]:
    """Lists the raw lines that attaching replaces."""
    everything = with_includes(list(entries))
    has_hook, mounts = any(map(is_nvidia_hook, everything)), devices(everything)

    def is_replaced(entry: Entry) -> bool:
        if mounts_driver_file(entry):  # in an attached container, such a line is not worth a restart
            return DRIVER_MOUNT not in entries
        if any(mount.covers(device) for mount in mounts for device in devices([entry])):
            return False  # Proxmox could not make a devN's file in the mounted folder
        # Without LXC's hook, NVIDIA's variables are the user's own.
        return _is_raw_gpu_line(entry) and (has_hook or entry[0] not in HOOK_ENVIRONMENT_KEYS)

    return list(filter(is_replaced, entries))


def gpu_lines(entries: Sequence[Entry]) -> list[Entry]:
    """Lists all the lines that attaching may add, change or remove."""
    keys = {device.key for device in devices(entries) if not device.raw and modprobe_options(device.path)}
    raw = raw_gpu_lines(entries)
    return [entry for entry in entries if entry[0] in keys or entry in raw or entry == DRIVER_MOUNT]


def require_convertible(entries: Sequence[Entry]) -> None:
    """Fails if devN keys could not take the place of the raw lines."""
    raw = raw_gpu_lines(entries)
    for entry in raw:
        # Other containers may include the same file, so it is not edited.
        for line in with_includes([entry])[1:]:
            is_for_gpus = _is_raw_gpu_line(line) or mounts_driver_file(line) or _allowed_major(line) in _MAY_BE_NVIDIAS
            if line[0] != "lxc.include" and not is_for_gpus:
                seen = f"the included {entry[1]} passes GPUs through, and also has {': '.join(line)}"
                raise GpuOpsError("bad_input", seen, "Move its NVIDIA lines to a file of their own, then run again.")
    for device in devices(with_includes(raw)):
        numbers = {os.stat(path).st_rdev for path in (device.source, device.path) if os.path.exists(path)}
        if device.minor is not None and len(numbers) > 1:
            seen = f"the config mounts {device.source} as {device.path}, and on the node those are different devices"
            raise GpuOpsError("bad_input", seen, "Remove that line, and name the cards with gpu_attach_cards.")


def open_value(path: str) -> str:
    """Writes the devN value that lets every user of the container open a device, as on the node."""
    return f"{path},mode=0666"


def _as_on_the_node(path: str) -> str:
    """Writes the devN value that keeps a device's mode, as a raw mount does. Only root may use MIG's devices."""
    return f"{path},mode={os.stat(path).st_mode & 0o777:04o}"


def is_open(device: Device) -> bool:
    """Whether every user of the container may read and write the device."""
    return device.options.get("mode", "0660")[-1:] in ("6", "7") and device.options.get("deny-write", "0") == "0"


def with_free_keys(lines: Iterable[Entry], others: Iterable[Entry]) -> list[Entry]:
    """Gives a free devN key to each line whose key is the placeholder `dev`, or is in use among `others`."""
    lines = list(lines)
    taken = {"dev", *(key for key, _value in others if re.fullmatch(r"dev[0-9]+", key))}
    used = taken | {key for key, _value in lines}
    free = (key for key in map("dev{}".format, itertools.count()) if key not in used)
    return [(next(free) if key in taken else key, value) for key, value in lines]


def converted(entries: Sequence[Entry], wanted: Sequence[str]) -> list[Entry]:
    """Returns the GPU lines with the driver's mount added, and with devN keys in place of the raw lines."""
    raw = raw_gpu_lines(entries)
    kept = [entry for entry in gpu_lines(entries) if entry not in raw and entry != DRIVER_MOUNT]
    present = {device.path for device in devices(kept)}
    values = dict.fromkeys(
        open_value(device.path) if is_managed(device) else _as_on_the_node(device.path)
        for device in devices(with_includes(raw))
        if device.path not in present and (device.path in wanted if is_managed(device) else os.path.exists(device.path))
    )
    return [*kept, *(("dev", value) for value in values), DRIVER_MOUNT]


def device_changes(config: ContainerConfig, wanted: Sequence[str]) -> list[tuple[str, str | None]]:
    """Lists the devN keys to delete (None) and to set, so that the container next starts with exactly these devices."""
    kept: dict[str, Device] = {}
    changes: list[tuple[str, str | None]] = []
    for device in devices(config.next_entries):
        if not device.raw and is_managed(device):
            if device.path in wanted and device.path not in kept:
                kept[device.path] = device
            else:
                changes.append((device.key, None))
    # Setting a key whose removal is pending takes that removal back.
    upcoming = {key for key, _value in config.next_entries}
    leaving = {device.path: device.key for device in devices(config.entries) if device.key not in upcoming}
    lines = [
        (kept[path].key if path in kept else leaving.get(path, "dev"), open_value(path))
        for path in wanted
        if path not in kept or not is_open(kept[path])
    ]
    reused = {key for key, _value in lines}
    return [
        *changes,
        *with_free_keys(lines, (line for line in (*config.entries, *config.pending) if line[0] not in reused)),
    ]


def attached(config: ContainerConfig, wanted: Sequence[str]) -> list[Entry]:
    """Returns the lines that the container will start with once it is attached."""
    entries = config.next_entries
    old = gpu_lines(entries)
    rest = [entry for entry in entries if entry not in old]
    entries = rest + with_free_keys(converted(entries, wanted), rest)
    # One at a time, as pct makes them: a new device takes the key that a deleted one has freed.
    while changes := device_changes(config._replace(entries=entries, pending=()), wanted):
        key, value = changes[0]
        entries = [entry for entry in entries if entry[0] != key] + ([(key, value)] if value else [])
    return entries


def worth_restoring(entries: Sequence[Entry]) -> list[Entry]:
    """Lists the GPU lines that detaching may put back. LXC's hook is left out: it is replaced only if it is broken."""
    return [
        line
        for line in gpu_lines(entries)
        if not any(is_nvidia_hook(each) or each[0] in HOOK_ENVIRONMENT_KEYS for each in with_includes([line]))
    ]


def detached(entries: Sequence[Entry], original: Sequence[Entry]) -> list[Entry]:
    """Returns the GPU lines from before the first attach, without those that would now block the start."""
    restored = [line for line in original if not missing_sources(with_includes([line]), to_be_made=(), timeout=0)]
    paths = {device.path for device in devices(with_includes(restored))}
    own = [line for line in gpu_lines(entries) for device in devices([line]) if not is_managed(device)]
    return restored + [line for line in own if devices([line])[0].path not in paths]
