"""A lab that has the real programs. Every test in this folder is marked `real`."""

import pytest

from lab import ContainerSpec, Lab, NodeSpec, tools
from tests.lab.conftest import ansible, module, node  # noqa: F401
from tests.real.programs import REAL

NODE = NodeSpec("pve1", gpus=2, containers=[ContainerSpec(200, name="trainer")])


def pytest_itemcollected(item):
    item.add_marker("real")


@pytest.fixture(scope="session")
def real_lab():
    if not (tools.REAL.is_current() and (REAL / "venv/stamp").exists()):
        pytest.fail("the real programs are missing: run `scripts/setup venv lab real`")
    with Lab([NODE], pct_delay=0, binds=[REAL]) as lab:
        yield lab


@pytest.fixture
def lab(real_lab):
    """As after a first boot. Its container 200 has two simulated GPUs."""
    real_lab.restore()
    return real_lab
