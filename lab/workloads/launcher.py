"""A stand-in for torchrun. On a real GPU it becomes the real one."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu, title
else:
    import gpu
    import title

SHUTDOWN_SECONDS = int(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "30"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nproc-per-node", "--nproc", dest="ranks", type=int, default=1)
    parser.add_argument("--max-restarts", type=int, default=0)
    parser.add_argument("--monitor-interval", type=float, default=0.1, help="seconds between looks at the ranks")
    parser.add_argument("--store", action="store_true", help="simulated only: the ranks need its TCP store to save")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a Python script and its arguments")
    args = parser.parse_args()
    if not gpu.SIMULATED:
        script = os.path.join(os.path.dirname(sys.executable), "torchrun")
        torchrun = [script] if os.path.exists(script) else ["-m", "torch.distributed.run"]
        options = [
            f"--nproc-per-node={args.ranks}",
            f"--max-restarts={args.max_restarts}",
            f"--monitor-interval={args.monitor_interval}",
        ]
        os.execv(sys.executable, [sys.executable, *torchrun, *options, *args.command])

    title.set_title("pt_elastic")
    gpu.touch()
    if args.store:
        serve_store()
    received: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda which, _: received.append(which))
    for restart in range(args.max_restarts + 1):
        ranks = [start(args.command, rank, args.ranks, restart) for rank in range(args.ranks)]
        while not received and not any(rank.poll() for rank in ranks):
            if all(rank.returncode == 0 for rank in ranks):
                return 0
            time.sleep(args.monitor_interval)
        stop(ranks, received[0] if received else signal.SIGTERM)
        if received:
            break
    return 1


def serve_store() -> None:
    """Answer the ranks on a port of the loopback, for as long as this process runs."""
    import socketserver
    import threading

    class Echo(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            while question := self.request.recv(1):
                self.request.sendall(question)

    socketserver.ThreadingTCPServer.daemon_threads = True
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
    os.environ["LAB_STORE_PORT"] = str(server.server_address[1])
    threading.Thread(target=server.serve_forever, daemon=True).start()


def start(command: list[str], rank: int, ranks: int, restart: int) -> subprocess.Popen[bytes]:
    numbers = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks, "TORCHELASTIC_RESTART_COUNT": restart}
    environment = {**os.environ, **{name: str(value) for name, value in numbers.items()}}
    return subprocess.Popen([sys.executable, "-u", *command], env=environment, start_new_session=True)


def stop(ranks: list[subprocess.Popen[bytes]], first_signal: int) -> None:
    """Signal the process group of each live rank, so its workers get the signal too."""
    for number in (first_signal, signal.SIGKILL):
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for rank in ranks:
            if rank.poll() is None:
                os.killpg(rank.pid, number)
        for rank in ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                rank.wait(max(deadline - time.monotonic(), 0))


if __name__ == "__main__":
    sys.exit(main())
