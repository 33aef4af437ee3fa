"""exec.yml runs one command as the job would, stops nothing and leaves nothing behind."""

import pytest

from tests.lab.deploying import DEST, as_release, current, exists, seen, the_job

SECRET = "Zq8rT2mW9xLp4Vn7"
JOB = {"src": ".", "dest": DEST, "command": ["python3", "job.py"], "job_settle": 0}
FILES = "find /opt /root /home /etc/systemd /var/lib/gpuops /var/log/gpuops /tmp; find /sys/fs/cgroup -name 'gpuops*'"


@pytest.fixture
def project(ansible, tmp_path):
    return as_release(ansible, tmp_path)


def output(call, vmid=200):
    return call.container(vmid)["exec"]["output"]


def test_it_runs_as_the_running_deployment_even_under_a_hold(ansible, module, node, project):
    container, on = node[201], {"containers": [201]}
    container.run("python3 -m venv --without-pip /opt/venv")
    job = {**JOB, **on, "user": "trainer", "venv": "/opt/venv", "devices": [1], "folder": project.folder}
    module.deploy_and_start(env={"LICENCE": SECRET}, **job).passed()
    running, release = the_job(container), current(container)
    project.edit(2)
    module("pct_deploy", **job).passed()
    module("pct_hold", hold_for="1h", hold_reason="final run", **on).passed()
    command = "id -un; pwd; command -v python; cat model.py; echo $CUDA_VISIBLE_DEVICES $LICENCE >&2"

    play = ansible("exec.yml", gpu_only=201, gpu_exec_command=command).passed()

    assert output(play, 201) == ["trainer", release, "/opt/venv/bin/python", "VERSION = 1", "1 ***"]
    assert "1 ***" in play.output and SECRET not in play.output and running.alive()

    module("pct_gpu_reset", hold_override=True, **on).passed()
    assert output(module("pct_exec", exec_command=["cat", "model.py"], **on).passed(), 201) == ["VERSION = 2"]


def test_it_fails_with_the_command(module, node, project):
    module("pct_deploy", folder=project.folder, **JOB).passed()

    failed = module("pct_exec", exec_command="echo no such key; (exit 7) | cat").failed("exec_failed")

    assert (output(failed), failed.container()["exec"]["status"]) == (["no such key"], 7)
    assert "exited with 7" in seen(failed, 200)


@pytest.mark.parametrize("vmid", [200, 201])
def test_nothing_of_it_is_left(module, node, project, vmid):
    container, on = node[vmid], {"containers": [vmid]}
    module.deploy_and_start(folder=project.folder, **JOB, **on).passed()
    job, files = the_job(container), container.run(FILES).stdout
    daemon = "setsid -f sh -c 'trap \"\" TERM; exec sleep 4321'"

    left = module.start("pct_exec", exec_command=daemon, **on)
    slow = module.start("pct_exec", exec_command=f"echo begun; {daemon}; sleep 4321", exec_timeout=2, **on)

    assert "background" in seen(left.failed("exec_failed"), vmid)
    assert "did not end within 2 s" in seen(slow.failed("exec_failed"), vmid) and output(slow, vmid) == ["begun"]
    assert not container.find("sleep 4321") and job.alive() and container.run(FILES).stdout == files


def test_of_endless_output_the_end_is_kept(module, node, project):
    module("pct_deploy", folder=project.folder, env={"LICENCE": SECRET}, **JOB).passed()

    shown = output(module("pct_exec", exec_command="for _ in $(seq 99999); do echo $LICENCE; done; echo end").passed())

    assert shown[0] == "..." and set(shown[1:-1]) == {"***"} and shown[-1] == "end"


def test_it_runs_nowhere_in_check_mode_or_unless_it_can_run_everywhere(module, node, project):
    module("pct_deploy", folder=project.folder, **JOB).passed()
    command = {"exec_command": "touch /root/ran"}

    assert module("pct_exec", check_mode=True, **command).passed().container()["exec"]["folder"] == current(node[200])
    assert module("pct_exec", containers=[200, 201], **command).failed("no_job").codes(200) == set()
    module("pct_exec").failed("bad_input")

    assert not exists(node[200], "/root/ran")
