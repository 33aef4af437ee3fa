"""How a pass judges a job, and the cause that it gives."""

import json

import pytest

from lab import wait_for
from tests.lab.harness import WORKLOADS
from tests.lab.test_evidence import install_py_spy
from tests.lab.watching import RESUMABLE, STEPS, age_log, await_end, await_state, log_path, look, start_job, trip

PAST_STARTUP = {"watch_startup": 0.001}


def status_of(module, **options):
    return module("pct_gpu_info", jobs=True, **options).passed().container()


def test_a_deadlock_is_a_stall_with_its_stack_and_load_whatever_the_utilisation(module, node):
    container = node[200]
    install_py_spy(container, "/usr/local/bin")
    start_job(module, container)
    assert look(module, **PAST_STARTUP)["state"] == "progressing"

    trip(container)
    age_log(container)
    node.fault(200, values={0: {"utilization.gpu": "100 %"}})
    assert look(module)["state"] == "starting"
    status = status_of(module, **PAST_STARTUP)
    planned = look(module, check_mode=True, **PAST_STARTUP)
    assert status["job_state"] == planned["state"] == "stalled" and planned["evidence"]["path"] is None
    assert status["jobs"][0]["deployments"][0]["proved"] and "evidence" not in container.run("ls -R /var/log").stdout

    job = look(module, **PAST_STARTUP)
    look(module, **PAST_STARTUP)

    evidence = job["evidence"]
    assert job["summary"].startswith("stalled: no new output for ") and container.find(RESUMABLE)
    assert evidence["load"] == [{"index": 0, "utilization": "100 %", "power": "122.00 W of 700.00 W"}]
    assert "wait_for_the_loader" in "".join(evidence["stacks"][0]["lines"])
    assert container.read(evidence["path"]).count("wait_for_the_loader") == 1
    assert evidence["path"] == job["log"]["path"].replace(".log", ".evidence.txt")


def test_heartbeats_are_no_progress_and_a_redrawn_bar_is(module, node):
    container, limits = node[200], {"watch_progress": STEPS, "watch_stall": 1}
    start_job(module, container, "--fail", "heartbeats")
    trip(container)

    assert "no new line that matches" in await_state(module, "stalled", **limits)["summary"]

    container.run(f"printf '\\r 50%% step 500 \\r 51%% step 510 ' >>{log_path()}")
    look(module, **{**limits, "watch_stall": 60})
    assert json.loads(container.read("/var/lib/gpuops/train/watch.json"))["search"][3][1] in (500, 510)


def test_no_pass_reads_again_what_an_earlier_one_has_searched(module, node):
    container, limits = node[200], {"watch_progress": "epoch [0-9]+", **PAST_STARTUP}
    start_job(module, container)
    trip(container)
    assert "at start-up" in look(module, **limits)["summary"]

    container.run(f"printf 'epoch 1\\n' | dd of={log_path()} conv=notrunc")
    assert look(module, **limits)["state"] == "stalled"

    container.run(f"printf 'epoch 2\\n' >{log_path()}")  # as after logrotate's copytruncate
    assert look(module, **limits)["state"] == "progressing"

    container.run(f"rm $(readlink -f {log_path()})")
    assert look(module, **limits)["log"]["tail"] == ["epoch 2"], "a deleted log is read through its descriptor"


def test_the_rank_that_hangs_elsewhere_is_shown_first(module, node):
    container = node[200]
    install_py_spy(container, "/usr/local/bin")
    rank = f"exec python3 {RESUMABLE} --checkpoint /tmp/c --at 2 --fail $([ $RANK = 1 ] && echo deadlock || echo spin)"
    start_job(module, container, command=f"for n in 0 1 2; do (export RANK=$n; {rank}) & done; wait", resume_args=None)
    wait_for(lambda: container.read(log_path()).count("step 2") == 3)
    age_log(container)

    stacks = look(module, **PAST_STARTUP)["evidence"]["stacks"]

    assert [(stack["ranks"], stack["differs"]) for stack in stacks] == [([1], True), ([0, 2], False)]


def test_a_crash_leads_with_the_real_error_and_the_kernels_lines_about_its_gpus(module, node):
    container = node[200]
    launcher = ["python3", f"{WORKLOADS}/launcher.py", "--nproc-per-node=1", RESUMABLE]
    arguments = ["--checkpoint", "/tmp/c", "--when", "/tmp/train.trip", "--fail", "crash"]
    start_job(module, container, command=[*launcher, *arguments], devices=[1])
    slots = [
        line[4:-2].lower()
        for line in node.run("nvidia-smi --query-gpu=pci.bus_id --format=csv,noheader").stdout.split()
    ]
    node.kernel_log(f"NVRM: Xid (PCI:{slots[1]}): 13, from yesterday", seconds_ago=600)
    node.kernel_log(f"NVRM: Xid (PCI:{slots[0]}): 31, of another GPU")
    node.kernel_log(f"NVRM: Xid (PCI:{slots[1]}): 48, an uncorrectable error")
    trip(container)
    await_end(container)

    for job in (status_of(module)["jobs"][0], look(module)):
        assert job["state"] == "crashed" and "exited with 1; RuntimeError: the loss is not a number" in job["summary"]
        assert "Xid 48" in job["summary"] and "the GPU or its driver" in job["summary"]
        assert len(job["evidence"]["kernel"]) == 1

    module("pct_gpu_reset", operator="ann").passed()
    job = look(module)
    assert job["state"] == "stopped" and "reset by ann" in job["summary"] and "not a number" in job["summary"]


def test_an_oom_kill_is_named(module, node):
    start_job(module, node[200])
    for vmid in (200, 201):
        cgroup = f"/lxc/{vmid}/ns/system.slice/gpuops-job-train.service"
        node.kernel_log(
            f"oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),task_memcg={cgroup},task=python3,pid=7,uid=0"
        )
    node[200].run("systemctl kill -s KILL gpuops-job-train")
    await_end(node[200])

    job = look(module)

    assert "was killed by KILL; the kernel killed python3" in job["summary"] and len(job["evidence"]["kernel"]) == 1


@pytest.mark.parametrize(
    ("end", "state", "words"),
    [
        (lambda module, _: module("pct_gpu_reset", operator="ann").passed(), "stopped", "was stopped by ann at 20"),
        (lambda _, container: container.run("systemctl stop gpuops-job-train"), "stopped", "stopped by systemctl"),
        (
            lambda _, container: container.run(f"kill {container.find(RESUMABLE)[0].pid}"),
            "crashed",
            "no stop is on record",
        ),
        (lambda _, container: container.reboot(), "crashed", "shut down or rebooted"),
    ],
    ids=["reset", "systemctl", "kill", "reboot"],
)
def test_a_stop_on_purpose_is_told_from_a_reboot(module, node, end, state, words):
    start_job(module, node[200])
    end(module, node[200])
    await_end(node[200])

    job = look(module, watch_restarts=1)

    assert job["state"] == state and words in job["summary"] and bool(job["restart"]) == (state == "crashed")


def test_each_job_is_judged_unless_one_is_named(module, node):
    container = node[200]
    start_job(module, container, "--steps", "1", devices=[0])
    start_job(module, container, name="eval", devices=[1])
    await_end(container)

    def states(**options):
        return {job["name"]: job["state"] for job in module("pct_watch", **options).passed().container()["jobs"]}

    assert states() == {"train": "finished", "eval": "progressing"}
    assert list(states(job_name="eval")) == ["eval"] and list(states(job_name="train")) == ["train"]

    container.write("/var/lib/gpuops/eval/watch.json", '{"format": 1}')
    assert [job["name"] for job in module("pct_watch").failed("bad_record").container()["jobs"]] == ["train"]


def test_a_quiet_server_is_judged_by_its_probe_which_may_fail_once(module, node):
    container = node[200]
    start_job(
        module, container, probe="if [ -e /tmp/down ] || rm /tmp/blip 2>/dev/null; then echo HTTP 500; exit 22; fi"
    )
    trip(container)
    age_log(container)
    container.run(": >/tmp/blip")
    assert look(module, watch_progress="never", **PAST_STARTUP)["state"] == "serving"

    container.write("/tmp/down", "")
    job = look(module)

    assert job["summary"] == "failed its probe 3 times in a row; it exited with 22: HTTP 500"
    assert job["state"] == status_of(module)["job_state"] == "unhealthy"
