"""Child processes on the node, bounded in time and output.

AnsibleModule.run_command waits for its child, and a child stuck in the driver never ends.
"""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, NamedTuple, cast

from .._core.failure import GpuOpsError
from .._core.run_folder import run_path, write_run_file
from .._core.text import decode
from .files import read_file
from .procfs import ProcFs
from .spawn import spawn

MOST_OUTPUT = 1 << 20


class Output(NamedTuple):
    """A command's exit status, and its standard output and error together."""

    status: int
    text: str


class TimedOut(Exception):
    """A child did not answer in time, or an earlier one of its slot still hangs."""


def refuse_to_pile_up(slot: str) -> None:
    """Raises TimedOut while a child that was abandoned in this slot still lives."""
    marker = run_path(f"{slot}.stuck")
    for line in read_file(marker).splitlines():
        pid, start = map(int, line.split())
        stat = ProcFs().stat(pid)
        if stat and stat.start == start:
            raise TimedOut(f"{stat.title} from an earlier run still hangs (node PID {pid}, state {stat.state})")
    with suppress(FileNotFoundError):
        os.unlink(marker)


class Child:
    """A process that is talked to over pipes.

    `slot` names what it is for. While an abandoned child of a slot lives, no other is started.
    """

    def __init__(self, argv: Sequence[str], slot: str) -> None:
        refuse_to_pile_up(slot)
        self.slot = slot
        self._process = spawn(argv)
        self._stdin = cast(IO[bytes], self._process.stdin)
        self._stdout = cast(IO[bytes], self._process.stdout)
        os.set_blocking(self._stdin.fileno(), False)
        self.group = self._process.pid
        self.abandoned = False

    def exchange(self, data: bytes, complete: Callable[[bytearray], object], seconds: float, limit: int) -> bytes:
        """Sends `data` and reads until the answer is complete or the child closes its output."""
        deadline = time.monotonic() + seconds
        unsent, received = memoryview(data), bytearray()
        while not complete(received):
            poller = select.poll()
            poller.register(self._stdout, select.POLLIN)
            if unsent:
                poller.register(self._stdin, select.POLLOUT)
            left = deadline - time.monotonic()
            ready = dict(poller.poll(left * 1000)) if left > 0 else {}
            if not ready:
                self.abandon()
                raise TimedOut(f"no answer within {seconds:g} s")
            if self._stdin.fileno() in ready:
                try:
                    unsent = unsent[os.write(self._stdin.fileno(), unsent[:65536]) :]
                except BrokenPipeError:
                    unsent = unsent[:0]
            if self._stdout.fileno() in ready:
                chunk = os.read(self._stdout.fileno(), 65536)
                if not chunk:
                    break
                received += chunk
                if len(received) > limit:
                    self.abandon()
                    raise GpuOpsError("output_too_large", f"a command printed more than {limit >> 20} MiB")
        return bytes(received)

    def abandon(self) -> None:
        """Kills the whole group: killing pct alone would leave its command to run later."""
        if self.abandoned or self._process.returncode is not None:
            return
        self.abandoned = True
        with suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        procfs = ProcFs()
        stats = [(pid, procfs.stat(pid)) for pid in procfs.pids()]
        members = [f"{pid} {stat.start}\n" for pid, stat in stats if stat and stat.group == self.group]
        write_run_file(f"{self.slot}.stuck", "".join(members).encode())

    def finish(self, seconds: float = 2) -> int:
        """Closes the pipes, waits for the end, and returns the exit status as a shell would give it."""
        self._stdin.close()
        self._stdout.close()
        status = -int(signal.SIGKILL)
        if not self.abandoned:
            try:
                status = self._process.wait(seconds)
            except subprocess.TimeoutExpired:
                self.abandon()
        return 128 - status if status < 0 else status


def run_on_node(argv: Sequence[str], slot: str, seconds: float) -> Output:
    """Runs a program on the node to its end. Raises TimedOut after `seconds`."""
    try:
        child = Child(argv, slot)
    except FileNotFoundError:
        return Output(127, f"{argv[0]}: not found")
    except OSError as error:
        return Output(126, f"{argv[0]}: {error.strerror}")
    try:
        text = decode(child.exchange(b"", lambda _received: False, seconds, MOST_OUTPUT))
    finally:
        status = child.finish()
    return Output(status, text)
