"""Jobs of several processes, each of which saves to a file only if it is stopped in the right order."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

WEIGHTS = b"w" * 300_000  # more than a pipe or a socket holds


def train_until_term() -> None:
    asked: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: asked.append(number))
    gpu.allocate(0, 100)
    os.write(2, b"ready\n")
    while not asked:
        time.sleep(0.05)


def collect(checkpoint: Path, duplex: bool) -> None:
    """A parent without a handler writes what its worker sends on TERM, over a socket or a pipe."""
    receiver, sender = multiprocessing.Pipe(duplex)
    if not os.fork():
        train_until_term()
        sender.send_bytes(WEIGHTS)
        os._exit(0)
    weights = receiver.recv_bytes()
    time.sleep(0.3)
    checkpoint.write_bytes(weights)


def lead(checkpoint: Path) -> None:
    """On TERM a parent asks its worker for the weights. The handler does nothing in the worker, which inherits it."""
    parent, worker = multiprocessing.Pipe()
    top = os.getpid()
    signal.signal(signal.SIGTERM, lambda *_: parent.send("stop") if os.getpid() == top else None)
    if not os.fork():
        gpu.allocate(0, 100)
        os.write(2, b"ready\n")
        worker.recv()
        worker.send_bytes(WEIGHTS)
        os._exit(0)
    checkpoint.write_bytes(parent.recv_bytes())


def stream(_checkpoint: Path) -> None:
    """Prints the weights on TERM, for `upload`."""
    train_until_term()
    sys.stdout.buffer.write(WEIGHTS)


def upload(checkpoint: Path) -> None:
    """Takes a while to store its input."""
    weights = sys.stdin.buffer.read()
    time.sleep(0.5)
    checkpoint.write_bytes(weights)


def main() -> None:
    shapes = {
        "collect-pipe": lambda path: collect(path, duplex=False),
        "collect-socket": lambda path: collect(path, duplex=True),
        "lead": lead,
        "stream": stream,
        "upload": upload,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=shapes)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--tag", help="does nothing but appear in the command line")
    args = parser.parse_args()
    shapes[args.shape](args.checkpoint)


if __name__ == "__main__":
    main()
