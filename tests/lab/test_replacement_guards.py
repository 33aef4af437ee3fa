"""What a stop or a resume must withstand: a hold, a failure beside it, odd output, a full disk, a user namespace."""

import pytest

from lab import wait_for
from tests.lab.deploying import listing
from tests.lab.harness import TRAIN, train
from tests.lab.watching import age_log, await_end, log_path, look, start_job

UNIT = "gpuops-job-train"
SUPERVISORD_CONF = f"""\
[supervisord]
nodaemon=true
logfile=/home/trainer/supervisord.log
pidfile=/home/trainer/supervisord.pid
[unix_http_server]
file=/home/trainer/supervisor.sock
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl=unix:///home/trainer/supervisor.sock
[program:train]
command=python3 {TRAIN}
"""


def crash(container):
    container.run(f"systemctl kill -s KILL {UNIT}")


def test_a_user_in_a_namespace_of_its_own_is_not_taken_for_root(module, node):
    container, home = node[200], "/home/trainer"
    container.write(f"{home}/supervisord.conf", SUPERVISORD_CONF)
    container.write(f"{home}/bin/supervisorctl", '#!/bin/sh\nid -u >>/tmp/asked\nexec supervisorctl "$@"\n', 0o755)
    container.run(f"cp /usr/bin/supervisord {home}/bin/")
    container.spawn(f"unshare -r {home}/bin/supervisord -c {home}/supervisord.conf", user="trainer", cwd=home)
    wait_for(lambda: any(node.used_mib()), what="the job to hold memory")

    module("pct_gpu_reset", check_mode=True).passed()

    assert set(container.read("/tmp/asked").split()) == set(container.run("id -u trainer").stdout.split())


def test_odd_bytes_from_a_failing_probe_are_cleaned(ansible, module, node):
    start_job(module, node[200], probe=r"test ! -e /tmp/sick || ! printf 'nicht verf\374gbar \033]0;title\007'")
    node[200].write("/tmp/sick", "")

    play = ansible("watch.yml", gpu_containers=[200]).failed("job_unhealthy")

    [job] = play.container()["jobs"]
    assert "nicht verf" in job["summary"]
    assert job["summary"].isprintable()
    assert "\x1b" not in play.output


def test_a_hold_covers_a_service_between_two_restarts(module, node):
    container = node[200]
    start_job(module, container, service=True)
    container.write(f"/run/systemd/system/{UNIT}.service.d/slow.conf", "[Service]\nRestartSec=3600\n")
    container.run("systemctl daemon-reload")
    module("pct_hold", hold_for="1h", hold_reason="final run").passed()

    def waits_to_restart():
        return container.run(f"systemctl show -p SubState --value {UNIT}").stdout == "auto-restart\n"

    crash(container)
    wait_for(waits_to_restart)

    module("pct_gpu_reset").failed("held")

    assert waits_to_restart()


def test_a_crashed_job_is_resumed_though_a_hung_one_beside_it_cannot_be_stopped(ansible, module, both):
    crashed, hung = both
    start_job(module, crashed)
    stuck = f"echo step 1; echo step 2; exec python3 {TRAIN} --stuck"
    start_job(module, hung, command=stuck, ready="^ready", resume_args=[])
    crash(crashed)
    await_end(crashed)
    age_log(hung)

    limits = {"gpu_watch_progress": "^step [0-9]+", "gpu_reset_grace": 0, "gpu_reset_timeout": 1}
    containers = [200, {"vmid": 201, "gpu_job_resume": True, **limits}]
    play = ansible("watch.yml", gpu_watch_restarts=1, gpu_job_settle=0, gpu_containers=containers).failed()

    assert "unkillable" in play.codes(201), play.output
    assert "resuming after" in crashed.read(log_path())
    assert play.codes(200) == set()


def fail_to_suspend(module, container):
    """Runs a reset that fails before its first signal, at a script whose cgroup can have no child."""
    container.run(f"systemd-run --unit other sh -c 'python3 {TRAIN} --gpus 1; true'")
    wait_for(lambda: container.node.used_mib()[1], what="the other job")
    next(container.cgroup.rglob("other.service")).joinpath("cgroup.max.depth").write_text("0")
    module("pct_gpu_reset").failed("suspend_failed")


def test_a_service_that_was_not_stopped_after_all_still_starts_at_boot(module, node):
    start_job(module, node[200], service=True)

    fail_to_suspend(module, node[200])

    assert f"{UNIT}.service" in listing(node[200], "/etc/systemd/system/multi-user.target.wants")


def test_a_crash_after_a_stop_that_never_began_is_a_crash(module, node):
    start_job(module, node[200])
    fail_to_suspend(module, node[200])

    crash(node[200])
    await_end(node[200])

    assert look(module)["state"] == "crashed"


@pytest.fixture
def full_run_folder(node):
    node.run("mkdir -p /run/gpuops && mount -t tmpfs -o size=64k,mode=700 full /run/gpuops")
    node.run("! cat /dev/zero >/run/gpuops/fill")
    yield "/run/gpuops"
    node.run("umount --lazy /run/gpuops")


def test_a_full_run_folder_on_the_node_stops_nothing_and_gets_no_litter(module, node, full_run_folder):
    job = train(node[200])

    module("pct_gpu_reset").failed("write_failed")

    assert job.alive()
    assert [name for name in listing(node, full_run_folder) if not name.endswith(".lock")] == ["fill"]
