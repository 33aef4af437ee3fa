"""Time the dynamic inventory against a static one of the same fleet."""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from pathlib import Path

from ..api.cluster import Cluster, Guest, Node
from ..api.installed import run_ansible
from ..api.server import serve

NODES = 50
CONTAINERS_PER_NODE = 10
LATENCY = 0.02


def measure(runs: int) -> tuple[float, float]:
    """Return the median seconds of `ansible-inventory --list`: static, dynamic."""
    fleet = {
        f"pve{node}": [100 + node * CONTAINERS_PER_NODE + index for index in range(CONTAINERS_PER_NODE)]
        for node in range(NODES)
    }
    nodes = [Node(name, f"192.0.2.{index}") for index, name in enumerate(fleet, start=1)]
    guests = [Guest(vmid, node, tags="gpuops") for node, vmids in fleet.items() for vmid in vmids]
    hosts = {node.name: {"ansible_host": node.ip, "gpu_containers": fleet[node.name]} for node in nodes}

    with tempfile.TemporaryDirectory() as scratch, serve(Cluster(nodes, guests), Path(scratch), LATENCY) as api:
        static, dynamic = Path(scratch, "hosts.yml"), Path(scratch, "cluster.gpuops.yml")
        static.write_text(json.dumps({"gpu-nodes": {"hosts": hosts}}))
        dynamic.write_text(json.dumps({**api.inventory_options(), "tags": ["gpuops"]}))
        # The first pair compiles bytecode, and is not counted.
        pairs = [(_time(static, fleet), _time(dynamic, fleet)) for _ in range(runs + 1)][1:]
    return statistics.median(pair[0] for pair in pairs), statistics.median(pair[1] for pair in pairs)


def _time(source: Path, fleet: dict[str, list[int]]) -> float:
    env = {"ANSIBLE_TRANSFORM_INVALID_GROUP_CHARS": "ignore"}
    start = time.perf_counter()
    result = run_ansible(source.parent, "ansible-inventory", "-i", source, "--list", env=env)
    seconds = time.perf_counter() - start
    # A warning would mean that configs went unread, which is faster.
    if result.returncode or "[WARNING]" in result.stderr:
        raise RuntimeError(f"ansible-inventory did not read {source.name} cleanly:\n{result.stderr}")
    hostvars = json.loads(result.stdout)["_meta"]["hostvars"]
    if {node: values["gpu_containers"] for node, values in hostvars.items()} != fleet:
        raise RuntimeError(f"{source.name} gave another fleet than the one served")
    return seconds
