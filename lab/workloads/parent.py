"""A Python program that runs a command, in one of the ways that drivers, queues and web UIs do, and then goes on."""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--reads", choices=["pipe", "terminal"], help="read the command's output, and print it")
    add("--on-term", choices=["wait", "exit", "forward"], help="handle TERM; exit kills the command, as run() does")
    add("--then", default=":", help="shell code to run after the command")
    add("--also", help="shell code to start beside it")
    add("--stay", action="store_true", help="never exit")
    add("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    if args.also:
        subprocess.Popen(f"exec {args.also}", shell=True)
    source, sink = {"pipe": os.pipe, "terminal": os.openpty}[args.reads]() if args.reads else (None, None)
    child = subprocess.Popen(args.command, stdout=sink)
    if args.on_term:
        signal.signal(signal.SIGTERM, lambda *_: handle_term(args.on_term, child))
    if source and sink:
        os.close(sink)
        relay(source)
    child.wait()
    subprocess.run(args.then, shell=True, check=False)
    while args.stay:
        signal.pause()


def handle_term(habit: str, child: subprocess.Popen[bytes]) -> None:
    if habit == "forward":
        child.terminate()
    elif habit == "exit":
        child.kill()
        sys.exit(1)


def relay(source: int) -> None:
    """Print what arrives, until the last writer has gone."""
    try:
        while data := os.read(source, 65536):
            os.write(1, data)
    except OSError:  # that is how a terminal says it
        pass


if __name__ == "__main__":
    main()
