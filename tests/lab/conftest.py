import pytest

from lab import ContainerSpec, Lab, NodeSpec
from tests.lab.harness import Ansible

# No GPU's minor equals its index. 200 and 201 have their own GPUs; 202 shares GPU 1 with 200.
NODE = NodeSpec(
    "pve1",
    gpus=4,
    minors=[3, 2, 0, 1],
    containers=[
        ContainerSpec(200, name="trainer", gpus=[0, 1]),
        ContainerSpec(201, name="tuner", gpus=[2, 3], unprivileged=True, passthrough="raw"),
        ContainerSpec(202, name="neighbour", gpus=[1], unprivileged=True),
    ],
)


@pytest.fixture(scope="session")
def standard_lab():
    with Lab([NODE], pct_delay=0) as lab:
        yield lab


@pytest.fixture
def lab(standard_lab):
    """As after a first boot, with 200 and 201 in the inventory."""
    standard_lab.restore()
    standard_lab.write_inventory(standard_lab.folder / "inventory.yml", {"pve1": {"gpu_containers": [200, 201]}})
    return standard_lab


@pytest.fixture
def node(lab):
    return lab["pve1"]


@pytest.fixture
def both(node):
    """A privileged and an unprivileged container, so that one playbook run covers both kinds."""
    return node[200], node[201]


@pytest.fixture
def ansible(lab):
    runner = Ansible(lab)
    yield runner
    runner.close()
