"""A training job that saves a checkpoint at each step, resumes from it, and fails on request.

It prints "ready", then "step N" lines. On a real GPU it trains a small PyTorch model.
"""

from __future__ import annotations

import argparse
import json
import os
import select
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import gpu
else:
    import gpu

STEP_SECONDS = 0.1
MUTE_CPU_SECONDS = 0.002
SPIN_SECONDS = 50  # the kernel ends by itself, so that a failed test cannot leave the GPU busy for good
CYCLES_PER_SECOND = 2_000_000_000


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--checkpoint", type=Path, default=Path("checkpoint.json"))
    add("--resume", action="store_true", help="go on from the checkpoint")
    add(
        "--fail",
        choices=("deadlock", "spin", "heartbeats", "crash", "poll", "starve", "exit", "quit"),
        default="deadlock",
    )
    add("--at", type=int, help="fail after this step, unless the run is a resumed one")
    add("--when", type=Path, help="fail once this file exists, and remove it")
    add("--steps", type=int, default=sys.maxsize)
    add("--step-seconds", type=float, default=STEP_SECONDS)
    add("--mute", action="store_true", help="print no steps, and compute a little in each")
    add("--infer", action="store_true", help="only run the model")
    add("--busy", action="store_true", help="spin between two steps, and do not sleep")
    return parser.parse_args()


class Model:
    """One weight that is fitted by gradient descent: on the GPU where it is real, else in plain Python."""

    def __init__(self, weight: float) -> None:
        gpu.allocate(0, 256)
        self.weight = weight

    def train(self) -> None:
        if gpu.SIMULATED:
            self.weight -= 0.01 * 2 * (self.weight - 3)
            return
        import torch

        weight = torch.tensor(self.weight, device="cuda", requires_grad=True)
        inputs = torch.randn(4096, device="cuda")
        torch.nn.functional.mse_loss(inputs * weight, inputs * 3).backward()
        self.weight -= 0.01 * weight.grad.item()

    def infer(self) -> None:
        if not gpu.SIMULATED:
            import torch

            (torch.randn(4096, device="cuda") * self.weight).sum().item()


def wait_for_the_loader() -> None:
    """Takes a lock that this thread already holds."""
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def wait_for_the_kernel() -> None:
    """Waits as a hung collective does: busy, and deaf to Python's signal handlers."""
    if gpu.SIMULATED:
        time.sleep(SPIN_SECONDS)
        return
    import torch

    torch.cuda._sleep(SPIN_SECONDS * CYCLES_PER_SECOND)
    torch.cuda.synchronize()


def compute(seconds: float) -> None:
    """Keeps the main thread busy for a moment, as launching a step's kernels does."""
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        pass


def fail(how: str) -> None:
    if how == "deadlock":
        wait_for_the_loader()
    elif how == "spin":
        wait_for_the_kernel()
    elif how == "exit":
        sys.exit(0)
    elif how == "quit":
        sys.exit(1)  # without a traceback
    while how == "starve":
        select.select([], [], [], 5)  # as a DataLoader waits for a worker that never answers
    while how == "poll" and not Path("/tmp/never").exists():
        time.sleep(STEP_SECONDS)
    while how == "heartbeats":
        say("still alive")
        time.sleep(STEP_SECONDS)
    raise RuntimeError("the loss is not a number")


def say(line: str) -> None:
    os.write(1, f"{line}\n".encode())  # in one piece, since ranks share the file


def main() -> None:
    args = parse()
    saved = json.loads(args.checkpoint.read_text()) if args.resume else {"step": 0, "weight": 0.0}
    model = Model(saved["weight"])
    say(f"ready, resuming after {saved['step']}" if args.resume else "ready")
    for step in range(int(saved["step"]) + 1, args.steps + 1):
        model.infer() if args.infer else model.train()
        if args.mute:
            compute(MUTE_CPU_SECONDS)
        else:
            say(f"step {step}")
        draft = args.checkpoint.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps({"step": step, "weight": model.weight}))
        draft.replace(args.checkpoint)
        if step == args.at and not args.resume:
            fail(args.fail)
        if args.when and args.when.exists():
            args.when.unlink()
            fail(args.fail)
        (compute if args.busy else time.sleep)(args.step_seconds)


if __name__ == "__main__":
    main()
