"""Receives a module's stream while the call to it lasts. _core/stream.py has the other end."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._core.failure import GpuOpsError
from ...module_utils._core.stream import PIPE_NAME, SPOOL_PREFIX, STALL_SECONDS, messages, widen
from ...module_utils._core.threads import Task
from .._files import temporary_folder
from .action import NodeAction
from .follow import in_child

Messages = Iterator[tuple[dict[str, Any], bytes]]

# The first line marks the start, since a login may print too. The folder is not needed once both ends are open.
_READ_PIPE = f'printf "\\n%s\\n" "$1"; exec <"$1/{PIPE_NAME}" && rm -r "$1" && exec cat'
# Opening the pipe releases a reader that still waits for a module which has failed.
_RELEASE_PIPE = f'[ ! -p "$1/{PIPE_NAME}" ] || exec 3<>"$1/{PIPE_NAME}"; rm -rf "$1"'


class StreamingAction(NodeAction):
    """The action of a module that sends a stream."""

    is_streamed = True

    def call_streaming(self, receive: Callable[[Messages], None], **more: Any) -> dict[str, Any]:
        """Runs the module once, while `receive` takes its messages on another thread. An error there ends both.

        In check mode the module sends no stream.
        """
        if self._task.check_mode:
            return self.call_node(**more)
        if self._connection.transport not in ("ssh", "local"):
            seen = f"{self.module} cannot work over the connection {self._connection.transport}"
            raise GpuOpsError("bad_input", seen, "Set ansible_connection=ssh for this node.")
        spool = self.make_spool(SPOOL_PREFIX, "write_failed")
        self._low_level_execute_command(shlex.join(["mkfifo", f"{spool}/{PIPE_NAME}"]), sudoable=False)
        with tempfile.TemporaryDirectory(prefix=temporary_folder("stream")) as scratch:
            pipe = os.path.join(scratch, PIPE_NAME)
            os.mkfifo(pipe)
            reading = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
            writing = os.open(pipe, os.O_WRONLY)  # the child keeps it open, so the stream ends no sooner than the child
            os.set_blocking(reading, True)
            widen(reading)

            def relay() -> None:
                os.close(reading)
                self._run_into(shlex.join(["sh", "-c", _READ_PIPE, "sh", spool]), pipe)

            def read() -> None:
                with open(reading, "rb") as source:
                    if f"{spool}\n".encode() in source:
                        receive(messages(source))

            with in_child(relay):
                os.close(writing)
                receiver = Task(read)
                result = self.call_node(spool=spool, **more)
                with suppress(AnsibleError):
                    self._low_level_execute_command(
                        shlex.join(["sh", "-c", _RELEASE_PIPE, "sh", spool]), sudoable=False
                    )
                receiver.join(STALL_SECONDS)
        if receiver.is_alive():
            raise GpuOpsError("unreachable", f"the node's stream did not end within {STALL_SECONDS} s of its module")
        receiver.result()
        return result

    def _run_into(self, command: str, path: str) -> None:
        """Runs a command on the node, with its output in a local file. Ansible would keep all of it in memory.

        The redirection is in a wrapper around ssh, so that every option, key and password works as for any task.
        """
        connection = self._connection
        if connection.transport == "ssh":
            wrapper = Path(path).with_name("ssh")
            ssh = shlex.quote(connection.get_option("ssh_executable"))
            wrapper.write_text(f'#!/bin/sh\nexec {ssh} "$@" >{shlex.quote(path)}\n', encoding="utf-8")
            wrapper.chmod(0o700)
            connection.set_option("ssh_executable", str(wrapper))
            arguments = shlex.split(connection.get_option("ssh_args") or "")
            if "-C" in arguments:  # Ansible's default. It is slow on checkpoints, and a shared connection keeps it
                plain = ["-o", "ControlPath=none", *(word for word in arguments if word != "-C")]
                connection.set_option("ssh_args", shlex.join(plain))
        else:
            command += f" >{shlex.quote(path)}"
        connection.exec_command(command, sudoable=False)
