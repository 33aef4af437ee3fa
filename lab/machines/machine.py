"""What a test can do on a node and in a container alike, past SSH and `pct`."""

from __future__ import annotations

import dataclasses
import shlex
import subprocess
import uuid
from abc import ABC, abstractmethod
from pathlib import Path

from ..common import LabError, wait_for, write_file
from .processes import Proc
from .rootfs import PATH

ENVIRONMENT = ["env", "-i", f"PATH={PATH}", "HOME=/root", "LANG=C.UTF-8"]


class Machine(ABC):
    """A node or a container, in which a test can run commands and see processes."""

    name: str
    python: str  # the interpreter for workloads
    shared: Path  # /lab/state, as the host sees it

    @abstractmethod
    def enter(self) -> list[str]:
        """The start of a host command line that runs the rest here, as root."""

    @abstractmethod
    def processes(self) -> list[Proc]:
        """The live processes."""

    def find(self, text: str) -> list[Proc]:
        """The processes with `text` in their command line or title."""
        return [proc for proc in self.processes() if text in proc.command or text in proc.title]

    def run(
        self,
        command: str,
        check: bool = True,
        input: str | None = None,
        user: str | None = None,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Run a shell command and wait for it."""
        # Always pipes: lxc-attach changes the owner and mode of whatever it is given as stdio.
        done = subprocess.run(
            [*self.enter(), *ENVIRONMENT, *_as_user(user), "/bin/sh", "-c", command],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            check=False,
        )
        if check and done.returncode:
            raise LabError(f"{self.name}: `{command}` exited {done.returncode}\n{done.stdout}{done.stderr}")
        return done

    def spawn(self, command: str, user: str | None = None, cwd: str = "/") -> Proc:
        """Start one simple command as a child of init, in its own session. It may begin with NAME=value words."""
        token = uuid.uuid4().hex
        output = self.shared / "output" / token
        write_file(output, "", 0o666)
        # The shell waits at a gate, so that even the shortest command is identified before it ends.
        gate = f"/lab/state/output/{token}.gate"
        script = f"exec </dev/null >>/lab/state/output/{token} 2>&1; read _ <{gate}; exec env {command}"
        self.run(f"cd {shlex.quote(cwd)} && mkfifo {gate} && setsid -f sh -c {shlex.quote(script)}", user=user)
        shell = wait_for(lambda: self.find(token), what=f"a shell to run `{command}`")[0]
        output.with_suffix(".gate").write_text("\n")

        def started() -> Proc | None:
            now = next((proc for proc in self.processes() if proc == shell), None)
            if now is None:
                return dataclasses.replace(shell, command=command)
            between = token in now.command or now.title == "env" or (not now.command and now.state != "Z")
            return None if between else now

        return dataclasses.replace(wait_for(started, what=f"`{command}` to start"), output_file=output)

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        """Write a file as root, creating its folders."""
        quoted = shlex.quote(path)
        self.run(
            f"mkdir -p {shlex.quote(str(Path(path).parent))} && cat >{quoted} && chmod {mode:o} {quoted}", input=text
        )

    def read(self, path: str) -> str:
        """The text of a file, read as root."""
        return self.run(f"cat {shlex.quote(path)}").stdout


def _as_user(user: str | None) -> list[str]:
    if user in (None, "root"):
        return []
    return [f"HOME=/home/{user}", f"USER={user}", "setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
