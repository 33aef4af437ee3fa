"""A stand-in for a Jupyter server. Like the real one, it replaces a dead kernel with an empty one."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
import uuid

RESTART_SECONDS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", default="gpu,cpu", help="one word for each: cpu, gpu, or gpu:INDEX")
    parser.add_argument("--mib", type=int, default=512, help="memory that a GPU kernel holds")
    args = parser.parse_args()
    kernels = [start(kind, args.mib) for kind in args.kernels.split(",") if kind]
    print("ready", flush=True)
    while True:
        time.sleep(RESTART_SECONDS)
        kernels = [kernel if kernel.poll() is None else start("cpu", 0) for kernel in kernels]


def start(kind: str, mib: int) -> subprocess.Popen[bytes]:
    """Start a kernel, and wait until it has run its cell."""
    cell = f"gpu.allocate({int(kind.partition(':')[2] or 0)}, {mib})" if kind.startswith("gpu") else "pass"
    connection = os.path.expanduser(f"~/.local/share/jupyter/runtime/kernel-{uuid.uuid4()}.json")
    kernel = subprocess.Popen(
        [sys.executable, "-m", "ipykernel_launcher", "-f", connection],
        env={**os.environ, "PYTHONPATH": "/lab/workloads", "JPY_PARENT_PID": str(os.getpid())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert kernel.stdin and kernel.stdout
    os.write(kernel.stdin.fileno(), f"{cell}\n".encode())
    kernel.stdout.readline()
    return kernel


if __name__ == "__main__":
    main()
