"""A parent with a GPU worker, in many shapes. Most of them save only if they are stopped in the right order."""

from __future__ import annotations

import argparse
import contextlib
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

WEIGHTS = b"w" * 300_000  # more than a pipe or a socket holds
SAVE_SECONDS = 0.4


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("checkpoint", type=Path)
    add("--saver", choices=["worker", "parent", "sibling"], default="worker", help="who writes the worker's weights")
    add("--channel", choices=["none", "pipe", "unix", "tcp", "output"], default="none", help="how they get there")
    add("--start", choices=["fork", "exec"], default="fork", help="how the parent starts its children")
    add("--parent-on-term", choices=["die", "forward", "ask", "kill"], default="die", help="forward signals groups")
    add("--task-seconds", type=float, default=SAVE_SECONDS, help="the time that the worker needs once it is asked")
    add("--worker-on-term", choices=["die", "finish", "nothing", "quit"], default="finish")
    add("--write-seconds", type=int, default=0, help="the time for which the checkpoint's file grows")
    add("--rank", choices=["die", "finish"], help="a second worker, which saves nothing, and what it does on TERM")
    add("--loader", action="store_true", help="the worker has a child, without which it cannot save")
    add("--then", help="shell code that the parent runs over and over afterwards")
    add("--tag", help="does nothing but appear in the command line")
    add("--role", choices=["parent", "worker", "rank", "sibling"], default="parent")
    add("--descriptors", type=int, nargs=2, default=[0, 1], help="those that a child reads and writes")
    return parser.parse_args()


def open_channel(kind: str) -> tuple[list[int], list[int]]:
    """Returns the descriptors to read and to write: those of the parent's end, and those of the worker's."""
    if kind == "none":
        return [], []
    if kind in ("pipe", "output"):
        up, down = os.pipe(), os.pipe()
        return [up[0], down[1]], [down[0], up[1]]
    if kind == "unix":
        near, far = socket.socketpair()
    else:
        with socket.create_server(("127.0.0.1", 0)) as server:
            far = socket.create_connection(server.getsockname())
            near = server.accept()[0]
    return [near.detach()] * 2, [far.detach()] * 2


def start(args: argparse.Namespace, role: str, descriptors: list[int]) -> int:
    """Starts a child in a process group of its own, with no other descriptors than these."""
    if pid := os.fork():
        return pid
    os.setpgid(0, 0)
    if role == "worker" and args.channel == "output":
        descriptors = [os.dup2(descriptors[0], 0), os.dup2(descriptors[1], 1)]
    for number in set(range(3, 32)) - set(descriptors):
        with contextlib.suppress(OSError):
            os.close(number)
    args.descriptors = descriptors or [0, 1]
    if args.start == "exec":
        for number in descriptors:
            os.set_inheritable(number, True)
        options = ["--role", role, "--descriptors", *map(str, args.descriptors)]
        os.execv(sys.executable, [sys.executable, *sys.argv, *options])
    return run_child(args, role)


def run_child(args: argparse.Namespace, role: str) -> int:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if role == "sibling":
        os.write(2, b"listening\n")
        store(args, args.descriptors[0])
    else:
        work(args, role == "worker")
    os._exit(0)


def work(args: argparse.Namespace, has_weights: bool) -> None:
    """Trains until TERM or a request from the parent ends that. Then it saves or sends the weights."""
    source, sink = args.descriptors
    gpu.allocate(0, 100)
    loader = os.fork() if args.loader and has_weights else None
    while loader == 0:
        signal.pause()
    asked, on_term = [], args.worker_on_term if has_weights else args.rank
    if on_term == "quit":  # as a worker of Celery's pool does
        signal.signal(signal.SIGTERM, lambda *_: os._exit(1))
    elif on_term != "die":
        signal.signal(signal.SIGTERM, lambda *_: asked.append(on_term))
    os.write(2, b"ready\n")
    requests = [source] if has_weights and args.channel != "none" and args.parent_on_term == "ask" else []
    while "finish" not in asked and not select.select(requests, [], [], 0.05)[0]:
        pass
    if not has_weights:
        return
    if requests and select.select(requests, [], [], 0)[0]:
        os.read(source, 1)  # closing a socket with unread data would reset the connection
    time.sleep(args.task_seconds)
    if loader and os.waitpid(loader, os.WNOHANG)[0]:
        return
    if loader:
        os.kill(loader, signal.SIGKILL)
    if args.saver == "worker" and args.channel != "output":
        write(args)
    else:
        with open(sink, "wb") as stream:
            stream.write(WEIGHTS)


def store(args: argparse.Namespace, source: int) -> None:
    """Reads the weights to their end, and takes a while to write them."""
    with open(source, "rb", closefd=False) as stream:
        weights = stream.read()
    time.sleep(SAVE_SECONDS)
    if weights == WEIGHTS:
        write(args)


def write(args: argparse.Namespace) -> None:
    """Writes the checkpoint, which gets its name only once it is whole."""
    with open(f"{args.checkpoint}.part", "wb") as file:
        for _ in range(args.write_seconds + 1):
            time.sleep(1 if file.tell() else 0)
            file.write(WEIGHTS)
    os.rename(file.name, args.checkpoint)


def run_parent(args: argparse.Namespace) -> None:
    near, far = open_channel(args.channel)
    workers: list[int] = []

    def signal_workers(number: int) -> None:
        for pid in workers:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)

    def on_term(*_: object) -> None:
        if args.parent_on_term != "ask":
            signal_workers(signal.SIGTERM if args.parent_on_term == "forward" else signal.SIGKILL)
        elif near:
            with contextlib.suppress(OSError):
                os.write(near[1], b"?")

    if args.parent_on_term != "die":
        signal.signal(signal.SIGTERM, on_term)
    sibling = start(args, "sibling", near) if args.saver == "sibling" else None
    workers += [start(args, "worker", far), *([start(args, "rank", [])] if args.rank else [])]
    for number in set(far):
        os.close(number)
    if args.saver == "parent":
        store(args, near[0])
    if sibling:
        os.waitpid(sibling, 0)
    os.wait()
    signal_workers(signal.SIGKILL)  # as a launcher does, once one rank has exited
    while args.then:
        os.system(args.then)


def main() -> None:
    args = parse()
    if args.role == "parent":
        run_parent(args)
    else:
        run_child(args, args.role)


if __name__ == "__main__":
    main()
