"""The watch sees the progress that there is, and stops a job only on proof."""

import json
import shlex
import subprocess

import pytest

from lab import wait_for
from tests.lab.harness import WORKLOADS
from tests.lab.starting import main_pid, seen
from tests.lab.watching import (
    STEPS,
    age_log,
    await_end,
    await_state,
    crash,
    in_script,
    job_options,
    log_path,
    look,
    plan,
    resume,
    start_job,
    stop,
    trip,
)

PAST_STARTUP = {"watch_startup": 0.001}
RESTARTS = {"watch_restarts": 1, **PAST_STARTUP}
UNIT = "gpuops-job-train"
THREADS = f"""
import mmap, sys, time
from threading import Event, Thread
sys.path.append("{WORKLOADS}")
import gpu

def track():
    while True:
        print("alive", file=open("tracker.txt", "a"), flush=True)
        time.sleep(2)

def prepare():
    while True:
        mmap.mmap(-1, 1 << 16).write(bytes(1 << 16))

gpu.allocate(0, 1)
print("step 1\\nstep 2")
"""


def test_output_in_a_file_of_the_jobs_own_is_followed_and_a_monitors_is_not(module, node, tmp_path):
    container = node[201]
    monitor = "while sleep 0.2; do echo step 1$RANDOM; done >monitor.log &"
    started = start_job(module, container, **in_script(container, f"{monitor}\nJOB &>training.log"))
    assert started.container(201)["log"]["path"] == "/root/training.log"
    assert look(module, 201, watch_progress=STEPS, **PAST_STARTUP)["state"] == "progressing"

    container.run("mv /root/training.log /root/training.log.1")
    assert look(module, 201, **PAST_STARTUP)["log"]["path"] == "/root/training.log.1"
    [log] = module("pct_logs", containers=[201], logs_dest=tmp_path).passed().container(201)["logs"]
    assert log["lines"][-1].startswith("step ")
    assert log["saved_as"].endswith("training.log.1")

    trip(container)
    container.run("touch -d '-1 hour' /root/training.log.1")
    assert look(module, 201, **PAST_STARTUP)["state"] == "stalled"


def test_the_command_that_follows_the_log_takes_a_path_with_a_space(ansible, module, lab, node):
    start_job(module, node[201], **in_script(node[201], "JOB >'my run.log'"))
    play = ansible("restart.yml", gpu_containers=[201], gpu_job_settle=0).passed()

    ssh, *follow = shlex.split(play.container(201)["follow_command"].replace("-n 50 -F", "-n 50"))
    shown = subprocess.check_output(
        [ssh, "-F", lab.folder / "ssh/config", *follow], stdin=subprocess.DEVNULL, text=True
    )

    assert "step " in shown


def test_a_crash_is_explained_from_the_jobs_own_file_even_if_it_comes_at_once(module, node):
    node[200].write("/root/run.sh", "python3 -S -c 'import absent' &>training.log\n")
    call = module("pct_job", command="bash run.sh").failed("job_exited")
    assert "absent" in call.container()["log"]["traceback"][-1]
    assert "No module named 'absent'" in look(module)["summary"]


def test_an_error_without_a_traceback_is_shown_from_the_jobs_own_file(module, node):
    node[200].write("/root/run.sh", "cd absent &>training.log\n")
    call = module("pct_job", command="bash run.sh").failed("job_exited")
    assert "absent: No such file" in call.container()["log"]["tail"][-1]


def test_the_ready_line_of_an_earlier_run_proves_nothing(module, node):
    container = node[200]
    start_job(module, container, **in_script(container, "JOB >>training.log"))
    module("pct_gpu_reset", grace=1).passed()
    options = {**job_options(container), **in_script(container, "JOB --mute >>training.log")}
    module("pct_job", start_timeout=2, resume=False, **options).failed("job_not_ready")


def test_a_truncated_log_is_no_stall_and_does_not_revive_a_hung_job(module, node):
    container, log = node[200], "/var/log/gpuops/train/latest.log"
    start_job(module, container)
    trip(container)
    container.run(f"truncate -s 0 {log}; touch -d '+5 seconds' {log}")
    assert look(module, watch_progress=STEPS, **PAST_STARTUP)["state"] == "progressing"

    container.run("rm /var/lib/gpuops/train/watch.json")
    age_log(container)
    assert look(module, **PAST_STARTUP)["state"] == "stalled"
    container.run(f"touch -d '+5 seconds' {log}")
    assert look(module, **PAST_STARTUP)["state"] == "stalled"


def test_a_log_that_is_emptied_in_the_second_of_the_start_is_no_stall(module, node):
    container, log = node[200], "/var/log/gpuops/train/latest.log"
    start_job(module, container)
    trip(container)
    started_at = json.loads(container.read("/var/lib/gpuops/train/run.json"))["at"]

    container.run(f"truncate -s 0 {log}; touch -d @{started_at} {log}")

    assert look(module, **PAST_STARTUP)["state"] == "progressing"


def test_a_mute_job_that_computes_is_left_alone_until_its_files_are_named(module, node):
    container = node[200]
    container.run("mkdir -p /root/out/v1")
    start_job(module, container, "--mute", "--checkpoint", "/root/out/v1/epoch-3.json", ready="^ready")
    age_log(container)
    wait_for(lambda: json.loads(container.run("cat /root/out/v1/*.json || echo '{}'").stdout).get("step", 0) > 20)

    decision = plan(module, **RESTARTS)

    assert not decision.resumes
    assert "silence alone" in decision.failures[0]["seen"]
    assert '"out/v1/epoch-*.json"' in decision.failures[0]["seen"]
    for glob in ("out/v1/epoch-*.json", "out", "/root/**/*.json"):
        assert look(module, watch_files=[glob], **PAST_STARTUP)["state"] == "progressing"
    assert look(module, watch_files=["out/*.pt"], **PAST_STARTUP)["state"] == "stalled"

    trip(container)
    await_state(module, "stalled", watch_files=["out"], watch_stall=1, **PAST_STARTUP)
    [decided] = plan(module, watch_files=["out"], watch_stall=1, **RESTARTS).resumes
    stop(module, decided).passed()


@pytest.mark.parametrize(
    "code",
    [
        "Thread(target=track).start()\nwhile True: pass",
        "Thread(target=track).start()\nEvent().wait()",
        "Thread(target=prepare).start()\nEvent().wait()",
    ],
    ids=["a busy wait beside a tracker", "a deadlock beside a tracker", "a thread that prepares data"],
)
def test_only_declared_progress_decides_whatever_the_threads_do(module, node, code):
    node[200].write("/root/main.py", THREADS + code)
    start_job(module, node[200], command=["python3", "main.py"])
    age_log(node[200])

    silent = plan(module, **RESTARTS)

    assert not silent.resumes
    assert silent.failures[0]["code"] == "job_stalled"
    assert "needs gpu_watch_progress or gpu_watch_files" in silent.failures[0]["seen"]
    assert plan(module, watch_progress=STEPS, **RESTARTS).resumes


@pytest.mark.parametrize(("second", "trusted"), [(500, False), (501, True)])
def test_a_pattern_is_trusted_alone_once_it_has_shown_two_steps(module, node, second, trusted):
    script = f"echo rank 0 is at step 500; echo rank 1 is at step {second}; JOB"
    start_job(module, node[200], ready="^ready", **in_script(node[200], script, "--mute"))
    age_log(node[200])

    decision = plan(module, watch_progress=STEPS, **RESTARTS)

    assert bool(decision.resumes) == trusted
    assert trusted or "silence alone" in decision.failures[0]["seen"]
    node[200].run(f": >{log_path()}")
    assert plan(module, watch_progress=STEPS, **RESTARTS).resumes or not trusted, "a rotation must not end the trust"


def test_a_step_after_the_gpu_work_is_followed_in_its_own_file(module, node):
    container = node[200]
    monitor = "while sleep 0.2; do echo alive; done >monitor.log &"
    upload = "while sleep 0.2; do test -e /tmp/stuck || echo sent; done >upload.log"
    start_job(module, container, **in_script(container, f"{monitor}\nJOB\n{upload}", "--fail", "exit"))
    trip(container)
    wait_for(lambda: container.run("cat /root/upload.log", check=False).stdout)
    age_log(container)
    assert look(module, **PAST_STARTUP)["state"] == "progressing"

    container.write("/tmp/stuck", "")
    await_state(module, "stalled", watch_stall=1, **PAST_STARTUP)
    [failure] = plan(module, watch_stall=1, watch_progress=STEPS, **RESTARTS).failures
    assert "its GPU program has finished" in failure["seen"]


def test_a_paused_job_is_left_alone(module, node):
    start_job(module, node[200])
    node[200].run(f"systemctl kill -s STOP {UNIT}")
    age_log(node[200])

    assert "paused by a STOP signal. Not restarted" in plan(module, **RESTARTS).failures[0]["seen"]


def test_a_job_that_a_person_stopped_after_its_crash_is_left_alone(module, node):
    container, options = node[201], {"containers": [201], "watch_restarts": 3}
    start_job(module, container)
    crash(container)
    resume(module, **options).passed()
    crash(container)
    assert look(module, 201)["state"] == "crashed", "the resume must not count as a person's stop"

    container.run(f"systemctl stop {UNIT}")

    assert "then stopped by systemctl" in await_state(module, "stopped", 201)["summary"]
    assert not plan(module, **options).resumes


def test_systemd_starts_a_server_again_that_exits_with_0(module, node):
    server = node[200]
    start_job(module, server, "--fail", "exit", service=True)
    first = main_pid(server)
    start_job(module, server, "--fail", "exit", service=True, probe="true")
    assert main_pid(server) == first, "a probe is taken over without a restart"

    trip(server)

    wait_for(lambda: main_pid(server) not in (0, first))


def test_a_server_of_release_1_1_0_that_exits_with_0_is_resumed(module, node):
    server = node[200]
    start_job(module, server, "--fail", "exit", service=True, probe="true")
    server.run(f"sed -i s/=always/=on-failure/ /etc/systemd/system/{UNIT}.service && systemctl daemon-reload")
    trip(server)
    await_end(server)

    assert "exited with 0, although a server has to stay up" in look(module)["summary"]
    resume(module, **RESTARTS).passed()


def test_a_service_without_a_probe_can_finish(module, node):
    start_job(module, node[200], "--fail", "exit", service=True)
    trip(node[200])
    await_end(node[200])

    assert look(module)["state"] == "finished"


def test_a_service_whose_script_hid_a_crash_has_crashed_until_a_person_stops_it(module, node):
    container = node[200]
    start_job(module, container, service=True, **in_script(container, "JOB; echo done", "--fail", "crash"))
    trip(container)
    await_end(container)
    assert look(module)["state"] == "crashed"

    container.run(f"systemctl stop {UNIT}")

    assert "then stopped by systemctl" in await_state(module, "stopped")["summary"]


def test_a_service_that_crashes_late_in_every_start_does_not_pass(module, node):
    container = node[200]
    start_job(module, container, service=True)
    # These are the events of three attempts of five minutes each, of which earlier passes have seen two end.
    look(module)
    events = container.run("ls /var/log/gpuops/train/*.events").stdout.strip()
    started = container.read(events)
    now, boot = int(started.split()[0]), started.split()[2]
    attempts = (f"{now - ago} started {boot}\n{now - ago + 298} ended exit-code exited 1\n" for ago in (900, 600, 300))
    container.write(events, "".join(attempts) + started)
    container.run("""sed -i 's/"systemd_restarts": 0/"systemd_restarts": 2/' /var/lib/gpuops/train/watch.json""")

    assert "keeps crashing" in look(module)["summary"]
    assert look(module)["state"] == "crashed"
    assert look(module, watch_startup=200)["state"] == "progressing", "each of those attempts outlasted its start"
    start_job(module, container, service=True, probe="true")
    assert look(module)["state"] == "serving", "a server may end itself after so many requests"


def test_a_stall_that_a_run_outlived_is_not_the_cause_of_its_crash(module, node):
    container = node[200]
    start_job(module, container, "--fail", "crash", "--mute", ready="^ready")
    age_log(container)
    evidence = look(module, **PAST_STARTUP)["evidence"]["path"]
    container.run(f"sed -i '1s/^== 2/== 1/' {evidence}")  # long before the crash
    trip(container)
    await_end(container)

    [run] = module("pct_logs").passed().container()["runs"]

    assert run["cause"] == "RuntimeError: the loss is not a number"


def test_a_crash_behind_a_script_is_resumed_and_the_morning_after_tells_of_it(ansible, module, node):
    container = node[200]
    start_job(
        module,
        container,
        **in_script(container, "set -o pipefail; JOB 2>&1 | tee train.log >/dev/null", "--fail", "crash"),
    )
    trip(container)
    await_end(container)

    resume(module, **RESTARTS).passed()

    logs = module("pct_logs", logs_run="previous").passed().container()
    assert [(run["outcome"], run["by_watch"]) for run in logs["runs"]] == [("running", True), ("crashed", False)]
    assert "the loss is not a number" in logs["runs"][1]["cause"]
    assert "RuntimeError: the loss is not a number" in logs["logs"][-1]["evidence"]
    shown = [line.split() for line in ansible("status.yml").passed().output.partition("pve1: ok\n")[2].splitlines()]
    assert shown[0][:3] == ["JOB", "CONTAINER", "STATE"]
    assert [*shown[1][:3], shown[1][4], shown[1][-1]] == ["train", "200", "progressing", "0", "ago"]
    assert any(words[:3] == ["Run", "1:", "crashed"] for words in shown)


def test_a_crash_on_a_port_names_its_owner_and_the_first_xid_outranks_the_clean_up(module, node):
    container = node[200]
    bind = "import socket; socket.create_server(('', 8123))"
    start_job(module, container, **in_script(container, f'JOB; python3 -c "{bind}"', "--fail", "exit"))
    owner = container.spawn("python3 -u -m http.server --bind 127.0.0.1 8123")
    wait_for(lambda: "Serving" in owner.output())
    slot = container.run("nvidia-smi --query-gpu=pci.bus_id --format=csv,noheader").stdout.split()[0][4:-2].lower()
    for number in (149, *[45] * 12):
        node.kernel_log(f"NVRM: Xid (PCI:{slot}): {number}, details")
    trip(container)
    await_end(container)

    summary = look(module)["summary"]

    assert f"PID {owner.pid} " in summary
    assert "Xid 149" in summary


def test_an_empty_record_is_damaged(module, node):
    start_job(module, node[200])
    node[200].write("/var/lib/gpuops/train/run.json", "")
    assert "run.json" in seen(module("pct_watch").failed("bad_record"))


def test_all_means_more_than_500_runs(module, node, tmp_path):
    start_job(module, node[200])
    node[200].run("for n in $(seq 1000 1519); do echo x >/var/log/gpuops/train/20250101T000000Z-job-$n.log; done")
    listed = module("pct_logs", logs_run="all", logs_lines=0, logs_dest=tmp_path, check_mode=True).passed().container()
    assert len(listed["runs"]) == len(listed["logs"]) == 521


def test_a_very_long_line_keeps_its_end(module, node):
    start_job(module, node[200])
    ran = module("pct_exec", exec_command=["python3", "-c", "print(list(range(60000)))"]).passed()
    assert ran.container()["exec"]["output"][0].endswith("59998, 59999]")
