"""A job to replace, watched from outside the collection: for the tests, the soak and the benchmark."""

from __future__ import annotations

import json
import signal
from pathlib import Path
from typing import Any, NamedTuple

from .common import wait_for, write_file
from .machines.container import Container
from .machines.node import Node
from .machines.processes import Proc
from .scene import WORKLOADS


class Event(NamedTuple):
    """One line that workloads/replaceable.py wrote."""

    kind: str  # build, smoke, launch, twice, load, crash, ready, signal, save or exit
    version: int
    pid: int
    at: float  # seconds since boot


class Job:
    """A source folder for workloads/replaceable.py, and what its runs do in a container. One name per node."""

    def __init__(self, container: Container, folder: Path, name: str = "train") -> None:
        self.container, self.name = container, name
        self.source = folder / name
        self.command = ["python3", f"{WORKLOADS}/replaceable.py", name]
        self.version = 0
        self._events = container.shared / "output" / f"{name}.events"
        write_file(self._events, "", 0o666)
        self.edit()

    @property
    def variables(self) -> dict[str, Any]:
        """The variables with which a playbook deploys it."""
        return {
            "gpu_job_name": self.name,
            "gpu_deploy_src": str(self.source),
            "gpu_deploy_dest": f"/opt/{self.name}",
            "gpu_job_command": self.command,
        }

    def command_for(self, stage: str) -> list[str]:
        """Returns a command to give as its "build" or its "smoke" test."""
        return [*self.command, "--only", stage]

    def edit(self, bad: bool = False, load_seconds: float = 0, save_seconds: float = 0) -> None:
        """Writes the next version. A bad one crashes once it has loaded."""
        self.version += 1
        release = {"version": self.version, "bad": bad, "load_seconds": load_seconds, "save_seconds": save_seconds}
        write_file(self.source / "release.json", json.dumps(release))

    def events(self, kind: str | None = None) -> list[Event]:
        """Returns what its runs have recorded, oldest first."""
        lines = (line.split() for line in self._events.read_text().split("\n")[:-1])
        return [
            Event(what, int(version), int(pid), float(at)) for what, version, pid, at in lines if kind in (None, what)
        ]

    def processes(self) -> list[Proc]:
        """Returns its live runs, without builds and smoke tests."""
        words = " ".join(self.command[1:])
        found = self.container.find(words)
        return [each for each in found if each.title == "python3" and "--only" not in each.command and each.alive()]

    def running(self) -> list[int]:
        """Returns the version of each live run that has become ready."""
        pids = {process.pid for process in self.processes()}
        return [event.version for event in self.events("ready") if event.pid in pids]

    def close_gate(self, stage: str) -> None:
        """Holds up whatever reaches "build", "smoke", "load" or "save", until `open_gate`."""
        write_file(self._gate(stage), "")

    def open_gate(self, stage: str) -> None:
        """Lets it go on."""
        self._gate(stage).unlink()

    def _gate(self, stage: str) -> Path:
        return self._events.with_name(f"{self.name}.{stage}.gate")


def _never_began(interpreter: Proc) -> bool:
    """Whether Python got only part of a module, and is stuck printing a syntax error that sshd no longer reads."""
    try:
        # A module of the collection ignores HUP from its first step, so one that hangs is not mistaken for this.
        return interpreter.waits_for_a_reader() and not interpreter.ignores(signal.SIGHUP)
    except OSError:
        return False


class MarkedModules:
    """Finds the modules that a playbook runs on a node, by giving the playbook an interpreter path of its own."""

    def __init__(self, node: Node, name: str = "marked") -> None:
        self._node = node
        self._python = f"/root/{name}/python3"
        self.variables: dict[str, Any] = {"ansible_python_interpreter": self._python}
        node.run(f"mkdir -p /root/{name} && ln -sf /usr/bin/python3 {self._python}")

    def processes(self) -> list[Proc]:
        """Returns those that run now."""
        interpreters = (each for each in self._node.processes() if each.command.startswith(self._python))
        return [each for each in interpreters if not _never_began(each)]

    def kill(self) -> bool:
        """Sends them KILL, and returns whether there was any."""
        pids = " ".join(str(process.pid) for process in self.processes())
        return bool(pids) and self._node.run(f"kill -KILL {pids}", check=False).returncode == 0

    def wait(self, seconds: float = 120) -> None:
        """Waits until none runs."""
        wait_for(lambda: not self.processes(), seconds, "the modules to end")
