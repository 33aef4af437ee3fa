"""How a reset stops a job, and what it does when the job will not go or comes back."""

import json
import time

import pytest

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.harness import TRAIN, WORKLOADS, alive, idle, start, train
from tests.lab.scenery import holding, killed

IN_BACKGROUND = "setsid -f {} </dev/null >/tmp/log 2>&1"
IN_UNIT = "systemd-run -p Restart=always -p StandardOutput=file:/tmp/log {}"
LAUNCHES = {
    "plain": IN_BACKGROUND.format("python3 JOB"),
    "script": IN_BACKGROUND.format("bash -c 'python3 JOB; echo after'"),
    "pipe": IN_BACKGROUND.format("bash -c 'python3 JOB | tee /dev/null'"),
    "timeout": IN_BACKGROUND.format("timeout 600 python3 JOB"),
    "su": IN_BACKGROUND.format("runuser -u trainer -- python3 JOB"),
    "launcher": IN_BACKGROUND.format(f"python3 {WORKLOADS}/launcher.py JOB"),
    "unit": IN_UNIT.format("python3 JOB"),
    "unit-script": IN_UNIT.format("sh -c 'python3 JOB; :'"),
    "tmux": "tmux new-session -d 'python3 JOB >/tmp/log; :'",
}


@pytest.mark.parametrize("way", LAUNCHES)
def test_a_job_writes_its_checkpoint_while_its_workers_live(module, both, way):
    job = f"{TRAIN} --workers 2 --checkpoint /tmp/saved --checkpoint-seconds 1"
    for container in both:
        container.run(LAUNCHES[way].replace("JOB", job))
    for container in both:
        container.run("until grep -qs ready /tmp/log; do sleep 0.05; done")

    done = module("pct_gpu_reset", containers=[200, 201]).passed()

    assert killed(done) == []
    for container in both:
        assert json.loads(container.read("/tmp/saved")) == {"workers": 2, "workers_alive": 2}
        assert container.find(TRAIN) == []


def test_kill_follows_the_grace_period_and_is_reported(ansible, node):
    stubborn = train(node[200], "--ignore-term --workers 1")
    hurried = train(node[201], "--checkpoint /tmp/saved")

    play = ansible("reset.yml", gpu_containers=[200, {"vmid": 201, "gpu_reset_grace": 0}], gpu_reset_grace=1).passed()

    assert not any(alive(stubborn, hurried)) and node.used_mib() == [0, 0, 0, 0]
    assert "saving" not in hurried.output()
    assert play.output.count("KILL was needed") == 2


@pytest.mark.parametrize("grace", [0, 1])
def test_a_job_that_forks_faster_than_it_is_killed_goes(ansible, node, both, grace):
    bystanders = [idle(container) for container in both]
    train(node[200], "--hop 600 --ignore-term")
    train(node[201], "--hop 600")

    ansible("reset.yml", gpu_reset_grace=grace).passed()

    assert node.used_mib() == [0, 0, 0, 0] and all(alive(*bystanders))


def test_a_victim_that_survives_kill_is_named(ansible, node):
    stuck = train(node[200], "--stuck")
    other = train(node[201])

    play = ansible("reset.yml", gpu_reset_grace=0, gpu_reset_timeout=1).failed("unkillable")

    assert f"PID {stuck.pid} " in play.failures[0]["seen"] and play.failures[0]["seen"].endswith("in state D")
    assert play.container(200)["stopped"][0]["wait_channel"] not in play.output
    assert play.container(201)["verdict"] == "clean" and not other.alive()


def test_a_slow_release_is_waited_for(ansible, node):
    train(node[200])
    node.fault("all", linger=26)

    play = ansible("reset.yml").passed()

    assert [gpu["used_mib"] for gpu in play.container()["gpus"]] == [0, 0]


def test_memory_that_is_never_released_fails_at_the_timeout(ansible, node):
    train(node[200])
    node.fault("all", linger=3600)

    ansible("reset.yml", gpu_reset_grace=0, gpu_reset_timeout=1).failed("memory_unowned")


def test_a_job_that_something_spared_restarts_fails_with_the_way_to_stop_it(ansible, node):
    run = f"{node[200].python} {TRAIN} --load-seconds 1"
    node[200].write("/etc/service/job/run", f"#!/bin/sh\nexec {run}\n", 0o755)
    node[200].spawn("runsvdir /etc/service")
    holding(node, 0)
    supervisor = node[200].find("runsv")

    play = ansible("reset.yml", gpu_containers=[200], gpu_verify_settle=60).failed("respawned")

    assert supervisor and all(alive(*supervisor))
    assert [each["vmid"] for each in play.failures] == [200]
    assert "sv down /etc/service/job." in play.failures[0]["advice"]


def test_two_targets_on_one_gpu_are_both_stopped_before_either_is_judged(ansible, node):
    quick = train(node[200], "--gpus 1")
    slow = train(node[202], "--checkpoint /tmp/saved --checkpoint-seconds 1")

    ansible("reset.yml", gpu_containers=[200, 202]).passed()

    assert not any(alive(quick, slow)) and node.used_mib()[1] == 0


def test_a_listed_pid_that_was_reused_is_never_signalled(ansible, node):
    monitor = start(node[200], f"{node[200].python} {WORKLOADS}/monitor.py")
    train(node[200], "--orphan")
    innocent = idle(node[201])
    node.fault("node", extra_apps=[(0, monitor.node_pid, 900, "python3"), (2, innocent.node_pid, 900, "python3")])
    node.fault(201, idle_mib={0: 900})

    play = ansible("reset.yml", gpu_reset_grace=0, gpu_reset_timeout=1, gpu_verify_max_used_mib=1000)

    play.failed("memory_unowned")
    assert all(alive(monitor, innocent)) and not node[200].find(TRAIN)
    assert play.container(200)["verdict"] == "clean"


def test_a_second_reset_waits_or_says_who_is_at_work(ansible, node):
    job = train(node[200], "--checkpoint /tmp/saved --checkpoint-seconds 3600")
    first = ansible.start("reset.yml", gpu_operator="night-shift", gpu_reset_grace=3600)
    wait_for(lambda: "saving" in job.output(), 120)

    impatient = ansible("reset.yml", gpu_lock_timeout=0).failed("busy")
    patient = ansible.start("reset.yml")
    wait_for(lambda: len(node.find("/usr/bin/python3")) >= 2, 120)
    node[200].run(f"kill -9 {job.pid}")

    assert "night-shift" in impatient.failures[0]["seen"]
    assert first.passed().changed and not patient.passed().changed


def test_a_reset_finishes_when_ssh_drops(ansible, node):
    job = train(node[200], "--workers 1 --checkpoint /tmp/saved --checkpoint-seconds 3600")
    play = ansible.start("reset.yml", gpu_reset_grace=5)
    wait_for(lambda: "saving" in job.output(), 120)

    node.drop_ssh()

    play.failed("unreachable")
    assert not ansible("reset.yml").passed().changed, "the first one went on to the KILL"
    assert not node[200].find(TRAIN)


def test_a_killed_module_leaves_no_lock_and_nothing_queued(ansible, node):
    job = train(node[200], "--checkpoint /tmp/saved --checkpoint-seconds 3600")
    play = ansible.start("reset.yml", gpu_reset_grace=3600)
    wait_for(lambda: "saving" in job.output(), 120)

    holder = node.read("/run/gpuops/200.lock").split("PID ")[1].split()[0]
    node.run(f"kill -9 {holder}")

    play.failed("step_failed")
    assert job.alive()
    ansible("reset.yml", gpu_reset_grace=0, gpu_lock_timeout=0).passed()
    assert not job.alive()


def test_a_kill_sent_into_a_frozen_container_expires(node):
    """The worst case: the order is already in the pipe, and the module dies before it can withdraw it."""
    container = node[200]
    job = train(container)
    script = f"""
import os, sys, time
sys.path.insert(0, "/root")
from module_utils._linux import procfs
from module_utils._target import shell as shells, signals
shell = shells.Shell(200, 600, by_pct=True)
shell.shake_hands()
victim = procfs.ProcFs().scan([{job.node_pid}])
with open("/sys/fs/cgroup/lxc/200/cgroup.freeze", "w") as freezer:
    freezer.write("1")
time.sleep(0.2)
print("ready", flush=True)
signals.send_signal(shell, "KILL", victim)
"""
    for source in REPOSITORY.glob("plugins/module_utils/**/*.py"):
        node.write(f"/root/{source.relative_to(REPOSITORY / 'plugins')}", source.read_text())
    node.write("/root/sender.py", script)
    sender = start(node, f"{node.python} /root/sender.py")
    time.sleep(5)  # past the order's expiry
    node.run(f"kill -9 {sender.node_pid}")
    shell = next(each for each in container.processes() if each.command == "/bin/sh")

    container.thaw()

    wait_for(lambda: not shell.alive())
    assert job.alive()
