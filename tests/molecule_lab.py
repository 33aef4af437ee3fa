"""Runs Molecule against a lab of its own, which has a stuck run and some bystanders in each container."""

from __future__ import annotations

import subprocess
import sys

from lab import ContainerSpec, Lab, NodeSpec, scene
from lab.common import REPOSITORY, LabError

CONTAINERS = [ContainerSpec(200, gpus=[0, 1]), ContainerSpec(201, gpus=[2, 3], unprivileged=True)]


def main() -> int:
    with Lab([NodeSpec("pve1", gpus=4, containers=CONTAINERS)], pct_delay=0) as lab:
        expected = []
        for vmid, container in lab["pve1"].containers.items():
            started = scene.stuck_run(container)
            expected.append(
                {
                    "vmid": vmid,
                    "run": [process.node_pid for process in started.run],
                    "bystanders": [process.node_pid for process in started.bystanders.values()],
                }
            )
        variables = {"gpu_containers": [each["vmid"] for each in expected], "lab_processes": expected}
        lab.write_inventory(lab.folder / "molecule.yml", {"pve1": variables})
        environment = {
            **lab.ansible_env(),
            "ANSIBLE_COLLECTIONS_PATH": str(REPOSITORY / "collections"),
            "LAB_INVENTORY": str(lab.inventory),
            "MOLECULE_EPHEMERAL_DIRECTORY": str(lab.folder / "molecule"),
            "MOLECULE_GLOB": "molecule/*/molecule.yml",
        }
        return subprocess.call([sys.executable, "-m", "molecule", "test"], cwd=REPOSITORY, env=environment)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as error:
        sys.exit(f"lab: {error}")
