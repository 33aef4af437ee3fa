"""Whom a reset stops and whom it spares, judged by the processes afterwards."""

import time

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, alive, idle, start, train
from tests.lab.scenery import holding, is_active, prompt, service, service_with_helper


def test_jobs_go_and_bystanders_stay(ansible, node, both):
    bystanders, kernels = [], []
    for container in both:
        container.run("systemctl start ssh cron")
        train(container, "--gpus 0,1 --workers 2", user="trainer")
        train(container, "--orphan")
        train(container, "--disguise")
        train(container, "--zombie")
        train(container, "--gpus none --touch")
        start(container, f"{WORKLOADS}/jupyter-lab --kernels gpu,cpu")
        gpu_kernel, cpu_kernel = container.find("ipykernel_launcher")
        kernels.append(gpu_kernel)
        bystanders += [
            cpu_kernel,
            prompt(container, f"{container.python} {TRAIN} --tag typed"),
            idle(container),
            start(container, f"{container.python} {WORKLOADS}/monitor.py"),
            container.spawn("nvidia-smi -l 1"),
            *container.find("jupyter-lab"),
            *container.find("sshd"),
            *container.find("tmux"),
        ]
        wait_for(lambda container=container: "ready" in container.run("tmux capture-pane -p").stdout)
    on_the_node = node.spawn(f"{node.python} {WORKLOADS}/idle.py train.py")
    next_door = idle(node[202], "train.py")

    play = ansible("reset.yml", "-l", "gpu-nodes").passed()

    assert node.used_mib() == [0, 0, 0, 0]
    assert all(alive(*bystanders, on_the_node, next_door)) and not any(alive(*kernels))
    for container in both:
        assert not container.find(TRAIN) and not container.find("cache-helper")
    job = next(each for each in play.container(201)["stopped"] if each["user"] == "trainer" and each["memory_mib"])
    assert (job["memory_mib"], job["gpus"], job["reason"]) == (2048, [0, 1], "holds GPU memory")
    assert f"{job['pid']} " in play.output and "WARNING" not in play.output
    assert play.changed
    assert not ansible("reset.yml").passed().changed


def test_check_mode_shows_the_plan_that_a_real_run_carries_out(ansible, node, both):
    jobs = [train(container, "--workers 1") for container in both]

    planned = ansible("reset.yml", "--check").passed()

    assert all(alive(*jobs)) and node.used_mib() == [1024, 0, 1024, 0]
    assert "WOULD STOP" in planned.output and "reset by" not in node.journal()
    done = ansible("reset.yml").passed()
    for vmid in (200, 201):
        pids = [[each["pid"] for each in play.container(vmid)["stopped"]] for play in (planned, done)]
        assert pids[0] == pids[1] and len(pids[0]) == 2


def keep_running(container, way):
    """Starts a job below something that starts it again within a second of its end."""
    run = f"{container.python} {TRAIN}"
    if way == "script":
        container.write("/root/loop", f"while true; do {run} | tee /dev/null; sleep 1; done\n")
        container.spawn("bash /root/loop")
    elif way == "driver":
        container.write("/root/loop", f"import os, time\nwhile True:\n os.system('{run}')\n time.sleep(1)\n")
        container.spawn(f"{container.python} /root/loop")
    elif way == "launcher":
        container.spawn(f"{container.python} {WORKLOADS}/launcher.py --max-restarts 9 {TRAIN} --workers 1")
    elif way == "prompt":
        prompt(container, f"while true; do {run}; sleep 1; done &")
    elif way == "unit":
        service(container, "job", run, "Restart=always\nRestartSec=1")
    elif way == "unit-script":
        service(container, "job", f"/bin/sh -c '{run} | cat'", "Restart=always")
    elif way == "user-unit":
        container.write("/etc/systemd/user/job.service", f"[Service]\nExecStart={run}\nRestart=always\n")
        container.run("systemctl start user@1000")
        container.run("XDG_RUNTIME_DIR=/run/user/1000 systemctl --user start job", user="trainer")


@pytest.mark.parametrize(
    ("way", "units"),
    [
        ("script", []),
        ("driver", []),
        ("launcher", []),
        ("prompt", []),
        ("unit", ["job.service"]),
        ("unit-script", ["job.service"]),
        ("user-unit", ["job.service of user 1000"]),
    ],
)
def test_a_job_that_would_be_started_again_stays_stopped(module, node, both, way, units):
    for container in both:
        keep_running(container, way)
    holding(node, 0, 2)

    done = module("pct_gpu_reset", containers=[200, 201]).passed()

    time.sleep(2)  # longer than any of the restart delays
    assert node.used_mib() == [0, 0, 0, 0]
    assert "also_ended" not in done.container(201)
    assert done.container(201)["units"] == units
    for container in both:
        assert container.find(TRAIN) + container.find("/root/loop") == []
        assert bool(container.find("bash --norc")) == (way == "prompt")
        assert is_active(container, "user@1000") == (way == "user-unit")


def test_sharing_a_script_session_or_unit_makes_nobody_a_victim(ansible, node, both):
    for container in both:
        other, run = f"{container.python} {WORKLOADS}/idle.py", f"{container.python} {TRAIN}"
        container.write("/root/two.sh", f"{other} --name $1 &\n{run} --gpus $2 &\nwait\n")
        start(container, "sh /root/two.sh by-script 0", ready=2)
        service(container, "mixed", "/bin/sh /root/two.sh by-unit 1")
        container.write("/etc/crontab", f"@reboot root {run} --gpus 1\n")
        container.run("systemctl start cron")
    wait_for(lambda: node.used_mib() == [1024, 2048, 1024, 2048], 60, "all jobs")

    play = ansible("reset.yml").passed()

    assert node.used_mib() == [0, 0, 0, 0]
    for container in both:
        assert len(container.find("idle.py")) == 2
        assert is_active(container, "mixed") and is_active(container, "cron")
    assert play.container(200)["units"] == [] and "crontab -e" in play.output


def test_a_unit_that_ends_with_its_job_is_not_left_to_restart(ansible, node):
    container = node[200]
    container.write("/root/run.sh", f"{container.python} {WORKLOADS}/idle.py &\n{container.python} {TRAIN}\n")
    service(container, "board", "/bin/sh /root/run.sh", "Restart=always\nRestartSec=2")
    holding(node, 0)

    ansible("reset.yml").passed()

    assert not is_active(container, "board") and node.used_mib()[0] == 0


def test_scope_python_takes_every_interpreter_and_protect_wins(ansible, node, both):
    spared, doomed = [], []
    for container in both:
        container.run(f"cp -L {container.python} /root/renamed")
        doomed += [
            idle(container),
            start(container, f"/root/renamed {WORKLOADS}/idle.py"),
            start(container, f"{WORKLOADS}/jupyter-lab --kernels cpu"),
            train(container, "--gpus none --disguise"),
            container.spawn("sleep 4242"),
        ]
        spared += [
            idle(container, "--name keep-me"),
            container.spawn("sleep 1000"),
            prompt(container, ": sleep 4242 python3"),
        ]
    spared.append(idle(node[202]))

    ansible(
        "reset.yml", gpu_reset_scope="python", gpu_reset_match=["sleep 4242", "tmux|bash"], gpu_reset_protect="keep-me"
    ).passed()

    assert not any(alive(*doomed)) and all(alive(*spared))
    assert not any(container.find("cache-helper") or container.find("ipykernel") for container in both)


def test_a_protected_holder_lives_with_its_workers_and_is_named(ansible, node, both):
    servers = [train(container, "--disguise --tag serve") for container in both]
    jobs = [train(container, "--gpus 1") for container in both]
    containers = [200, {"vmid": 201, "gpu_reset_protect": ["something-else"]}]

    play = ansible(
        "reset.yml", gpu_containers=containers, gpu_reset_protect=["--tag serve"], gpu_reset_match="train.py"
    )

    play.failed("protected_holder")
    assert all(alive(*servers)) and not any(alive(*jobs))
    assert all(container.find("cache-helper") for container in both)
    assert all(f"PID {server.pid} " in fault["seen"] for server, fault in zip(servers, play.failures))


def test_a_unit_is_not_made_to_take_a_protected_process_along(ansible, node):
    container = node[200]
    service_with_helper(container, "keep-me")
    holding(node, 0)

    ansible("reset.yml", gpu_reset_protect="keep-me").failed("shared_unit")

    assert container.find("keep-me") and container.find(TRAIN)


def test_a_bystander_of_the_jobs_script_can_still_print(ansible, node, both):
    chatter = f"{node[200].python} -uc 'import time\nwhile True: print(1); time.sleep(0.05)'"
    for container in both:
        container.write(
            "/root/all.sh", f"{chatter} | cat | tee /root/said >/dev/null &\n{container.python} {TRAIN} | cat\n"
        )
        start(container, "sh /root/all.sh")

    ansible("reset.yml").passed()

    for container in both:
        said = container.read("/root/said")
        assert wait_for(lambda: len(container.read("/root/said")) > len(said) + 10)  # noqa: B023
        assert not container.find(TRAIN) and len([each for each in container.processes() if each.title == "cat"]) == 1


def test_gpu_devices_confines_victims_and_verdict(ansible, node, both):
    mine = [train(container, "--gpus 1 --workers 1") for container in both]
    colleagues = [each for container in both for each in (train(container, "--gpus 0"), idle(container))]
    containers = [200, {"vmid": 201, "gpu_devices": [node[201].uuids[1][:16]]}]

    play = ansible("reset.yml", gpu_containers=containers, gpu_devices=1, gpu_reset_scope="python").passed()

    assert not any(alive(*mine)) and all(alive(*colleagues))
    assert node.used_mib() == [1024, 0, 1024, 0]
    assert [gpu["uuid"] for gpu in play.container(201)["gpus"]] == [node[201].uuids[1]]

    wide = train(node[200], "--gpus 0,1")
    play = ansible("reset.yml", gpu_devices=[1], gpu_reset_force=True).failed("job_spans_gpus")
    assert all(alive(wide, *colleagues)) and f"PID {wide.pid} " in play.failures[0]["seen"]


def test_a_container_needs_only_a_shell_and_coreutils(ansible, node, both):
    jobs = [train(container) for container in both]
    for container in both:
        container.run("cd /usr/bin && rm python3 bash pgrep pkill kill ps grep sed *awk find")

    ansible("reset.yml").passed()

    assert not any(alive(*jobs))


def test_a_job_in_a_nested_pid_namespace_is_signalled_by_its_container_pid(ansible, node):
    container = node[200]
    bystanders = [idle(container) for _each in range(3)]
    container.run("cp /usr/bin/unshare /root/containerd-shim")
    shim = start(container, f"/root/containerd-shim --pid --fork sh -c '{container.python} {TRAIN}; :'")

    play = ansible("reset.yml", gpu_reset_grace=1).passed()

    assert node.used_mib()[0] == 0 and all(alive(*bystanders))
    assert shim.pid not in [each["pid"] for each in play.container()["stopped"]]
    assert "docker stop" in play.output
