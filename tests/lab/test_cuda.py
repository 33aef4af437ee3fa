"""Before anything is stopped, the job's user must be able to start CUDA."""

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, as_release, jobs
from tests.lab.harness import TRAIN, idle, train

LIBRARIES = "/usr/lib/*-linux-gnu"


def start_job(module, vmid=201, **options):
    """pct_job on its own makes the same check as a redeploy does before its reset."""
    options = {"command": ["python3", TRAIN], "user": "trainer", "job_settle": 0, **options}
    return module("pct_job", containers=[vmid], state="started", **options)


def lose_uvm(node):
    """As after a reboot of the node: the raw line then leaves an empty file in 201."""
    node.run("rm /dev/nvidia-uvm")
    node[201].reboot()


def refusal(call):
    [failure] = call.failed("cuda_unusable").failures
    return failure["seen"]


@pytest.mark.gpu
def test_without_uvm_a_redeploy_is_refused_with_the_old_run_alive_and_the_doctor_names_it(ansible, node, tmp_path):
    container = node[201]
    project = as_release(ansible, tmp_path, gpu_containers=201, gpu_job_command=[container.python, "job.py"])
    project("redeploy.yml").passed()
    [old] = jobs(container)
    container.run("umount -l /dev/nvidia-uvm && rm /dev/nvidia-uvm && nvidia-smi")
    project.edit(2)

    assert "/dev/nvidia-uvm is missing" in refusal(project("redeploy.yml"))

    assert old.alive() and node.used_mib()[0] >= 1024
    assert "VERSION = 1" in container.read(f"{DEST}/current/model.py")
    doctor = project("doctor.yml").failed("needs_mending")
    assert "/dev/nvidia-uvm is missing" in doctor.output and "pct reboot 201" in doctor.output and old.alive()


@pytest.mark.gpu
def test_on_a_card_that_is_95_percent_full_the_doctor_and_a_redeploy_pass(ansible, node, tmp_path):
    container = node[201]
    total = int(node.run("nvidia-smi --query-gpu=memory.total --format=csv,noheader,nounits").stdout.split()[0])
    old = train(container, f"--mib {total * 95 // 100}")
    assert node.used_mib()[0] >= total * 95 // 100
    command = [container.python, "job.py"]
    project = as_release(ansible, tmp_path, gpu_containers=201, gpu_job_command=command, gpu_job_user="trainer")

    assert "cuInit finds 1 GPU" in project("doctor.yml").passed().output and old.alive()
    assert "CUDA" not in str(project("redeploy.yml", gpu_reset_scope="gpu").passed().container(201)["notes"])

    assert not old.alive() and len(jobs(container)) == 1


def test_restart_and_rollback_are_refused_too_and_a_reset_stops_the_job_and_says_so(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=201)
    project("deploy.yml").passed()
    project.edit(2)
    project("redeploy.yml").passed()
    [old] = jobs(node[201])
    node[201].run("umount -l /dev/nvidia-uvm")

    for playbook in ("restart.yml", "rollback.yml"):
        assert "/dev/nvidia-uvm is an empty file" in refusal(project(playbook)) and old.alive()

    assert "CUDA will not start: /dev/nvidia-uvm is an empty file" in project("reset.yml").passed().output
    assert not old.alive()


def test_it_is_the_jobs_own_user_who_is_asked(module, node):
    node.run("pct set 202 --dev2 /dev/nvidia-uvm && pct reboot 202")

    assert "trainer cannot start CUDA: /dev/nvidia-uvm cannot be opened" in refusal(start_job(module, 202))

    start_job(module, 202, user="root").passed()


def test_without_python_the_devices_decide(module, node):
    without_python = {"command": ["/usr/bin/python3", TRAIN], "env": {"PATH": "/nowhere"}}
    assert "CUDA was not proved" in str(start_job(module, 200, **without_python).passed().container(200)["notes"])

    lose_uvm(node)

    assert "/dev/nvidia-uvm is an empty file" in refusal(start_job(module, **without_python))


def test_a_wrong_library_is_refused_unless_the_job_brings_its_own(module, node):
    container = node[201]
    container.run(
        f"mkdir -p /opt/job/lib && cd {LIBRARIES} && cp -a libcuda.so.* /opt/job/lib"
        " && mv libcuda.so.580.178.04 libcuda.so.580.65.06 && ln -sf libcuda.so.580.65.06 libcuda.so.1"
    )
    sleep = {"command": "sleep 600", "wait": False}

    seen = refusal(start_job(module, **sleep))
    assert "libcuda.so.580.65.06, and the node runs 580.178.04" in seen

    in_its_variables = start_job(module, job_name="a", env={"LD_LIBRARY_PATH": "/opt/job/lib"}, **sleep).passed()
    assert "CUDA" not in str(in_its_variables.container(201)["notes"])
    start_job(module, job_name="b", chdir="/opt/job", **sleep).passed()
    start_job(module, job_name="c", command="LD_LIBRARY_PATH=/opt/job/lib sleep 600", wait=False).passed()
    container.run(f"rm {LIBRARIES}/libcuda.so.*")
    start_job(module, job_name="d", **sleep).passed()


def test_a_job_that_needs_no_gpu_is_not_refused(module, node):
    lose_uvm(node)

    without_gpu = start_job(module, command="sleep 600", gpus=0).passed()
    assert "CUDA will not start" in str(without_gpu.container(201)["notes"])
    start_job(module, job_name="hidden", command="sleep 600", wait=False, env={"CUDA_VISIBLE_DEVICES": ""}).passed()
    start_job(module, job_name="unchecked", command="sleep 600", wait=False, cuda=False).passed()


def test_a_probe_that_hangs_is_ended(module, node):
    node.fault(201, cuda_delay=600)

    assert "cuInit did not end within 3 s" in refusal(start_job(module, probe_timeout=3))

    assert not node[201].find("cuInit") and not any(node.used_mib())


def test_another_run_never_takes_the_probe_for_a_holder(module, node):
    bystander = idle(node[200])
    node.fault(200, cuda_delay=4)
    doctor = module.start("pct_doctor_info")
    wait_for(lambda: node.used_mib()[1] == 4, 60, "the probe")

    own, neighbour = module.start("pct_gpu_reset"), module.start("pct_gpu_info", containers=[202])

    assert own.passed().container(200)["stopped"] == [] and neighbour.passed().container(202)["clean"]
    assert "cuInit finds 2 GPUs" in str(doctor.passed().container(200)["checked"]) and bystander.alive()
