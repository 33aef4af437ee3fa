"""What counts as started: a job that is dead, or on the wrong GPU, never passes."""

import re

import pytest

from lab import engines, wait_for
from tests.lab.deploying import DEST, LOG, UNIT, as_release, exists
from tests.lab.harness import TRAIN, start, train
from tests.lab.starting import main_pid, proved, seen, start_job, unit_property

# Holds a GPU for long enough to be seen, then runs its argument.
ON_GPU_THEN = """\
import os, sys, time
sys.path.insert(0, "/lab/workloads")
import gpu
gpu.allocate(0, 100)
time.sleep(2)
exec(sys.argv[1])
"""
# Does GPU work for whoever connects, as a Ray worker does for its driver.
WORKER = """\
import socket, sys, time
sys.path.insert(0, "/lab/workloads")
import gpu
server = socket.create_server(("127.0.0.1", 7000))
print("ready", flush=True)
connection, _ = server.accept()
gpu.allocate(0, 100)
time.sleep(600)
"""
DRIVER = "import socket, time; s = socket.create_connection(('127.0.0.1', 7000)); time.sleep(600)"


@pytest.fixture
def three(node):
    return node[200], node[201], node[202]


def stage(module, project, *containers, **options):
    listed = [{"vmid": vmid, **own} for vmid, own in enumerate(containers, 200)]
    return module(
        "pct_deploy",
        folder=project.folder,
        src=".",
        dest=DEST,
        containers=listed,
        state="staged",
        restart="always",
        **options,
    )


def test_shell_code_means_what_it_does_at_a_prompt(module, both):
    both[0].run("python3 -m venv --without-pip /opt/v")
    sourcing = f"""export A=1
        source /opt/v/bin/activate
        python -c 'import sys; print(sys.prefix)' &>/tmp/prefix
        python {TRAIN}"""
    both[1].run("mount --bind /dev/null /bin/bash")

    call = start_job(
        module, {"command": sourcing}, {"command": f"readlink /proc/$$/exe | cat; python3 {TRAIN}"}, ready="^step"
    ).passed()

    assert both[0].read("/tmp/prefix") == "/opt/v\n"
    assert call.container(200)["log"]["tail"][-1].startswith("step"), "a start that passes shows the log too"
    assert both[1].read(LOG).startswith("/usr/bin/dash\n"), "without Bash, sh runs it"


def test_a_syntax_error_behind_tee_fails_the_check_the_smoke_test_and_the_start(module, ansible, node, tmp_path):
    project = as_release(ansible, tmp_path)
    project.write("main.py", "def f(:\n")
    node[200].write("/root/main.py", "def f(:\n")
    piped = "python3 main.py 2>&1 | tee /tmp/out"

    calls = [
        stage(module, project, {"command": piped, "check": piped}).failed("check_failed"),
        start_job(module, command=piped, smoke=piped, state="tested").failed("smoke_failed"),
        start_job(module, command=piped).failed("job_exited"),
    ]

    assert all("SyntaxError" in call.container()["log"]["tail"][-1] for call in calls)


def test_a_check_may_print_a_traceback_unless_a_script_could_hide_its_status(module, ansible, tmp_path):
    project = as_release(ansible, tmp_path)
    project.write("handled.py", "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()\n")
    project.write("check", "#!/usr/bin/env bash\npython3 -c 'import absent' | cat\n", 0o755)

    call = stage(
        module,
        project,
        {"check": "python3 handled.py 2>&1 | cat"},
        {"check": ["timeout", "60", "./check"]},
        command="true",
    )

    assert (call.codes(200), call.codes(201)) == (set(), {"check_failed"})


def test_a_script_that_was_never_on_a_gpu_fails_and_a_plain_program_passes(module, three):
    three[0].write("/root/go", "#!/bin/bash\npython3 absent.py | tee out\necho over\n", 0o755)

    call = start_job(
        module,
        {"command": ["./go"]},
        {"command": "cd /tmp && python3 -c pass"},
        {"command": ["python3", "-c", "pass"], "ready": "^step"},
    ).failed("job_exited")

    assert "never seen on a GPU" in seen(call, 200) and "absent.py" in call.container(200)["log"]["tail"][0]
    assert call.container(201)["job"] == "finished"
    assert "no line of its log matches ^step" in seen(call, 202)
    assert [proved(container) for container in three] == [{1: False}, {1: True}, {1: False}]


def test_a_script_passes_on_its_gpu_programs_end_and_not_on_its_own(module, three):
    for container in three:
        container.write("/root/work.py", ON_GPU_THEN)
        container.write("/root/go.sh", 'python3 work.py "$1" 2>&1 | tee out\necho over\n')
    endings = ["raise KeyError", "pass", "os.kill(os.getpid(), 9)"]

    call = start_job(module, *({"command": ["bash", "go.sh", ending]} for ending in endings), job_settle=60)

    assert call.codes(200) == {"job_exited"} and call.container(200)["log"]["traceback"][-1] == "KeyError"
    assert call.container(201)["job"] == "finished"
    assert "was killed by KILL" in seen(call, 202)


def test_a_smoke_test_fails_with_its_gpu_program(module, node):
    node[200].write("/root/work.py", ON_GPU_THEN)
    smoke = "python3 work.py 'sys.exit(3)'; echo done"
    assert "exited with 3" in seen(
        start_job(module, command="true", smoke=smoke, state="tested").failed("smoke_failed")
    )


def test_a_job_that_takes_a_gpu_outside_gpu_devices_is_named_and_stopped(module, node):
    as_deepspeed = ["env", "-u", "CUDA_VISIBLE_DEVICES", "python3", TRAIN]
    only_maps_the_other = [*as_deepspeed, "--touch", "--gpus", "1"]

    call = start_job(module, {"command": as_deepspeed}, {"command": only_maps_the_other}, devices=[1])

    assert call.codes(200) == {"job_wrong_gpu"} and f"GPU 0 ({node[200].uuids[0]})" in seen(call)
    assert call.container(201)["job"] == "running"
    wait_for(lambda: not node[200].find(TRAIN))


def test_a_daemons_gpu_process_counts_if_the_job_talks_to_it_and_is_named_otherwise(module, both):
    both[0].write("/root/worker.py", WORKER)
    start(both[0], "python3 /root/worker.py")
    detached = f"systemd-run python3 {TRAIN} && sleep 600"

    call = start_job(module, {"command": ["python3", "-c", DRIVER]}, {"command": detached, "start_timeout": 4})

    assert (call.container(200)["job"], call.container(200)["gpus_in_use"]) == ("running", 1)
    (failure,) = call.failures
    assert f"PID {both[1].find(f'/usr/bin/python3 {TRAIN}')[0].pid} " in failure["seen"]
    assert failure["code"] == "job_not_on_gpu" and "CPU" not in failure["advice"]


def test_the_gpu_process_of_docker_run_counts(module, node):
    image = engines.start_docker(node[200])

    call = start_job(module, command=f"docker run --rm {image} python3 {TRAIN}", start_timeout=60).passed()

    assert (call.container()["job"], call.container()["gpus_in_use"]) == ("running", 1)


def test_a_start_that_fails_on_a_port_names_the_listener(module, both):
    listen = (
        "import socket, time; s = socket.create_server(('127.0.0.1', {})); print('ready', flush=True); time.sleep(600)"
    )
    leftovers = [start(container, f'python3 -c "{listen.format(8123)}"') for container in both]
    start(both[0], f'python3 -c "{listen.format(9999)}"')
    both[1].write("/root/serve.py", "import socket\nport = 8000 + 123\nsocket.socket().bind(('', port))\n")

    call = start_job(module, {"command": "python3 -m http.server 8123"}, {"command": "python3 serve.py"}).failed(
        "job_exited"
    )

    for vmid, leftover in zip((200, 201), leftovers):
        assert re.search(rf"PID {leftover.pid} \(python3 .*\) listens on port 8123", seen(call, vmid))
    assert "9999" not in seen(call, 200)


def test_what_cannot_start_is_refused_while_the_old_run_lives(module, ansible, three, tmp_path):
    project = as_release(ansible, tmp_path)
    project.write("run.sh", "#!/bin/bash\r\npython3 job.py\r\n")
    units = "/etc/systemd/system"
    three[2].run(f"mount -t tmpfs -o size=64k full {units} && {{ cat /dev/zero >{units}/fill || true; }}")
    old = train(three[0])

    call = stage(
        module,
        project,
        {"command": ["bash", "run.sh"]},
        {"env": {"CUDA_VISIBLE_DEVICES": "0,7"}, "gpus": 2},
        {},
        command="python3 job.py",
        scope="gpu",
    ).failed()

    assert [call.codes(vmid) for vmid in (200, 201, 202)] == [{"missing_program"}, {"bad_input"}, {"write_failed"}]
    assert "CRLF" in seen(call, 200) and "see 1 GPUs" in seen(call, 201) and UNIT in seen(call, 202)
    assert old.alive()


def test_a_tilde_in_a_variable_is_the_users_home(module, node):
    making = ["sh", "-c", 'mkdir "$CKPT"']

    start_job(module, command=making, env={"CKPT": "~/ckpt"}, user="trainer", gpus=0).passed()

    wait_for(lambda: exists(node[200], "/home/trainer/ckpt"))


def test_a_smoke_test_that_is_added_later_restarts_nothing(module, node):
    start_job(module, command=["python3", TRAIN]).passed()
    running = main_pid(node[200])

    start_job(module, command=["python3", TRAIN], smoke="false").passed()

    assert main_pid(node[200]) == running


def test_a_stop_by_hand_during_the_start_is_not_blamed_on_the_deployment(module, node):
    call = module.start("pct_job", command=["python3", TRAIN, "--checkpoint", "/tmp/saved"], job_settle=600)
    wait_for(lambda: "ready" in node[200].run(f"cat {LOG}", check=False).stdout)

    node[200].run(f"systemctl stop {UNIT}")

    assert "stopped by systemctl" in seen(call.failed("job_stopped")) and proved(node[200]) == {1: None}


def test_the_job_is_shielded_from_a_logout_a_lost_worker_needrestart_and_torchruns_patience(module, node):
    container = node[200]
    start_job(module, command=["python3", TRAIN], user="trainer").passed()

    assert exists(container, "/var/lib/systemd/linger/trainer")
    assert unit_property(container, "OOMPolicy") == "continue"
    rule = """do "/etc/needrestart/conf.d/gpuops.conf"; %rules = %{$nrconf{override_rc}};
        print map { $ARGV[0] =~ /$_/ ? $rules{$_} : () } keys %rules"""
    assert [container.run(f"perl -e '{rule}' {unit}").stdout for unit in (UNIT, "ssh.service")] == ["0", ""]
    assert "TORCH_ELASTIC_SHUTDOWN_TIMEOUT=86400\0" in container.read(f"/proc/{main_pid(container)}/environ")


def test_a_logout_leaves_the_jobs_shared_memory_alone(module, both):
    for container in both:
        container.write("/etc/pam.d/su", "session required pam_systemd.so\n")
        container.write("/etc/systemd/logind.conf", "[Login]\nUserStopDelaySec=0\n")
        container.run("systemctl unmask systemd-logind && systemctl start systemd-logind")
    start_job(module, command=["python3", TRAIN], user="trainer").passed()

    for container in both:
        container.run("touch /dev/shm/batch", user="trainer")
        assert "trainer" in container.run("su trainer -c 'loginctl list-sessions'").stdout

    wait_for(lambda: not exists(both[1], "/dev/shm/batch"), what="logind to clean up where no job was started")
    assert exists(both[0], "/dev/shm/batch")
