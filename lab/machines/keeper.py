"""The process that owns a lab's nodes, folder and cgroups, and removes them when its stdin closes.

It runs apart from the lab's user so that nothing is left behind when that process is killed.
It reads one JSON line per node to start, and answers with one.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import tempfile
import traceback
from pathlib import Path

from . import cgroups, namespaces


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with contextlib.ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="gpulab-"))
        cleanup.callback(shutil.rmtree, folder)
        # Nodes sit one level further down, where no controller is on, so any cgroup may hold processes.
        cgroup = cgroups.own() / folder.name
        cgroup.mkdir()
        cleanup.callback(cgroups.remove, cgroup)
        try:
            print(json.dumps({"folder": str(folder), "cgroup": str(cgroup)}), flush=True)
            for line in sys.stdin:
                print(json.dumps(_start(json.loads(line), folder, cgroup, cleanup)), flush=True)
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)


def _start(boot: namespaces.Boot, folder: Path, cgroup: Path, cleanup: contextlib.ExitStack) -> dict[str, object]:
    name = boot["name"]
    (cgroup / name).mkdir()
    answer, ready = os.pipe()
    # Opened here, the socket stays on the host's loopback while the node has a network of its own.
    with socket.create_server(("127.0.0.1", 0)) as listener, open(answer) as answers:
        pid = namespaces.fork_into_pid_namespace()
        if pid == 0:
            try:
                nothing = os.open(os.devnull, os.O_RDWR)
                os.dup2(nothing, 0)
                os.dup2(nothing, 1)
                os.dup2(ready, 2)
                namespaces.become_node(boot, folder / "nodes" / name, cgroup / name, listener.fileno(), ready)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        cleanup.callback(_stop, pid)
        os.close(ready)
        said = answers.read()
        return {"pid": pid, "port": listener.getsockname()[1]} if said == "ready" else {"error": said}


def _stop(init: int) -> None:
    # The kernel ends a PID namespace with its init, and the node's mounts go with its last process.
    os.kill(init, signal.SIGKILL)
    os.waitpid(init, 0)


if __name__ == "__main__":
    main()
