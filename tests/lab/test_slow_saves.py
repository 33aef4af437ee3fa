"""A reset waits for a job that is saving, and for no other."""

import time

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start, train
from tests.lab.scenery import all_ready, files_in_tmp, frozen_cgroups, killed, next_stage, notes_of, saving, service

HOLD = f"import os, signal, sys, time\nsys.path.append('{WORKLOADS}')\nimport gpu\ngpu.allocate(0, 100)\n"


def run_python(container, code):
    container.write("/root/job.py", HOLD + code)
    return start(container, "python3 -u /root/job.py")


def test_a_save_that_outlasts_the_grace_is_waited_for(module, both):
    for container in both:
        for way, options in (("file", ""), ("shards", "--shards")):
            job = saving(container, way, f"--checkpoint-seconds 7 --checkpoint-pieces 7 {options}")
            start(container, f"sh -c '{job}; {next_stage(way)}'")

    done = module("pct_gpu_reset", containers=[200, 201], grace=1).passed()

    assert not killed(done)
    assert all({"file", "shards"} <= files_in_tmp(container) for container in both)


def test_a_save_in_small_pieces_is_waited_for_and_a_job_that_only_logs_is_not(module, node):
    saver = """def save(*_):
    with open('/tmp/state', 'w') as file:
        for _ in range(7): print('x', file=file, flush=True); time.sleep(1)
    os._exit(0)
signal.signal(15, save); print('ready'); time.sleep(600)
"""
    logger = """signal.signal(15, lambda *_: None); history = open('/tmp/history', 'w'); print('ready')
while True: print('x' * 999); print('1', file=history, flush=True); time.sleep(0.01)
"""
    run_python(node[200], saver)
    run_python(node[201], logger)
    train(node[201], "--ignore-term --metrics /tmp/losses")

    done = module("pct_gpu_reset", containers=[200, 201], grace=1, timeout=20).passed()

    assert node[200].read("/tmp/state") == "x\n" * 7
    assert [each["signal"] for each in done.container(201)["stopped"]] == ["KILL", "KILL"]


def test_a_regular_checkpoint_is_finished_before_a_job_without_a_handler_gets_the_signal(module, node):
    job = """with open('/tmp/last.pt', 'wb', 0) as file:
    print('ready')
    while not os.path.exists('/tmp/go-on'): file.write(b'x'); time.sleep(0.2)
    file.write(b'end')
time.sleep(600)
"""
    run_python(node[200], job)
    call = module.start("pct_gpu_reset", grace=1)
    wait_for(lambda: node[200].find("/bin/sh"), 60)
    time.sleep(4)
    node[200].run("touch /tmp/go-on")

    assert [each["signal"] for each in call.passed().container()["stopped"]] == ["TERM"]
    assert node[200].read("/tmp/last.pt").endswith("end")


def test_a_job_that_still_saves_is_left_running_and_nothing_starts(ansible, module, node):
    container = node[200]
    job = f"{saving(container, 'saved', '--checkpoint-seconds 600 --checkpoint-pieces 600')}; {next_stage('saved')}"
    module("pct_job", command=job, job_settle=0).passed()
    all_ready(container, 1)
    before = {each.pid for each in container.find(TRAIN)}

    short = {"gpu_reset_grace": 1, "gpu_reset_timeout": 6}
    failed = ansible("restart.yml", gpu_containers=[200], gpu_job_resume=False, **short).failed("still_saving")

    assert any("gpu_reset_grace=0" in command for command in failed.failures[0]["commands"])
    assert "/tmp/saved.weights" in failed.failures[0]["seen"]
    assert {each.pid for each in container.find(TRAIN)} == before
    done = module("pct_gpu_reset", grace=0).passed()
    assert done.container()["cut_off"] == ["/tmp/saved.weights"]
    assert "Cut off" in notes_of(done) and "train saved" not in notes_of(done)
    assert files_in_tmp(container) == {"saved.weights"}


def test_a_job_that_was_left_saving_ends_by_itself_and_stays_down(module, node):
    container, slow = node[200], "--checkpoint-seconds 9 --checkpoint-pieces 9"
    service(container, "job", saving(container, "unit", slow), "Restart=always\nRestartSec=0")
    script = start(container, f"sh -c '{saving(container, 'script', slow)}; {next_stage('script')}'")
    all_ready(container, 2)

    module("pct_gpu_reset", grace=1, timeout=1).failed("still_saving")

    wait_for(lambda: not script.alive() and not frozen_cgroups(container) and not container.find(TRAIN), 60)
    assert files_in_tmp(container) == {"unit", "unit.weights", "script", "script.weights"}
    assert container.run("systemctl is-active job", check=False).stdout == "inactive\n"


def test_a_job_that_hangs_in_its_save_is_killed_and_the_file_is_named(module, node):
    train(node[200], "--checkpoint /tmp/saved --checkpoint-seconds 3600 --checkpoint-pieces 1")

    done = module("pct_gpu_reset", grace=1).passed()

    assert done.container()["cut_off"] == ["/tmp/saved.weights"]


@pytest.mark.parametrize(
    "shape",
    ["--channel pipe --worker-on-term quit --task-seconds 3", "--worker-on-term finish"],
    ids=["finishes its task", "needs the signal itself"],
)
def test_a_worker_of_a_pool_has_the_whole_grace(module, node, shape):
    start(node[200], f"python3 {WORKLOADS}/shapes.py --parent-on-term ask {shape} /tmp/saved")

    done = module("pct_gpu_reset", grace=4).passed()

    assert files_in_tmp(node[200]) == {"saved"} and not killed(done)


def test_the_time_in_which_a_backup_freezes_the_container_does_not_count(module, node):
    saver = """def save(*_):
    print('saving')
    for _ in range(15): time.sleep(0.1)
    open('/tmp/saved', 'w'); os._exit(0)
signal.signal(15, save); print('ready'); time.sleep(600)
"""
    job = run_python(node[200], saver)
    call = module.start("pct_gpu_reset", grace=4)
    wait_for(lambda: "saving" in job.output(), 60)

    node[200].freeze()
    time.sleep(5)
    node[200].thaw()

    assert not killed(call.passed()) and files_in_tmp(node[200]) == {"saved"}
