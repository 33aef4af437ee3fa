"""Looks for whatever makes the NVIDIA device files when the node boots. The kernel does not make them."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator

from .._core.text import decode
from .._linux.files import read_file
from .._linux.script import PATH
from .host import Host
from .problem import Problem, command

_UNIT = "nvidia-devices.service"
_RUN_AT_BOOT = (
    "/etc/systemd/system/*.wants/*",
    "/etc/systemd/system/*.requires/*",
    "/etc/systemd/system/*.service.d/*.conf",
    "/etc/udev/rules.d/*.rules",
    "/usr/lib/udev/rules.d/*nvidia*.rules",
    "/etc/modprobe.d/*.conf",
    "/etc/rc.local",
)
_CRON_TABLES = ("/etc/crontab", "/etc/cron.d/*", "/var/spool/cron/crontabs/root")
# nvidia-persistenced and a line in /etc/modules are not enough: neither makes /dev/nvidia-uvm.
_MAKES_UVM = re.compile(
    r"nvidia-modprobe\b.* (-u|--unified-memory)\b|\bnvidia-smi\b|mknod\b.*nvidia-uvm"
    r"|ub-device-create|nvidia-ctk system create-device-nodes"
)
_PATH_IN_TEXT = re.compile(r"/[\w./-]+")
_MOST_BYTES = 64 * 1024


def boot_problems(host: Host, start_hooks: Iterable[str]) -> Iterator[Problem]:
    """Warns if no unit, udev rule, cron line or container's start hook makes the devices. It goes by their text."""
    lines = [line for pattern in _RUN_AT_BOOT for line in _lines_of(pattern)]
    lines += [line for pattern in _CRON_TABLES for line in _lines_of(pattern) if line.startswith("@reboot")]
    lines += start_hooks
    scripts = {path for line in lines for path in _PATH_IN_TEXT.findall(line) if _is_script(path)}
    lines += [line for path in scripts for line in _lines_of(path)]
    if any(map(_MAKES_UVM.search, lines)):
        return
    program = shutil.which("nvidia-modprobe", path=PATH) or "/usr/bin/nvidia-modprobe"
    unit = [
        "[Unit]",
        "Before=pve-guests.service",
        "[Service]",
        "Type=oneshot",
        *(f"ExecStart={command(program, *options)}" for options in dict.fromkeys(host.device_options.values())),
        "[Install]",
        "WantedBy=multi-user.target",
    ]
    write_unit = command("printf", r"%s\n", *unit)
    yield Problem(
        "no_devices_at_boot",
        "nothing was found that makes /dev/nvidia-uvm when the node boots, before the containers start",
        "Add a unit that does. Otherwise CUDA stops working at the node's next reboot.",
        [f"{write_unit} >/etc/systemd/system/{_UNIT}", f"systemctl enable {_UNIT}"],
        blocks_jobs=False,
    )


def _is_script(path: str) -> bool:
    return not path.startswith(("/proc/", "/sys/")) and os.path.isfile(path) and read_file(path, 2) == b"#!"


def _lines_of(pattern: str) -> list[str]:
    """The lines of the files that fit the pattern, without comments."""
    texts = (decode(read_file(path, _MOST_BYTES)) for path in glob.glob(pattern) if os.path.isfile(path))
    return [line for text in texts for line in map(str.strip, text.split("\n")) if not line.startswith("#")]
