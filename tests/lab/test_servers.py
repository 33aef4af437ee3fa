"""Servers: the probe, jobs without a GPU, and services that systemd keeps up."""

import shlex
from pathlib import Path

import pytest

from lab import wait_for
from tests.lab.deploying import LOG, UNIT, as_release, exists
from tests.lab.harness import TRAIN, train
from tests.lab.starting import main_pid, proved, seen, start_job, unit_property

SERVER = Path(__file__).with_name("server.py").read_text()
ASK = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:8000/21').read().decode())"
PROBE = ["python3", "-c", ASK]


def put_server(container, version):
    for name, text in {"server.py": SERVER, "model.py": f"VERSION = {version!r}\n", "weight": "2"}.items():
        container.write(f"/srv/{name}", text)


def answer(container):
    return container.run(shlex.join(PROBE), check=False).stdout.strip()


def test_a_server_has_started_when_a_real_request_succeeds(module, node, both):
    put_server(both[0], 1)
    put_server(both[1], "broken")
    options = {"command": ["python3", "server.py"], "chdir": "/srv", "probe": PROBE, "gpus": 0}

    call = start_job(module, {}, {"start_timeout": 4}, **options).failed("job_unhealthy")

    assert call.container(200)["job"] == "running" and node.used_mib()[0] == 256, "the probe made it load"
    assert "It exited with 1: urllib.error.HTTPError: HTTP Error 500: Internal Server Error" in seen(call, 201)
    assert [proved(container) for container in both] == [{1: True}, {1: False}]


def test_the_probe_runs_as_the_job_does_and_leaves_nothing_behind(module, both):
    witness = 'echo "$(id -un) $PWD $SEED" >/tmp/probed'
    hanging = "setsid sleep 601 & sleep 602"

    call = start_job(
        module,
        {"probe": witness},
        {"probe": hanging, "start_timeout": 1},
        command=["sleep", "600"],
        gpus=0,
        user="trainer",
        env={"SEED": 7},
    ).failed("job_unhealthy")

    assert both[0].read("/tmp/probed") == "trainer /home/trainer 7\n"
    assert "did not end within" in seen(call, 201) and not both[1].find("sleep 601") + both[1].find("sleep 602")
    assert both[1].run("find /sys/fs/cgroup -name 'gpuops-once-*'").stdout == ""


def test_a_server_must_still_answer_when_it_has_settled_and_must_not_end(module):
    call = start_job(
        module,
        {"command": ["sleep", "600"], "probe": "mkdir /tmp/only-once", "start_timeout": 2, "job_settle": 0.5},
        {"command": ["true"], "probe": "false"},
        {"command": ["false"], "job_settle": 60},
        gpus=0,
    ).failed()

    assert [call.codes(vmid) for vmid in (200, 201, 202)] == [{"job_unhealthy"}, {"job_exited"}, {"job_exited"}]
    assert "probe never succeeded" in seen(call, 201)


def test_a_service_comes_back_after_a_crash_and_a_reboot_until_it_is_reset(module, node):
    container = node[200]
    start_job(module, command=["python3", TRAIN], service=True, resume_args="--tag resumed").passed()
    (first,) = container.find(TRAIN)
    assert "resumed" not in first.command

    container.run(f"kill {first.pid}")

    wait_for(lambda: container.find("--tag resumed"))
    container.stop()
    container.start()
    wait_for(lambda: node.used_mib()[0])
    assert not start_job(module, command=["python3", TRAIN], service=True, resume_args="--tag resumed").passed().changed

    module("pct_gpu_reset").passed()

    assert unit_property(container, "ActiveState") in ("inactive", "failed")
    container.stop()
    container.start()
    assert main_pid(container) == 0

    container.run(f"systemctl start {UNIT}")
    by_hand = main_pid(container)

    assert start_job(module).passed().changed and main_pid(container) == by_hand
    assert container.run(f"systemctl is-enabled {UNIT}").stdout == "enabled\n"


def test_a_reset_stops_a_service_between_two_attempts(module, node):
    container = node[200]
    start_job(module, command=f"[ ! -e /tmp/broken ] && exec python3 {TRAIN}", service=True).passed()
    container.run(f"touch /tmp/broken; systemctl kill -s KILL {UNIT}")
    wait_for(lambda: unit_property(container, "SubState") == "auto-restart")

    module("pct_gpu_reset").passed()

    assert unit_property(container, "ActiveState") in ("inactive", "failed")


def test_a_service_that_crashes_as_it_starts_fails_and_stays_down(module, node):
    container = node[200]

    call = start_job(module, command="echo no weights; exit 3", service=True).failed("job_exited")

    assert "exited with 3" in seen(call) and "no weights" in container.read(LOG)
    wait_for(lambda: unit_property(container, "ActiveState") in ("inactive", "failed"))
    assert not exists(container, f"/etc/systemd/system/multi-user.target.wants/{UNIT}")


def test_a_job_starts_beside_another_holder_only_under_scope_job(module, node):
    other = train(node[200])

    start_job(module, command=["sleep", "600"]).failed("memory_held")
    start_job(module, command=["sleep", "600"], scope="job", job_name="idle", start_timeout=1).failed("job_not_on_gpu")
    call = start_job(module, command=["python3", TRAIN], scope="job").passed()

    assert call.container()["gpus_in_use"] == 1 and other.alive() and node.used_mib()[0] == 2048


@pytest.mark.gpu
def test_a_server_that_answers_500_is_replaced_by_the_one_that_ran(ansible, node, tmp_path):
    container = node[201]
    neighbour = train(node[200])
    project = as_release(
        ansible,
        tmp_path,
        gpu_containers=[201],
        gpu_reset_scope="job",
        gpu_rollback_auto=True,
        gpu_deploy_build="echo 2 >weight",
        gpu_job_command=[container.python, "server.py"],
        gpu_job_user="trainer",
        gpu_job_service=True,
        gpu_job_probe=PROBE,
    )
    project.write("server.py", SERVER)
    project("redeploy.yml").passed()
    assert answer(container) == "version 1: 42.0"
    project.edit("'broken'")

    # The same limit holds for the start of the version that is put back.
    play = project("redeploy.yml", gpu_job_start_timeout=40 if node.hardware.real else 8).failed("job_unhealthy")

    assert answer(container) == "version 1: 42.0"
    assert "HTTP Error 500" in play.output and proved(container) == {1: True, 2: False}
    assert neighbour.alive()
