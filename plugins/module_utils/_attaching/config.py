"""Changes a container's config, always under Proxmox's own lock."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .._core.failure import GpuOpsError
from .._core.flock import file_lock
from .._core.mask import shorten_end
from .._core.text import decode, encode
from .._linux.child import Output, TimedOut, run_on_node
from .._linux.files import read_file
from .._target.container import Container
from .._target.ctconfig import ContainerConfig, Entry, parse_config, parse_entries
from .._target.pve import config_lock_path, config_path
from .plan import device_changes, gpu_lines, with_free_keys

_BACKUPS = "/var/backups/gpuops"
_ROOM_BYTES = 256 * 1024


def read_config(vmid: int) -> ContainerConfig:
    """Reads the file as it is now, without what it includes."""
    return parse_config(vmid, decode(read_file(config_path(vmid))))


def require_editable(config: ContainerConfig) -> None:
    """Fails while Proxmox would refuse a change, or a start."""
    if config.lock:
        advice = "Wait until that task has ended, then run again."
        raise GpuOpsError("busy", f"Proxmox has locked container {config.vmid} ({config.lock})", advice)
    if not os.stat(config_path(config.vmid)).st_mode & 0o200:
        advice = "Check the cluster's quorum with pvecm status, then run again."
        raise GpuOpsError("start_blocked", "/etc/pve is read-only", advice)


def require_room(*folders: str) -> None:
    """Fails unless the config's backup, and a small file in each of these folders, can be written. Writes nothing."""
    for wanted in (_BACKUPS, *folders):
        folder = next(str(each) for each in (Path(wanted), *Path(wanted).parents) if os.path.lexists(each))
        space = os.statvfs(folder) if os.path.isdir(folder) and os.access(folder, os.W_OK) else None
        if not space or space.f_bfree * space.f_frsize < _ROOM_BYTES or (space.f_files and not space.f_ffree):
            seen = f"the way back cannot be kept in {wanted} on the node: {folder} is full, read-only or no folder"
            raise GpuOpsError("write_failed", seen, "Fix that, then run again. Nothing was stopped.")


def back_up(vmid: int) -> str:
    """Copies the config to the node's backups, and returns the copy's path."""
    os.makedirs(_BACKUPS, mode=0o700, exist_ok=True)
    text = read_file(config_path(vmid))
    path = f"{_BACKUPS}/{vmid}-{time.strftime('%Y%m%dT%H%M%S')}-{hashlib.sha256(text).hexdigest()[:6]}.conf"
    Path(path).write_bytes(text)
    return path


def pct(container: Container, verb: str, *options: str, seconds: float = 0) -> Output:
    """Runs pct for the container. `seconds` is added to the usual time limit."""
    patience = seconds + container.settings.probe_timeout + 10  # pct waits that long for its lock
    try:
        return run_on_node(["pct", verb, str(container.vmid), *options], f"{container.vmid}.pct", patience)
    except TimedOut as error:
        raise GpuOpsError("pct_timeout", f"pct {verb}: {error}") from None


def replace_gpu_lines(container: Container, new_lines: Callable[[Sequence[Entry]], list[Entry]]) -> None:
    """Replaces the GPU lines of the live section in one write. pct has no option for raw lines."""
    path, lock = config_path(container.vmid), config_lock_path(container.vmid)
    os.makedirs(os.path.dirname(lock), exist_ok=True)
    with file_lock(lock, container.settings.lock_timeout) as locked:
        if not locked:
            raise GpuOpsError("busy", f"a task of Proxmox holds {lock}", "Wait for it to end, then run again.")
        text = decode(read_file(path))
        config = parse_config(container.vmid, text)
        old = gpu_lines(config.entries)
        others = [entry for entry in (*config.entries, *config.pending) if entry not in old]
        new = with_free_keys(new_lines(config.entries), others)
        if sorted(new) == sorted(old):
            return
        require_editable(config)
        live = re.split(r"^[ \t]*\[", text, flags=re.MULTILINE)[0]
        kept = [line for line in live.rstrip("\n").split("\n") if set(parse_entries(line)).isdisjoint(old)]
        sections = [text[len(live) :]] if live != text else []
        draft = f"{path}.tmp.{os.getpid()}"  # as Proxmox names its own
        Path(draft).write_bytes(encode("\n".join([*kept, *(f"{key}: {value}" for key, value in new), "", *sections])))
        os.rename(draft, path)


def set_devices(container: Container, wanted: Sequence[str]) -> str | None:
    """Gives the container these devices by pct set. Returns pct's message if pct refuses one.

    Each call sets one key, because a failed hot-plug discards the other keys of its call. The digest keeps pct from
    overwriting a key that someone else has just taken. pct may fail after it has saved, so the file is read back.
    """
    path, deadline = config_path(container.vmid), time.monotonic() + container.settings.lock_timeout
    while changes := device_changes(parse_config(container.vmid, decode(before := read_file(path))), wanted):
        require_editable(read_config(container.vmid))
        key, value = changes[0]
        change = [f"--{key}", value] if value else ["--delete", key]
        said = pct(container, "set", *change, "--digest", hashlib.sha1(before).hexdigest()).text
        if read_file(path) == before and "got timeout" not in said:
            return f"pct set {' '.join(change)}: {shorten_end(said, 300) or 'it changed nothing'}"
        if time.monotonic() > deadline and changes[0] in device_changes(read_config(container.vmid), wanted):
            advice = "Wait until Proxmox's other tasks on the container have ended, then run again."
            raise GpuOpsError("busy", "other tasks keep changing or locking the config", advice)
    return None
