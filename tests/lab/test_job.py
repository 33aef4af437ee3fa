"""How a job is started, and what counts as started."""

import json
import shlex
import subprocess

import pytest

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.deploying import (
    DEST,
    LOG,
    STATE,
    UNIT,
    as_release,
    current,
    each_its_own,
    exists,
    jobs,
    listing,
    seen,
    started_as,
    the_job,
)
from tests.lab.harness import TRAIN, alive, train

SECRET = "correct-horse-battery"
ARGUMENTS = ["--", "a b", "", "it's", '"q"', "$HOME", "${x}", "%h", "100%", "`id`", "\\n", "a\nb", ";", "*", "é"]
# Notes its surroundings in /tmp, under the name it is given.
WITNESS = """\
import json, os, resource, sys
limits = [resource.getrlimit(each) for each in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK)]
names = ("API_TOKEN", "LIB", "CUDA_VISIBLE_DEVICES", "HOME", "PATH")
seen = {"uid": os.getuid(), "cwd": os.getcwd(), "venv": sys.prefix, "raised": [a == b for a, b in limits]}
json.dump({**seen, **{name: os.environ.get(name) for name in names}}, open(f"/tmp/{sys.argv[1]}", "w"))
"""


def test_check_smoke_test_and_job_get_the_same_surroundings(ansible, lab, node, both, tmp_path):
    project = as_release(
        ansible,
        tmp_path,
        gpu_devices=[1],
        gpu_deploy_check="python witness.py check",
        gpu_job_smoke=f"python witness.py smoke && python {TRAIN} --steps 1",
        gpu_job_command=["sh", "-c", 'python witness.py job && exec python ../job.py "$@"', "sh", *ARGUMENTS],
        gpu_job_venv="/opt/venv",
        gpu_job_chdir="sub",
        gpu_job_user="trainer",
        gpu_job_env={"LIB": f"{DEST}/current/lib", "API_TOKEN": "a 'b' $c\n%d"},
    )
    project.write("sub/witness.py", WITNESS)
    for container in both:
        container.run("python3 -m venv --without-pip /opt/venv")
    node.fault("all", linger=2)  # the smoke test's memory outlives it

    play = project("redeploy.yml").passed()

    assert node.used_mib() == [0, 1024, 0, 1024]
    for container in both:
        check, smoke, job = (json.loads(container.read(f"/tmp/{name}")) for name in ("check", "smoke", "job"))
        assert check == smoke == job
        assert job.pop("PATH").startswith("/opt/venv/bin:")
        assert job == {
            "uid": 1000,
            "cwd": f"{current(container)}/sub",
            "venv": "/opt/venv",
            "raised": [True, True],
            "API_TOKEN": "a 'b' $c\n%d",
            "LIB": f"{current(container)}/lib",
            "CUDA_VISIBLE_DEVICES": "1",
            "HOME": "/home/trainer",
        }
        assert started_as(container)["argv"] == ARGUMENTS, "printed without a flush, so output is unbuffered"
        shown = container.run(f"systemctl show --value -p MainPID -p TasksMax {UNIT}").stdout.split()
        assert sorted(shown) == [str(the_job(container).pid), "infinity"]

    ssh, *follow = shlex.split(play.container(201)["follow_command"])
    command = [ssh, "-F", str(lab.folder / "ssh/config"), *follow]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as following:
        try:
            assert any(line.startswith("step ") for line in following.stdout)
        finally:
            following.terminate()


def test_secrets_stay_hidden(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_env={"WANDB": SECRET})
    commands = "cat /proc/[0-9]*/cmdline >out/$(id -u)-$$ 2>/dev/null; true"
    leaking = "import os; print('logged in with', os.environ['WANDB']); raise ValueError(os.environ['WANDB'])"
    project.variables.update(gpu_deploy_shared=["out"], gpu_deploy_check=commands, gpu_job_smoke=commands)
    crashing = {"gpu_job_command": ["python3", "-c", leaking]}

    play = project("redeploy.yml", "-vvv", gpu_containers=each_its_own({}, crashing)).failed("job_exited")
    status = ansible("status.yml", "-vvv").passed()

    for each in (play, status):
        assert "logged in with ***" in each.output
        assert SECRET not in each.output + json.dumps(each.report)
    assert SECRET not in node.journal() + json.dumps(node.pct_calls())
    assert not node.find(SECRET) and not both[0].find(SECRET)
    assert f"WANDB={SECRET}" in both[0].read(f"/proc/{the_job(both[0]).pid}/environ")
    search = f"grep -rlsF -D skip {SECRET} /etc /opt /run /tmp /var/lib/gpuops /var/log /var/tmp"
    assert node.run(search, check=False).stdout == ""
    for container in both:
        assert f"{STATE}/history.json" in container.run(search, check=False).stdout
        assert container.run(search, check=False, user="trainer").stdout == ""
        assert SECRET not in container.run(f"systemctl show {UNIT}; journalctl", check=False).stdout


def test_a_job_that_ends_fails_with_its_status_and_first_traceback(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_settle=60)
    project.write("crash.py", "raise KeyError('the cause')\n")
    overrides = each_its_own(
        {"command": "python3 crash.py; seq 100; python3 -c 1/0; exit 3", "devices": [0]},
        {"command": "python3 job.py --steps 10; kill -SEGV $$"},
        {"command": "python3 crash.py 2>&1 | tee out"},
    )

    play = project("redeploy.yml", gpu_containers=overrides).failed("job_exited")

    assert "exited with 3" in seen(play, 200) and "KeyError: 'the cause'" in play.output
    log = play.container(200)["log"]
    assert (log["traceback"][-1], log["tail"][-1]) == ("KeyError: 'the cause'", "ZeroDivisionError: division by zero")
    assert "killed by SEGV" in seen(play, 201), "it was on the GPU, but not for the settling time"
    assert "exited with 1" in seen(play, 202), "the pipe does not hide it"
    assert node[200].run(f"systemctl show --value -p NRestarts {UNIT}").stdout == "0\n"
    assert ansible("status.yml").passed().container(200)["jobs"][0]["exit"] == "exited with 3"


def test_a_shell_script_does_not_hide_a_crash_of_the_job(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_job_settle=60)
    project.write("start.sh", "python3 -c 'import absent' 2>&1 | tee out\n")

    assert "absent" in project("redeploy.yml", gpu_job_command=["sh", "start.sh"]).failed("job_exited").output


def test_a_job_that_went_into_the_background_has_not_finished(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_settle=60)
    project.write("start.sh", "nohup python3 job.py --load-seconds 600 &\n")
    overrides = each_its_own(
        {"command": ["sh", "start.sh"], "devices": [0]},
        {"command": "python3 job.py >out & until grep -qs 'step 10' out; do sleep 0.1; done"},
        {"command": "sleep 600 & python3 job.py --steps 10"},
    )

    play = project("redeploy.yml", gpu_containers=overrides).failed("job_exited")

    assert "background" in seen(play, 200) and "background" in seen(play, 201)
    assert play.container(202)["job"] == "finished", "it left only a helper behind"


def test_a_pipe_does_not_hide_a_crash_of_the_check_or_the_smoke_test(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_reset_scope="gpu")
    crash, old = "python3 -c 'import absent' 2>&1 | tee /tmp/out", train(node[200])

    assert "absent" in project("redeploy.yml", gpu_deploy_check=crash).failed("check_failed").output
    assert old.alive()
    assert "absent" in project("redeploy.yml", gpu_job_smoke=crash).failed("smoke_failed").output
    assert jobs(node[200]) == []


@pytest.mark.parametrize(
    ("variable", "code"), [("gpu_deploy_check", "check_failed"), ("gpu_job_smoke", "smoke_failed")]
)
def test_a_check_or_smoke_test_passes_only_if_it_ran_to_its_end(ansible, node, tmp_path, variable, code):
    project = as_release(ansible, tmp_path, gpu_reset_scope="gpu")
    project.write("slow.sh", "sleep 600 &\n")
    project.write("crash.sh", "python3 -c 'import time; time.sleep(0.3); import absent' &\n")
    with_helper = ["python3", "-c", "import subprocess; subprocess.Popen(['sleep', '1'])"]
    containers = [node[200], node[201], node[202]]
    old = [train(each) for each in containers[:2]]

    def redeploy(*commands):
        return project("redeploy.yml", gpu_containers=each_its_own(*({variable: each} for each in commands)))

    play = redeploy("false &", "false & echo started").failed("bad_input")

    assert all(variable in seen(play, vmid) for vmid in (200, 201)) and all(alive(*old))

    play = redeploy(["sh", "slow.sh"], ["sh", "crash.sh"], with_helper).failed(code)

    assert [play.codes(each.vmid) for each in containers] == [{code}, {code}, set()]
    assert "background" in seen(play, 200) and not node[200].find("sleep 600")
    assert "traceback" in seen(play, 201)
    assert [exists(each, LOG) for each in containers] == [False, False, code == "smoke_failed"], "it goes on alone"


def test_a_job_that_is_up_has_not_yet_started(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_start_timeout=4)
    overrides = each_its_own(
        {"command": "python3 job.py --gpus none --touch", "devices": [0]},
        {"gpu_job_gpus": 2},
        {"gpu_job_ready": "^epoch 1"},
    )

    play = project("redeploy.yml", gpu_containers=overrides).failed()

    assert [play.codes(vmid) for vmid in (200, 201, 202)] == [{"job_not_on_gpu"}, {"job_not_on_gpu"}, {"job_not_ready"}]
    assert "on 0 of 1 GPUs" in seen(play, 200) and "on 1 of 2 GPUs" in seen(play, 201)
    on_cpu = the_job(node[200])

    overrides[1].update(command="python3 job.py --gpus all", ready="^step 3$")
    overrides[2].update(command="python3 job.py --steps 1", ready="^step 1$", gpu_job_settle=60)
    play = project("redeploy.yml", gpu_containers=overrides).failed("job_not_on_gpu")

    assert not on_cpu.alive(), "the same job on the CPU is not taken for done"
    assert [play.container(vmid)["job"] for vmid in (200, 201, 202)] == [None, "running", "finished"]
    assert "step 3\n" in node[201].read(LOG)


def test_a_loading_job_shows_in_status_and_is_stopped_by_reset(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_command="python3 job.py --load-seconds 600", gpu_operator="ann")
    revision = project.commit()

    play = project("redeploy.yml", gpu_only=[200], gpu_job_wait=False).passed()

    assert play.container()["verdict"] == "unverified"
    waiting = project.start("redeploy.yml", gpu_only=[201])
    wait_for(lambda: jobs(both[1]), 120)
    status = ansible("status.yml").passed()

    (job,) = status.container()["jobs"]
    assert job["running"] and job["uptime_seconds"] >= 0 and job["log"]["age_seconds"] >= 0
    for text in (current(both[0]).rpartition("/")[2], revision[:10], "by ann", "running for", '"version": 1'):
        assert text in status.output

    ansible("reset.yml").passed()

    assert [jobs(each) for each in both] == [[], []]
    assert waiting.failed("superseded").container(201)["rollback_command"] is None


def test_a_failed_smoke_test_starts_nothing(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_reset_scope="gpu")
    old = [train(each) for each in both]
    overrides = each_its_own(
        {"smoke": "echo no kernel image; exit 7"}, {"smoke": f"python3 {TRAIN}", "smoke_timeout": 1}
    )

    play = project("redeploy.yml", gpu_containers=overrides).failed("smoke_failed")

    assert "exited with 7" in seen(play, 200) and "no kernel image" in play.output
    assert "did not end within 1 s" in seen(play, 201)
    assert alive(*old) == [False, False] and node.used_mib() == [0] * 4

    in_use = "nvidia-smi --query-gpu=memory.used --format=csv | grep -q 1024"
    escaping = f"systemd-run python3 {TRAIN} && until {in_use}; do sleep 0.1; done"
    project("redeploy.yml", gpu_containers=[200], gpu_job_smoke=escaping).failed("memory_held")

    assert not any(exists(each, LOG) for each in both)


def test_a_container_needs_only_the_listed_tools_and_a_reboot_starts_nothing(ansible, node, tmp_path):
    container = node[200]
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_job_user="trainer", gpu_deploy_check="true")
    project.variables["gpu_deploy_files"] = [{"src": "job.py", "dest": "/srv/job.py"}]
    for name in ("bash", "awk", "gzip", "cmp", "ps", "su"):
        container.write(f"/usr/local/sbin/{name}", f"#!/bin/sh\necho {name} >>/tmp/used; exit 127\n", 0o755)
    container.run("ln -s /bin/false /usr/local/sbin/python3")  # the CUDA check tries it, and must do without
    container.run("ln -s /bin/false /usr/local/sbin/getent")

    project("redeploy.yml", gpu_job_command=["/usr/bin/python3", "job.py"]).passed()

    assert the_job(container).alive() and container.run("cat /tmp/used", check=False).stdout == ""
    container.stop()
    container.start()
    assert project("redeploy.yml", "--check", gpu_job_command=["/usr/bin/python3", "job.py"]).passed().changed
    assert jobs(container) == []

    ansible("restart.yml", gpu_containers=[200]).passed()

    assert the_job(container).alive() and container.run("cat /tmp/used", check=False).stdout == ""


OWN_PLAYBOOK = """
- hosts: gpu-nodes
  gather_facts: false
  vars: {gpu_containers: [trainer], gpu_deploy_src: ., gpu_deploy_dest: /opt/train}
  roles: [gpuops.proxmox.gpu_deploy, gpuops.proxmox.gpu_reset, gpuops.proxmox.gpu_job]
  tasks:
    - gpuops.proxmox.pct_deploy: {containers: [201], src: ., dest: /opt/train}
    - gpuops.proxmox.pct_job: &job {containers: [201], command: python3 job.py, job_settle: 0, env: {KEY: SECRET}}
    - gpuops.proxmox.pct_job: *job
      register: again
    - gpuops.proxmox.pct_job: {containers: [201], env: {SEED: 2}}
      register: other
      ignore_errors: true
    - ansible.builtin.assert:
        that:
          - again is not changed and again.containers[0].job == "running"
          - other.failures[0].code == "job_running"
"""


def test_roles_and_modules_work_in_the_users_own_playbook(ansible, node, both, tmp_path):
    project = as_release(ansible, tmp_path)
    project.write("ops/site.yml", OWN_PLAYBOOK.replace("SECRET", SECRET))
    project.write("ansible.cfg", f"[defaults]\ncollections_path = {REPOSITORY}/collections\n")
    old = train(both[0])

    play = ansible(
        project.folder / "ops/site.yml",
        "-vvv",
        cwd=project.folder,
        env={"ANSIBLE_CONFIG": str(project.folder / "ansible.cfg")},
        gpu_job_command="python3 job.py",
        gpu_job_settle=0,
    ).passed()

    assert not old.alive() and node.used_mib() == [1024, 0, 1024, 0]
    assert SECRET not in play.output + node.journal()
    for container in both:
        assert started_as(container)["cwd"] == current(container)
        assert "model.py" in listing(container, current(container)), (
            "relative to where Ansible ran, not to the playbook"
        )
