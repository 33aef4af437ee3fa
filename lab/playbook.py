"""Runs ansible-playbook against a lab, for the demo, the soak and the benchmark."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .cluster import Lab
from .common import REPOSITORY, LabError


def start(
    lab: Lab,
    playbook: str | Path,
    *arguments: str,
    show: bool = False,
    env: Mapping[str, str] | None = None,
    own_group: bool = False,
    **variables: Any,
) -> subprocess.Popen[str]:
    """Start a playbook without waiting for it. Other keywords become extra variables.

    With `own_group`, its PID names a process group, which can be signalled as a terminal does on Ctrl-C.
    """
    extra = ["-e", json.dumps(variables)] if variables else []
    return subprocess.Popen(
        ["ansible-playbook", os.fspath(playbook), *arguments, *extra],
        cwd=REPOSITORY,
        env={
            **lab.ansible_env(),
            "ANSIBLE_CONFIG": str(REPOSITORY / "ansible.cfg"),
            "PYTHONUNBUFFERED": "1",
            **(env or {}),
        },
        stdin=subprocess.DEVNULL,
        stdout=None if show else subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=own_group,
    )


def run(lab: Lab, playbook: str | Path, *arguments: str, show: bool = False, **variables: Any) -> None:
    """Run a playbook, and raise unless it passes."""
    process = start(lab, playbook, *arguments, show=show, **variables)
    output = process.communicate()[0]
    if process.returncode:
        raise LabError(f"{playbook} failed\n{output or ''}")


def read_report(folder: Path, playbook: str) -> Mapping[str, Any]:
    """The JSON report that a playbook wrote to a folder."""
    report: Mapping[str, Any] = json.loads((folder / f"{playbook}.json").read_text())
    return report
