"""A container without any driver file compiles and runs a GPU kernel once it is attached."""

import pytest

from lab import ContainerSpec, Lab, NodeSpec
from tests.lab.harness import train

COMPILE = """\
import torch
doubled = torch.compile(lambda x: (x * 2).relu(), fullgraph=True)(torch.ones(8, device="cuda"))
print("sum", doubled.sum().item())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so" in line})
"""


@pytest.fixture
def lab(pytestconfig):
    bare = ContainerSpec(201, gpus=[], unprivileged=True, driver=False)
    with Lab([NodeSpec("pve1", containers=[bare])], pct_delay=0, real_gpu=pytestconfig.getoption("real_gpu")) as lab:
        yield lab


@pytest.mark.gpu
def test_torch_compile_runs_in_a_container_that_had_no_driver_files(lab, module, node):
    container = node[201]
    container.run("ldconfig -X")  # its cache is a copy of the node's
    assert container.run("nvidia-smi", check=False).returncode == 127
    assert (
        "cannot open" in container.run("python3 -c 'import ctypes; ctypes.CDLL(\"libcuda.so.1\")'", check=False).stderr
    )

    options = {"attach_cards": node.hardware.cards[0].bus, "attach_restart": True, "user": "trainer"}
    attached = module("pct_attach", containers=[201], **options).passed().container(201)

    assert "through /opt/gpuops-nvidia/libcuda.so." in attached["checked"][-1]
    if lab.real_gpu:
        container.write("/tmp/compile.py", COMPILE)
        said = container.run(
            f"TORCHINDUCTOR_COMPILE_THREADS=1 {container.python} /tmp/compile.py", user="trainer"
        ).stdout
        assert "sum 16.0\n/opt/gpuops-nvidia/libcuda.so." in said
    else:  # the simulated GPU runs no kernel
        train(container, user="trainer")
        assert node.used_mib()[0] >= 1024
