"""The runbook's remedies lead out of their failures. Each step is taken as the page words it."""

from tests.lab.deploying import DEST, STATE, as_release, current, jobs, releases, started_as, the_job
from tests.lab.harness import TRAIN, WORKLOADS, alive, start, train
from tests.lab.scenery import holding, service_with_helper


def test_a_stuck_run(ansible, node, tmp_path):
    as_release(ansible, tmp_path)("redeploy.yml").passed()
    stuck = the_job(node[200])

    assert "job.py" in ansible("status.yml", "-l", "pve1", "-e", "gpu_stacks=true").passed().output
    assert "job.py" in ansible("reset.yml", "-l", "pve1", "--check").passed().output
    assert stuck.alive()

    ansible("restart.yml", "-l", "pve1", gpu_job_settle=0).passed()

    assert not stuck.alive() and the_job(node[200]).alive()


def test_container_stopped(ansible, node):
    job = train(node[200])
    node.run("pct stop 201")
    ansible("reset.yml").failed("container_stopped")

    ansible("reset.yml", gpu_only=200).passed()
    assert not job.alive()

    node.run("pct start 201")
    ansible("reset.yml").passed()


def test_foreign_holder(ansible, node):
    neighbour = train(node[202])
    ansible("reset.yml").failed("foreign_holder")

    ansible("reset.yml", gpu_containers=[200, 202]).passed()

    assert not neighbour.alive()


def test_protected_holder(ansible, node):
    container = node[200]
    container.run(f"cp -r {WORKLOADS} /root/bin; cp {TRAIN} /root/bin/jupyter-lab")
    server = start(container, f"{container.python} /root/bin/jupyter-lab --gpus 0")
    ansible("reset.yml").failed("protected_holder")

    ansible("reset.yml", gpu_containers=[200], gpu_devices=[1]).passed()
    assert server.alive()

    ansible("reset.yml", gpu_reset_match="jupyter-lab").passed()
    assert not server.alive()


def test_job_spans_gpus(ansible, node):
    job = train(node[200], "--gpus all")
    ansible("reset.yml", gpu_containers=[200], gpu_devices=[0]).failed("job_spans_gpus")

    ansible("reset.yml", gpu_containers=[200], gpu_devices=[0, 1]).passed()

    assert not job.alive()


def test_shared_unit(ansible, node):
    container = node[200]
    service_with_helper(container, "keep-me")
    holding(node, 0)
    ansible("reset.yml", gpu_reset_protect="keep-me").failed("shared_unit")

    service_with_helper(container, "keep-me", "KillMode=process")
    ansible("reset.yml", gpu_reset_protect="keep-me").passed()

    assert container.find("keep-me") and not container.find(TRAIN)


def test_respawned(ansible, node):
    run = f"{node[200].python} {TRAIN}"
    node[200].write("/etc/service/job/run", f"#!/bin/sh\nexec {run}\n", 0o755)
    node[200].spawn("runsvdir /etc/service")
    holding(node, 0)
    (fault,) = ansible("reset.yml", gpu_containers=[200], gpu_verify_settle=60).failed("respawned").failures

    assert "sv down /etc/service/job" in fault["advice"]
    node[200].run("sv down /etc/service/job")

    ansible("reset.yml", gpu_verify_settle=3).passed()
    assert not node[200].find(TRAIN)


def test_bad_record(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_deploy_shared=["out"])
    project("redeploy.yml").passed()
    container, first = node[200], current(node[200])
    container.run(f"echo saved >{DEST}/current/out/model; truncate -s 50 {STATE}/history.json")
    project.edit(2)
    assert f"{STATE}/history.json" in project("redeploy.yml").failed("bad_record").output

    container.run(f"mv {STATE}/history.json /root")
    project("redeploy.yml", gpu_job_resume=True).passed()

    assert started_as(container)["version"] == 2
    assert container.read(f"{first}/model.py") == "VERSION = 1\n"
    assert container.read(f"{DEST}/current/out/model") == "saved\n"

    project.edit(3)
    project("deploy.yml", gpu_deploy_keep=2).passed()

    assert len(releases(container)) == 2 and first not in releases(container), "it is pruned in its turn"


def test_no_systemd(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200])
    old = train(node[200])
    node[200].run("mv /run/systemd/system /run/systemd/hidden")
    project("redeploy.yml").failed("no_systemd")

    project("deploy.yml").passed()
    project("reset.yml").passed()

    assert not old.alive() and node[200].read(f"{DEST}/current/model.py") == "VERSION = 1\n"


def test_job_running(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200])
    project("redeploy.yml", gpu_devices=[0]).passed()
    old = the_job(node[200])
    project("redeploy.yml", gpu_devices=[1], gpu_reset_protect="job.py").failed("job_running")

    project("reset.yml", gpu_devices=[0]).passed()
    project("redeploy.yml", gpu_devices=[1], gpu_reset_protect="job.py").passed()

    assert not old.alive() and node.used_mib()[:2] == [0, 1024]


def test_job_not_on_gpu(ansible, node, tmp_path):
    project = as_release(
        ansible, tmp_path, gpu_containers=[200], gpu_job_command="python3 job.py --gpus $(cat /root/use)"
    )
    node[200].write("/root/use", "none")
    project("redeploy.yml", gpu_job_start_timeout=1).failed("job_not_on_gpu")
    on_cpu = jobs(node[200])

    node[200].write("/root/use", "0")
    ansible("restart.yml", gpu_containers=[200], gpu_job_settle=0).passed()

    assert on_cpu and not any(alive(*on_cpu)) and node.used_mib()[0] == 1024
