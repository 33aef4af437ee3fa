"""Run Ansible as someone who installed the collection: none of this repository's config, and none of the caller's."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from ..common import REPOSITORY

COLLECTIONS = REPOSITORY / "collections"


def run_ansible(
    home: Path, program: str, *arguments: str | Path, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run one of Ansible's programs in the scratch folder `home`."""
    config = home / "empty.cfg"
    config.touch()
    # Built from nothing, so that the caller's PROXMOX_* and proxy variables cannot send a run elsewhere.
    environment = {
        "PATH": "/usr/bin:/bin",
        "LC_ALL": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "HOME": str(home),
        "ANSIBLE_HOME": str(home / ".ansible"),
        "ANSIBLE_CONFIG": str(config),
        "ANSIBLE_COLLECTIONS_PATH": str(COLLECTIONS),
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
        **(env or {}),
    }
    return subprocess.run(
        [Path(sys.executable).with_name(program), *arguments],
        cwd=home,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
