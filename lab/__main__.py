"""Proxmox nodes with GPU containers on this machine. See docs/lab.md."""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from . import detached, tools
from .common import LabError

WELCOME = """\
Node pve1 is up. Its container 200 has a stuck run on eight GPUs, and some bystanders.
SSH, LXC, systemd and the processes are real. `pct` and the GPUs are simulated.

    ansible-playbook -i {inventory} status.yml
    ansible-playbook -i {inventory} reset.yml -l gpu-nodes --check
    ansible-playbook -i {inventory} reset.yml -l gpu-nodes
    python -m lab shell 200
    python -m lab down"""


def parse() -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(prog="python -m lab", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    setup = commands.add_parser("setup", help="fetch and unpack the lab's tools into .lab/")
    setup.add_argument("--debs", type=Path, metavar="DIR", help="unpack these packages instead of asking apt")
    setup.add_argument("--extras", action="store_true", help="also Docker, Podman, runit and more, for the tests")
    setup.add_argument("--real", action="store_true", help="also logrotate and task-spooler, for `make test-real`")
    setup.add_argument("--rust", action="store_true", help="also the Rust coreutils, for LAB_COREUTILS=rust")
    commands.add_parser("up", help="start a node with a stuck training run, and leave it running")
    commands.add_parser("down", help="remove that node")
    shell = commands.add_parser("shell", help="open a shell on that node, or in one of its containers")
    shell.add_argument("vmid", nargs="?", type=int)
    return parser.parse_args()


def main() -> None:
    args = parse()
    if args.command == "setup":
        tools.setup(tools.BASE, args.debs)
        if args.extras:
            tools.setup(tools.EXTRAS)
        if args.real:
            tools.setup(tools.REAL)
        if args.rust:
            tools.setup(tools.RUST)
    elif args.command == "up":
        detached.up()
        print(WELCOME.format(inventory=os.path.relpath(detached.INVENTORY)))
    elif args.command == "down":
        print("The lab is gone." if detached.down() else "No lab was up.")
    else:
        ssh, *options = detached.ssh_command()
        terminal = ["-t"] if sys.stdin.isatty() else []
        inside = [f"pct exec {args.vmid} -- /bin/bash -l"] if args.vmid else []
        os.execvp(ssh, [ssh, *terminal, *options, *inside])


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"lab: {error}")
