import pytest

from lab import ContainerSpec, Lab, NodeSpec, wait_for
from tests.lab.harness import Ansible
from tests.lab.modules import Modules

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
ONE_GPU_NODE = NodeSpec(
    "pve1",
    gpus=1,
    containers=[ContainerSpec(200, gpus=[0]), ContainerSpec(201, gpus=[0], unprivileged=True, passthrough="raw")],
)


@pytest.fixture(scope="session")
def one_gpu_lab(pytestconfig):
    with Lab([ONE_GPU_NODE], pct_delay=0, real_gpu=pytestconfig.getoption("real_gpu")) as lab:
        yield lab


@pytest.fixture(scope="session")
def standard_lab():
    with Lab([NODE], pct_delay=0) as lab:
        yield lab


@pytest.fixture
def lab(request):
    """As after a first boot, with 200 and 201 in the inventory. In a test marked `gpu` they share the only GPU."""
    one_gpu = request.node.get_closest_marker("gpu")
    lab = request.getfixturevalue("one_gpu_lab" if one_gpu else "standard_lab")
    lab.restore()
    lab.write_inventory(lab.folder / "inventory.yml", {"pve1": {"gpu_containers": [200, 201]}})
    if lab.real_gpu:
        wait_for(lambda: lab["pve1"].used_mib()[0] == 0, 60, "a free GPU")
    return lab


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


@pytest.fixture
def module(lab):
    runner = Modules(lab)
    yield runner
    runner.close()
