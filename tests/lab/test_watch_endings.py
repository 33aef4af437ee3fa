"""A run has failed if its GPU program has, and only a failed exit permits a resume."""

import re
import shlex

from lab import wait_for
from tests.lab.harness import TRAIN
from tests.lab.starting import seen
from tests.lab.watching import (
    RESUMABLE,
    await_end,
    await_state,
    carry_out,
    crash,
    in_script,
    job_options,
    look,
    plan,
    start_job,
    trip,
)

EXITS = "/var/lib/gpuops/.exits"
OPTIONAL = "python3 -S -c 'import absent' || echo no absent"
# The script, what ends its program, a part of the summary, and whether the watch resumes it.
SHAPES = {
    "exit": ("JOB; echo done", "quit", "crashed*exited with 0, but its GPU program python3*exited with 1", False),
    "tee": ("JOB 2>&1 | tee out; seq 500", "crash", "crashed*the loss is not a number", False),
    "wait": ("JOB & wait", "KILL", "crashed*was killed by KILL", False),
    "strict": ("set -e; JOB; echo done", "quit", "crashed*it exited with 1", True),
    "optional": (f"{OPTIONAL}; JOB; {OPTIONAL}", "exit", "finished*it exited with 0$", False),
    "background": (f"python3 {TRAIN} --checkpoint /tmp/c & sleep 2; JOB", "exit", "crashed*in the background", False),
    "term": ("JOB || exit 1", "TERM", "ended*killed by TERM, and no stop is on record", False),
    "int": ("JOB | tee out", "INT", "ended*killed by INT, and no stop is on record", False),
    "trap": ("trap 'kill 0' EXIT; JOB", "crash", "ended*no stop is on record*the loss is not a number", False),
}


def start_script(module, container, name, script, *arguments):
    job = f'{shlex.join(job_options(container, *arguments, name=name)["command"])} "$@"'
    container.write(f"/root/{name}.sh", script.replace("JOB", job))
    start_job(module, container, name=name, command=["bash", f"{name}.sh"], ready="^step 1$", scope="job")


def test_the_exit_status_of_the_gpu_program_decides(module, node):
    container = node[201]
    for name, (script, ending, *_expected) in SHAPES.items():
        start_script(module, container, name, script, *(["--fail", ending] if ending.islower() else []))
        if ending.islower():
            wait_for(lambda name=name: container.find(f"/tmp/{name}.json"))
            trip(container, name)
        else:
            container.run(f"kill -{ending} {container.find(f'/tmp/{name}.json')[0].pid}")
        await_end(container, name)
    container.reboot()

    decision = plan(module, containers=[201], watch_restarts=1)

    summaries = {job["name"]: job["summary"] for job in decision.containers[0]["jobs"]}
    for name, (_script, _ending, words, _resumed) in SHAPES.items():
        assert re.match(words.replace("*", ".*"), summaries[name]), summaries[name]
    assert [resume.job for resume in decision.resumes] == [name for name in SHAPES if SHAPES[name][3]]
    assert {found["job"] for found in decision.failures} == SHAPES.keys() - {"strict", "optional"}


def test_a_script_that_goes_on_has_failed_until_a_retry_is_on_the_gpu(module, node):
    container = node[200]
    retry = "until test -e /tmp/again; do echo step $RANDOM; sleep 0.2; done; JOB --fail exit"
    start_job(module, container, **in_script(container, f"JOB || {{ {retry}; }}", "--fail", "crash"))
    trip(container)
    await_state(module, "crashed")
    assert "its script may try again" in plan(module, watch_restarts=1).failures[0]["seen"]

    container.write("/tmp/again", "")
    await_state(module, "progressing", check_mode=True)  # which notes nothing, so the timer has seen the retry
    trip(container)
    await_end(container)

    assert look(module)["summary"].endswith("it exited with 0")


def test_the_record_of_exits_is_kept_small_and_loses_no_status(module, node):
    container = node[200]
    start_job(module, container, **in_script(container, "JOB; sleep 600", "--fail", "quit"))
    container.run("systemctl stop gpuops-exits.timer")
    trip(container)
    container.run(f"sleep 1; head -c 1048576 /dev/zero >>{EXITS}/records; sh {EXITS}/timer.sh")

    assert int(container.run(f"stat -c %s {EXITS}/records").stdout) < 65536
    assert "exited with 1" in look(module)["summary"]


def test_a_users_own_accounting_goes_on_and_the_report_says_what_is_not_known(module, node):
    container = node[200]
    init = next(process for process in container.processes() if process.pid == 1).node_pid
    container.write("/root/mine", "")
    turn_on = f"import ctypes; assert ctypes.CDLL(None).acct(b'/proc/{init}/root/root/mine') == 0"
    node.run(f"nsenter -t {init} -p python3 -c {shlex.quote(turn_on)}")
    start_job(module, container, **in_script(container, "JOB; echo done", "--fail", "quit"))
    trip(container)
    await_end(container)

    job = look(module)

    assert job["state"] == "finished"
    assert "the kernel has not recorded" in job["summary"]
    assert len(set(container.run("stat -c %s /root/mine; stat -c %s /root/mine").stdout.split())) == 2


def test_a_link_in_the_container_does_not_make_the_kernel_write_on_the_node(module, node):
    node.write("/root/precious", "")
    node[201].run(f"mkdir -p {EXITS} && ln -s /root/precious {EXITS}/records")

    start_job(module, node[201])

    assert node.run("cat /root/precious").stdout == ""


def test_a_full_disk_is_named_and_nothing_starts_onto_it(module, node):
    container = node[200]
    container.run("mkdir /srv/work && mount -t tmpfs -o size=8m work /srv/work")
    start_job(module, container, chdir="/srv/work")
    crash(container)
    [decided] = plan(module, watch_restarts=1).resumes
    container.run("cat /dev/zero >/srv/work/fill", check=False)

    decision = plan(module, watch_restarts=1)

    full = "the disk of /srv/work is full"
    assert not decision.resumes
    assert full in module("pct_gpu_info", jobs=True).passed().container()["jobs"][0]["summary"]
    assert full in seen(carry_out(module, decided).failed())
    assert full in seen(module("pct_job", state="started", resume=True).failed("write_failed"))
    assert not container.find(RESUMABLE)


def test_the_101st_job_is_seen(module, node):
    start_job(module, node[200])
    crash(node[200])
    node[200].run("cd /var/lib/gpuops; for n in $(seq 100); do mkdir a$n; cp train/history.json a$n; done")

    assert [found["job"] for found in plan(module).failures] == ["train"]


def test_the_record_of_exits_goes_with_the_last_job(module, node):
    container = node[200]
    for name in ("a", "b"):
        start_job(module, container, "--steps", "1", name=name, scope="job", gpus=0)
        await_end(container, name)
    container.run(f"ln {EXITS}/records /root/records")
    sizes = "stat -c %s /root/records; stat -c %s /root/records"

    module("pct_remove", job_name="a").passed()
    assert len(set(container.run(sizes).stdout.split())) == 2
    module("pct_remove", job_name="b").passed()

    assert len(set(container.run(sizes).stdout.split())) == 1
    left = container.run("ls -A /var/lib/gpuops; systemctl list-units --all --no-legend 'gpuops-*'").stdout
    assert left == ".removed\n", "only the mark for the checkpoints, which stay"
