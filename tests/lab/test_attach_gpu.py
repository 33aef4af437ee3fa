"""A container without any driver file compiles and runs a GPU kernel once it is attached."""

import pytest

from lab import ContainerSpec, Lab, NodeSpec
from tests.lab.harness import HANG_SECONDS, train

CU_INIT = """timeout 60 python3 -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
FIND_SMI = "PATH=$PATH:/usr/local/nvidia/bin command -v nvidia-smi"
COMPILE = """\
import torch
doubled = torch.compile(lambda x: (x * 2).relu(), fullgraph=True)(torch.ones(8, device="cuda"))
print("sum", doubled.sum().item())
print(*{line.split()[-1] for line in open("/proc/self/maps") if "/libcuda.so" in line})
"""
ANYWHERE = (
    "ls -l /dev/nvidia*",
    "ldconfig -p | grep -E 'libcuda[.]|libnvidia-ml'",
    "grep -r ^/ /etc/ld.so.conf*",
    "grep nvidia /proc/self/mounts",
    "ls -lL $(command -v nvidia-smi) $(command -v python3) $(command -v gcc)",
    "timeout 20 nvidia-smi -L",
    CU_INIT,
)
ON_THE_NODE = (
    "cat /proc/driver/nvidia/version /proc/driver/nvidia/gpus/*/information",
    "cat /etc/pve/lxc/201.conf",
    "tail -n 8 /var/lib/lxc/201/log",
    "ls /var/lib/gpuops-nvidia/driver | xargs",
    "df -h /var/lib",
)


@pytest.fixture
def lab(pytestconfig):
    bare = ContainerSpec(201, gpus=[], unprivileged=True, driver=False)
    with Lab([NodeSpec("pve1", containers=[bare])], pct_delay=0, real_gpu=pytestconfig.getoption("real_gpu")) as lab:
        yield lab
        # pytest shows this if the test has failed. A GPU machine is often gone by the time that someone looks.
        node = lab["pve1"]
        print(node.hardware)
        for machine, commands in ((node, ON_THE_NODE + ANYWHERE), (node[201], ANYWHERE)):
            for command in commands:
                done = machine.run(command, check=False)
                print(f"{machine.name}# {command}\n{done.stdout}{done.stderr}", end="")


@pytest.mark.gpu
def test_torch_compile_runs_in_a_container_that_had_no_driver_files(lab, module, node):
    container = node[201]
    smi_before, cuda_before = container.run(FIND_SMI, check=False), container.run(CU_INIT, check=False)
    print("before:", smi_before.stdout, cuda_before.stdout, cuda_before.stderr)
    options = {"containers": [201], "attach_cards": node.hardware.cards[0].bus, "user": "trainer"}

    checked = module("pct_attach", attach_restart=True, **options).passed().container(201)["checked"]

    print(*checked, sep="\n")
    if lab.real_gpu:
        container.write("/tmp/compile.py", COMPILE)
        command = f"TORCHINDUCTOR_COMPILE_THREADS=1 timeout {HANG_SECONDS - 10} {container.python} /tmp/compile.py"
        said = container.run(command, user="trainer", timeout=HANG_SECONDS).stdout
        print(said)
        assert "sum 16.0\n/opt/gpuops-nvidia/libcuda.so." in said
    else:  # the simulated GPU runs no kernel
        train(container, user="trainer")
        assert node.used_mib()[0] >= 1024
    assert "through /opt/gpuops-nvidia/libcuda.so." in checked[-1]
    second = module("pct_attach", diff=True, **options).passed()
    assert not second.changed, second.output
    # Checked last, so that a fault of the lab does not hide what the rest shows.
    assert smi_before.stdout == ""
    assert "cannot open shared object" in cuda_before.stderr
