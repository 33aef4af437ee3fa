"""What a node's systemd would run at boot. A lab node has no systemd."""

from __future__ import annotations

import re
from pathlib import Path

_ENABLED = "etc/systemd/system/multi-user.target.wants"


def boot_commands(root: Path) -> tuple[list[str], list[str]]:
    """The commands of the enabled units: those that run before all guests start, HA's included, and the others."""
    early: list[str] = []
    late: list[str] = []
    for link in sorted((root / _ENABLED).glob("*.service")):
        unit = (root / "etc/systemd/system" / link.name).read_text()
        before = " ".join(re.findall(r"^Before=(.*)", unit, re.MULTILINE)).split()
        is_early = {"pve-guests.service", "pve-ha-lrm.service"} <= set(before)
        (early if is_early else late).extend(re.findall(r"^ExecStart=(.*)", unit, re.MULTILINE))
    return early, late
