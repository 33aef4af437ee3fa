"""A training job that holds GPU memory, and misbehaves on request. It prints "ready", then "step N" lines."""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NoReturn

if TYPE_CHECKING:
    from . import gpu, title
else:
    import gpu
    import title

NOBODY = 65534
PARENT_CHECK_SECONDS = 5  # how often a DataLoader worker looks whether its parent still lives


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--gpus", help="visible indices such as 0,1, or all, or none (default: 0, or the rank's own)")
    add("--mib", type=int, default=1024, help="memory to hold on each")
    add("--touch", action="store_true", help="also start CUDA on every visible GPU")
    add("--workers", type=int, default=0, help="forked loader workers")
    add("--load-seconds", type=float, default=0, help="time before the GPU is first used")
    add("--steps", type=int, help="exit after this many, ten to the second")
    add("--ignore-term", action="store_true")
    add("--checkpoint", type=Path, help="on TERM, write this file and exit")
    add("--checkpoint-seconds", type=float, default=0, help="time that takes")
    add("--checkpoint-pieces", type=int, default=0, help="write that many pieces of 1 MiB during that time")
    add("--shards", action="store_true", help="each piece is a file of its own")
    add("--metrics", type=Path, help="at each step, append to this file and rewrite another")
    add("--checkpoint-on", default="TERM", help="the signal for that, if it is another")
    add("--checkpoint-prints", type=int, default=0, metavar="KIB", help="output while it saves")
    add("--shared-memory", metavar="NAME", help="create this in /dev/shm, through multiprocessing")
    add("--orphan", action="store_true", help="exit, and leave the workers (at least one) behind")
    add("--disguise", action="store_true", help="workers (at least one) change title, session and user")
    add("--zombie", action="store_true", help="end the main thread, and go on in another")
    add("--stuck", action="store_true", help="block in state D on /lab/hang")
    add("--hop", type=float, metavar="SECONDS", help="fork and exit over and over, for this long")
    add("--tag", help="does nothing but appear in the command line")
    return parser.parse_args()


def main() -> None:
    args = parse()
    if args.ignore_term:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if args.shared_memory:
        from multiprocessing import shared_memory

        _block = shared_memory.SharedMemory(args.shared_memory, create=True, size=1 << 20)
    store = connect_to_store()
    time.sleep(args.load_seconds)
    if args.touch:
        gpu.touch()
    for index in chosen_gpus(args.gpus):
        gpu.allocate(index, args.mib)
    if args.orphan or args.disguise or gpu.SIMULATED or not args.workers:
        workers = [fork_worker(args) for _ in range(max(args.workers, args.orphan, args.disguise))]
    else:
        _loader, workers = start_data_loader(args.workers)
    if args.checkpoint:
        signal.signal(signal.Signals[f"SIG{args.checkpoint_on}"], lambda *_: checkpoint(args, workers, store))
    say("ready")
    if args.orphan:
        os._exit(0)
    if args.stuck:
        os.close(os.open("/lab/hang", os.O_RDONLY))
    if args.hop:
        hop(args.hop)
    if args.zombie:
        threading.Thread(target=train, args=(args,)).start()
        ctypes.CDLL(None).pthread_exit(None)
    train(args)


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())  # in one piece, since ranks share the file


def chosen_gpus(text: str | None) -> list[int]:
    if text is None:
        return [int(os.environ.get("LOCAL_RANK", "0")) % max(len(gpu.visible()), 1)]
    if text == "all":
        return list(range(len(gpu.visible())))
    return [] if text == "none" else [int(index) for index in text.split(",")]


def train(args: argparse.Namespace) -> None:
    for step in range(1, (sys.maxsize if args.steps is None else args.steps + 1)):
        say(f"step {step}")
        if args.metrics:
            with args.metrics.open("a") as file:
                print(step, file=file, flush=True)
                os.fsync(file)
            args.metrics.with_suffix(".last").write_text(str(step))
        time.sleep(0.1)


def fork_worker(args: argparse.Namespace) -> int:
    """Fork a worker, and return its PID once it has taken its final shape."""
    parent = os.getpid()
    waiting, done = os.pipe()
    pid = os.fork()
    if pid:
        os.close(done)
        os.read(waiting, 1)
        os.close(waiting)
        return pid
    title.set_title("pt_data_worker")
    if args.disguise:
        title.set_command_line("cache-helper")
        os.setsid()
        if os.getuid() == 0:
            os.setgid(NOBODY)
            os.setuid(NOBODY)
    os.close(done)
    while args.orphan or args.disguise or os.getppid() == parent:
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(0)


def start_data_loader(count: int) -> tuple[Iterator[object], list[int]]:
    """Start PyTorch's own workers, which live as long as the returned iterator."""
    import multiprocessing

    from torch.utils.data import DataLoader

    batches = iter(DataLoader(range(1 << 30), num_workers=count, multiprocessing_context="fork"))
    for _ in range(count):
        next(batches)
    return batches, [child.pid for child in multiprocessing.active_children() if child.pid]


def connect_to_store() -> BinaryIO | None:
    """Connect to the store of the torchrun stand-in, if it has one, as init_process_group does."""
    if "LAB_STORE_PORT" not in os.environ:
        return None
    import socket

    return socket.create_connection(("127.0.0.1", int(os.environ["LAB_STORE_PORT"]))).makefile("rwb", 0)  # type: ignore


def checkpoint(args: argparse.Namespace, workers: list[int], store: BinaryIO | None) -> NoReturn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    say("saving")
    if store:  # a distributed checkpoint needs an answer from it
        store.write(b"?")
        store.read(1)
    for _ in range(args.checkpoint_prints):
        say("." * 1023)
    write_weights(args)
    say("saved")
    alive = [pid for pid in workers if os.waitpid(pid, os.WNOHANG) == (0, 0)]
    args.checkpoint.write_text(json.dumps({"workers": len(workers), "workers_alive": len(alive)}))
    os._exit(0)


def write_weights(args: argparse.Namespace) -> None:
    count, stem = args.checkpoint_pieces, f"{args.checkpoint}.weights"
    if not count:
        for _ in range(10):  # in steps, since one sleep would pass while the container is frozen
            time.sleep(args.checkpoint_seconds / 10)
    elif args.shards:
        for number in range(count):
            Path(f"{stem}{number}").write_bytes(bytes(1 << 20))
            time.sleep(args.checkpoint_seconds / count)
    else:
        with open(stem, "wb") as file:
            for _ in range(count):
                file.write(bytes(1 << 20))
                time.sleep(args.checkpoint_seconds / count)


def hop(seconds: float) -> NoReturn:
    end = time.monotonic() + seconds
    while time.monotonic() < end and os.fork() == 0:
        time.sleep(0.001)
    os._exit(0)


if __name__ == "__main__":
    main()
