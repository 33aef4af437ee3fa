"""What stays on the node: the boot unit, its program, the driver's folder, and each container's original lines."""

from __future__ import annotations

import inspect
import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .._core.failure import GpuOpsError
from .._core.mask import shorten_end
from .._core.records import dump_record, load_record
from .._core.text import decode
from .._gpu import node_boot
from .._linux.child import TimedOut, run_on_node
from .._linux.files import read_file, read_link
from .._linux.spawn import PATH
from .._target.ctconfig import Entry
from .._target.driver_mount import DRIVER_MOUNT, NODE_UNIT
from .._target.pve import all_configs

_SECONDS = 300
_PROGRAM = f"{node_boot.HOME}/prepare.py"
_COMMAND = ("/usr/bin/python3", "-I", _PROGRAM)
_LINK = f"/etc/systemd/system/multi-user.target.wants/{os.path.basename(NODE_UNIT)}"
# pve-guests starts after pve-ha-lrm, so being before the former alone would leave out the containers of HA.
_UNIT_TEXT = f"""\
# Written by attach.yml of gpuops.proxmox, which also removes it.
[Unit]
Description=NVIDIA device files and driver libraries for containers
After=local-fs.target systemd-modules-load.service pve-cluster.service
Before=pve-guests.service pve-ha-lrm.service

[Service]
Type=oneshot
RemainAfterExit=yes
TimeoutStartSec={_SECONDS}
ExecStart={" ".join(_COMMAND)}

[Install]
WantedBy=multi-user.target
"""


class WayBack(NamedTuple):
    """What a container had before its restart. It is on disk until the container runs again, for a rerun."""

    lines: Sequence[Entry]
    cards: Sequence[str]  # the device files that opened, and that it is to keep
    cuda: bool  # whether the job's user could start CUDA


def _files() -> dict[str, str]:
    return {_PROGRAM: inspect.getsource(node_boot), NODE_UNIT: _UNIT_TEXT}


def outdated(version: str, needed: Sequence[str]) -> list[str]:
    """Lists the paths that `install` would change. Fails if the node lacks what the unit needs."""
    if not shutil.which("nvidia-modprobe", path=PATH):
        seen = "the node has no nvidia-modprobe, so the container could not start after the node's next boot"
        raise GpuOpsError("start_blocked", seen, "Install it on the node: apt install nvidia-modprobe")
    try:
        wanted = node_boot.wanted_contents(version)
    except FileNotFoundError as error:
        advice = "If the node's driver was upgraded, reboot the node. Otherwise install that driver's libraries on it."
        raise GpuOpsError("driver_mismatch", str(error), advice) from None
    paths = [path for path, text in _files().items() if decode(read_file(path)) != text]
    paths += [_LINK] if read_link(_LINK) != NODE_UNIT else []
    paths += [node_boot.FOLDER] if wanted and node_boot.outdated(node_boot.FOLDER, wanted) else []
    return paths + [path for path in needed if not os.path.exists(path)]


def install(version: str, needed: Sequence[str]) -> None:
    """Writes and enables the unit, and runs its command now."""
    os.makedirs(os.path.dirname(_LINK), exist_ok=True)
    for path, text in _files().items():
        _write(path, text)
    if read_link(_LINK) != NODE_UNIT:
        Path(_LINK).unlink(missing_ok=True)
        os.symlink(NODE_UNIT, _LINK)
    try:
        said = run_on_node(_COMMAND, "node.prepare", _SECONDS).text
    except TimedOut as error:
        raise GpuOpsError("timeout", f"{_PROGRAM}: {error}") from None
    if left := outdated(version, needed):
        seen = f"{_PROGRAM} did not make {', '.join(left)}: {shorten_end(said, 300)}"
        raise GpuOpsError("start_blocked", seen, "Check dmesg, and free space in /var/lib, on the node.")


def _write(path: str, text: str) -> None:
    os.makedirs(node_boot.HOME, exist_ok=True)
    os.chmod(node_boot.HOME, 0o755)  # an unprivileged container's root must reach the folder to mount it
    draft = Path(f"{path}.draft")
    draft.write_text(text, encoding="utf-8")
    draft.chmod(0o644)
    draft.replace(path)


def unused(leaving: Sequence[int]) -> list[str]:
    """Lists what is installed, unless a container that is not `leaving` still mounts the driver's folder."""
    if any(DRIVER_MOUNT in config.entries for config in all_configs() if config.vmid not in leaving):
        return []
    return [path for path in (_LINK, NODE_UNIT, node_boot.HOME) if os.path.lexists(path)]


def uninstall() -> None:
    """Removes the unit, its program and the folder."""
    Path(_LINK).unlink(missing_ok=True)
    Path(NODE_UNIT).unlink(missing_ok=True)
    if os.path.isdir(node_boot.HOME):
        shutil.rmtree(node_boot.HOME)


def record_path(vmid: int) -> str:
    """Where a container's earlier GPU lines are recorded."""
    return f"{node_boot.HOME}/{vmid}.json"


def remember_lines(vmid: int, lines: Sequence[Entry]) -> None:
    """Records the GPU lines that a container had before it was attached."""
    _write(record_path(vmid), dump_record({"lines": lines}))


def has_record(vmid: int) -> bool:
    """Whether the container was attached on this node, and detaching it has not finished."""
    return os.path.exists(record_path(vmid))


def original_lines(vmid: int) -> list[Entry]:
    """Reads the recorded lines. A clone, or a container from another node, has none."""
    path = record_path(vmid)
    text = decode(read_file(path)) or dump_record({"lines": []})
    return load_record(path, text, _lines)


def forget_lines(vmid: int) -> None:
    """Removes the record."""
    Path(record_path(vmid)).unlink(missing_ok=True)


def _way_back_path(vmid: int) -> str:
    return f"{node_boot.HOME}/{vmid}.restart.json"


def read_way_back(vmid: int) -> WayBack | None:
    """Reads what a restart that was cut off has left."""

    def build(fields: dict[str, Any]) -> WayBack:
        return WayBack(_lines(fields), list(map(str, fields["cards"])), bool(fields["cuda"]))

    text = decode(read_file(_way_back_path(vmid))) if os.path.isdir(node_boot.HOME) else ""
    return load_record(_way_back_path(vmid), text, build) if text else None


def keep_way_back(vmid: int, way_back: WayBack | None) -> None:
    """Writes the record, or removes it."""
    if way_back:
        _write(_way_back_path(vmid), dump_record(way_back._asdict()))
    else:
        Path(_way_back_path(vmid)).unlink(missing_ok=True)


def _lines(fields: dict[str, Any]) -> list[Entry]:
    return [(str(key), str(value)) for key, value in fields["lines"]]
