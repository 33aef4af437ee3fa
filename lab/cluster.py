"""A lab: some nodes, and the way for Ansible to reach them and nothing else."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import tools
from .common import REPOSITORY, LabError, make_folder, write_file
from .machines import hardware
from .machines.node import Node
from .machines.specs import NodeSpec


class Lab:
    """Some nodes, as a context manager. Nothing remains after the block, or after the process that entered it."""

    folder: Path  # temporary, and free for the caller's files too
    inventory: Path  # the one that ansible_env() names

    def __init__(
        self,
        nodes: Sequence[NodeSpec],
        pct_delay: float = 0.7,
        real_gpu: bool = False,
        binds: Iterable[str | Path] = (),
    ) -> None:
        self.nodes: dict[str, Node] = {}
        self.real_gpu = real_gpu
        self._specs = nodes
        self._pct_delay = pct_delay
        self._binds = [os.path.abspath(path) for path in binds]
        self._cleanup = contextlib.ExitStack()

    def __getitem__(self, name: str) -> Node:
        return self.nodes[name]

    def __enter__(self) -> Lab:
        tools.require()
        try:
            self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def restore(self) -> None:
        """Restore every node."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(Node.restore, self.nodes.values()))

    def connection_vars(self, name: str, user: str = "root") -> dict[str, Any]:
        """The inventory variables with which Ansible reaches a node."""
        return self._connection(self[name].port, user)

    def write_inventory(
        self, path: str | Path, hosts: Mapping[str, Mapping[str, Any]], unreachable: Iterable[str] = ()
    ) -> Path:
        """Write a YAML inventory with the group gpu-nodes, and make it the one that `ansible_env` names."""
        closed = {name: self._connection(self._closed_port, "root") for name in unreachable}
        entries = {
            name: {**(closed.get(name) or self.connection_vars(name)), **hosts.get(name, {})}
            for name in (*hosts, *closed)
        }
        self.inventory = Path(path).absolute()
        write_file(self.inventory, json.dumps({"gpu-nodes": {"hosts": entries}}, indent=2) + "\n")
        return self.inventory

    def ansible_env(self) -> dict[str, str]:
        """The caller's environment, without anything that leads to real machines."""
        private = ("ANSIBLE_", "PROXMOX_", "SSH_")
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(private)},
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]),
            "ANSIBLE_HOME": str(self.folder / "ansible"),
            "ANSIBLE_INVENTORY": str(self.inventory),
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(self.folder / "cp"),
            "ANSIBLE_SSH_COMMON_ARGS": f"-F {self.folder}/ssh/config",
        }

    def _connection(self, port: int, user: str) -> dict[str, Any]:
        return {
            "ansible_host": "127.0.0.1",
            "ansible_port": port,
            "ansible_user": user,
            "ansible_ssh_common_args": f"-F {self.folder}/ssh/config",
        }

    def _start(self) -> None:
        real = hardware.real() if self.real_gpu else None
        self._keeper = self._cleanup.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "lab.machines.keeper"],
                cwd=REPOSITORY,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        )
        self._cleanup.callback(self._keeper.terminate)
        places = self._hear()
        self.folder = Path(places["folder"])
        # Bound but not listening: connections are refused, and nobody else can take the port.
        closed = self._cleanup.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self._closed_port = closed.getsockname()[1]
        self._make_keys()
        for spec in self._specs:
            gpus = real or hardware.simulated(spec)
            node = Node(spec, gpus, self.folder, Path(places["cgroup"]), self._binds, self._pct_delay)
            print(json.dumps(node.prepare()), file=self._keeper.stdin, flush=True)
            started = self._hear()
            node.attach(started["pid"], started["port"])
            self.nodes[spec.name] = node
        self.restore()
        containers = {name: {"gpu_containers": list(node.containers)} for name, node in self.nodes.items()}
        self.write_inventory(self.folder / "inventory.yml", containers)

    def _hear(self) -> dict[str, Any]:
        assert self._keeper.stdout
        answer: dict[str, Any] = json.loads(self._keeper.stdout.readline() or '{"error": "its keeper ended"}')
        if "error" in answer:
            raise LabError(f"the lab did not start: {answer['error']}")
        return answer

    def _make_keys(self) -> None:
        keys = self.folder / "ssh"
        make_folder(keys, 0o700)
        for name in ("host", "client"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", keys / name], check=True)
        write_file(keys / "known_hosts", f"lab {(keys / 'host.pub').read_text()}")
        options = {
            # Whatever host an inventory names, ssh goes to the loopback and accepts only the lab's key.
            "HostName": "127.0.0.1",
            "HostKeyAlias": "lab",
            "StrictHostKeyChecking": "yes",
            "UserKnownHostsFile": keys / "known_hosts",
            "GlobalKnownHostsFile": os.devnull,
            "IdentityFile": keys / "client",
            "IdentitiesOnly": "yes",
            "IdentityAgent": "none",
            "BatchMode": "yes",
        }
        write_file(keys / "config", "".join(f"{name} {value}\n" for name, value in options.items()))
