"""Cases that run on a real GPU and on the simulated one, which holds the simulation to the real thing."""

import json
import shutil
import time

import pytest

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.harness import TRAIN, WORKLOADS, alive, idle, start, train

pytestmark = pytest.mark.gpu
BOTH = pytest.mark.parametrize("vmid", [200, 201], ids=["privileged", "unprivileged"])


@BOTH
def test_a_plain_job_goes_and_a_monitor_stays(ansible, node, vmid):
    container = node[vmid]
    job = train(container, "--workers 2 --checkpoint /tmp/saved --checkpoint-seconds 0.5")
    spared = [start(container, f"{container.python} {WORKLOADS}/monitor.py"), idle(container)]
    spared.append(container.spawn("nvidia-smi -l 1"))

    play = ansible("reset.yml", gpu_containers=vmid).passed()

    assert not container.find(TRAIN) and all(alive(*spared)) and node.used_mib()[0] == 0
    assert json.loads(container.read("/tmp/saved")) == {"workers": 2, "workers_alive": 2}
    listed = play.container(vmid)["stopped"][0]
    assert listed["pid"] == job.pid and listed["memory_mib"] >= 1024


@BOTH
def test_torchrun_does_not_restart_its_ranks(ansible, lab, node, vmid):
    container = node[vmid]
    launch = f"{container.python} {WORKLOADS}/launcher.py --nproc-per-node=2 --max-restarts=3"
    start(container, f"{launch} {TRAIN} --workers 2", ready=2)
    assert len(container.find(TRAIN)) == 7

    ansible("reset.yml", gpu_containers=vmid, gpu_reset_grace=30 if vmid == 200 else 0).passed()

    time.sleep(15 if lab.real_gpu else 3)  # a restarted rank is back after 12 s, a simulated one within a second
    assert not container.find(TRAIN) and node.used_mib()[0] == 0


def test_an_orphaned_worker_and_a_zombie_are_found(ansible, node):
    parent = train(node[201], "--orphan")
    wait_for(lambda: not parent.alive())
    assert node.used_mib()[0] >= 1024
    zombie = train(node[201], "--zombie")

    ansible("reset.yml", gpu_containers=201).passed()

    assert not node[201].find(TRAIN) and not zombie.alive() and node.used_mib()[0] == 0


def test_a_neighbour_on_the_same_gpu_survives_and_is_named(ansible, node):
    own, neighbour = train(node[200]), train(node[201])

    play = ansible("reset.yml", gpu_containers=200).failed("foreign_holder")

    assert alive(own, neighbour) == [False, True]
    assert f"PID {neighbour.pid} " in play.failures[0]["seen"] and "in container 201" in play.failures[0]["seen"]


def test_a_training_script_is_redeployed_over_a_stuck_one(ansible, lab, node, tmp_path):
    container = node[201]
    stuck = train(container, "--ignore-term --workers 2")
    for name in ("gpu.py", "title.py"):
        shutil.copy(REPOSITORY / "lab/workloads" / name, tmp_path)
    shutil.copy(REPOSITORY / "lab/workloads" / ("regression.py" if lab.real_gpu else "train.py"), tmp_path / "train.py")
    variables = {
        "gpu_containers": 201,
        "gpu_reset_grace": 1,
        "gpu_reset_scope": "gpu",
        "gpu_deploy_src": str(tmp_path),
        "gpu_deploy_dest": "/srv/train",
        "gpu_deploy_check": [container.python, "-m", "py_compile", "train.py"],
        "gpu_job_command": [container.python, "train.py"],
        "gpu_job_user": "trainer",
        "gpu_job_ready": "^step 3",
        "gpu_job_settle": 1,
    }

    ansible("redeploy.yml", **variables).passed()

    [job] = container.find("train.py")
    assert not stuck.alive() and node.used_mib()[0] > 100
    assert "step 3" in container.read("/var/log/gpuops/train/latest.log")
    assert not ansible("redeploy.yml", **variables).passed().changed and job.alive()

    on_the_cpu = [container.python, TRAIN, "--gpus", "none", "--touch"]
    fallback = {"gpu_job_command": on_the_cpu, "gpu_job_start_timeout": 15 if lab.real_gpu else 2}
    ansible("redeploy.yml", **{**variables, **fallback}).failed("job_not_on_gpu")
    assert 0 < node.used_mib()[0] < 100
