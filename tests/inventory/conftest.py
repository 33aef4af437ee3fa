from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from lab.api.cluster import Cluster, Guest, Node
from lab.api.installed import run_ansible
from lab.api.server import ApiServer, serve


class Listing:
    """What one run of `ansible-inventory --list` gave."""

    def __init__(self, status: int, output: str, listed: dict[str, Any]) -> None:
        self.status = status
        # Some versions of Ansible wrap their messages.
        self.output = " ".join(output.split())
        self.hostvars: dict[str, dict[str, Any]] = listed.get("_meta", {}).get("hostvars", {})
        self.groups = {name: group["hosts"] for name, group in listed.items() if "hosts" in group}

    @property
    def containers(self) -> dict[str, Any]:
        assert self.status == 0, self.output
        return {node: values["gpu_containers"] for node, values in self.hostvars.items()}

    @property
    def refusal(self) -> str:
        assert self.status != 0, self.output
        return self.output


class Inventory:
    """Runs the real ansible-inventory against the stand-in. Each run is also checked for leaked secrets."""

    def __init__(self, api: ApiServer, home: Path) -> None:
        self.api, self.home = api, home
        self.path = home / "sources" / "cluster.gpuops.yml"
        self.path.parent.mkdir()

    def write(self, **options: Any) -> Path:
        """Write working options with `options` laid over them; None removes one."""
        merged = {**self.api.inventory_options(), "tags": ["gpuops"], **options}
        lines = [f"{name}: {json.dumps(value)}\n" for name, value in merged.items() if value is not None]
        self.path.write_text("".join(lines))
        return self.path

    def read(self, *arguments: str | Path, env: Mapping[str, str] | None = None) -> Listing:
        listed = self.home / "listed.json"
        listed.write_text("{}")
        result = run_ansible(self.home, "ansible-inventory", "--list", "--output", listed, *arguments, env=env)
        output = result.stdout + result.stderr
        for secret in (self.api.cluster.token_secret, self.api.cluster.password, self.api.ticket):
            assert secret not in output + listed.read_text()
        # From 2.19, Ansible wraps each string that it would not template.
        plain = json.loads(listed.read_text(), object_hook=lambda value: value.get("__ansible_unsafe", value))
        return Listing(result.returncode, output, plain)

    def __call__(self, *arguments: str | Path, env: Mapping[str, str] | None = None, **options: Any) -> Listing:
        return self.read(*arguments, "-i", self.write(**options), env=env)


@pytest.fixture
def cluster() -> Cluster:
    return Cluster(
        nodes=[Node("pve1", "192.0.2.1"), Node("pve2", "2001:db8::2"), Node("pve3", "192.0.2.3")],
        guests=[
            Guest(201, "pve1", tags="gpuops;vision", name="trainer"),
            Guest(200, "pve1", tags="gpuops"),
            Guest(202, "pve1", tags="gpuops-not"),
            Guest(210, "pve2", tags="GPUops"),
            Guest(220, "pve3", pool="training"),
        ],
    )


@pytest.fixture
def api(cluster: Cluster, tmp_path: Path) -> Iterator[ApiServer]:
    with serve(cluster, tmp_path) as server:
        yield server


@pytest.fixture
def inventory(api: ApiServer, tmp_path: Path) -> Inventory:
    return Inventory(api, tmp_path)
