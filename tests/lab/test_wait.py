"""wait.yml: following a job to its end."""

import os
import signal

import pytest

from lab import wait_for
from tests.lab import watching
from tests.lab.deploying import listing, seen
from tests.lab.results import AS_ANOTHER_USER, UNTIL_TOLD, start


def following(module, text="begun", **options):
    call = module.start("pct_wait", **options)
    wait_for(lambda: text in call.printed, 60, "the log to be shown")
    return call


def test_a_wait_shows_the_log_and_passes_once_the_job_has_finished(module, node):
    start(module)
    call = following(module)
    node[200].write("/tmp/status", "0")

    assert call.passed().container()["job_state"] == "finished"
    assert call.printed.splitlines() == ["  pve1 200 | begun ***", "  pve1 200 | last"]


def test_a_wait_shows_output_that_the_job_has_redirected(module, node):
    start(module, f"exec >/tmp/own.log; {UNTIL_TOLD}")
    call = following(module)
    node[200].write("/tmp/status", "0")

    assert call.passed().printed.splitlines() == ["  pve1 200 | begun ***", "  pve1 200 | last"]


def test_a_wait_that_times_out_leaves_the_job_to_end_by_itself(module, node):
    start(module)
    module("pct_wait", check_mode=True).passed()
    module("pct_wait", wait_timeout=1).failed("wait_timeout")
    node[200].write("/tmp/status", "3")
    assert "exited with 3" in seen(module("pct_wait").failed("job_crashed"), 200)


def test_a_wait_for_several_jobs_marks_their_lines_and_passes_only_if_all_finished(module, node):
    for name in ("a", "b"):
        start(module, UNTIL_TOLD.replace("/tmp/status", f"/tmp/{name}"), job_name=name)
    both = [{"vmid": 200, "job_name": name} for name in ("a", "b")]
    call = following(module, "200 | b: begun", containers=both)
    node[200].write("/tmp/a", "0")
    wait_for(lambda: "200 | a: last" in call.printed)
    node[200].write("/tmp/b", "3")

    [failure] = call.failed("job_crashed").failures

    assert failure["seen"].startswith("job b crashed")
    module("pct_wait", containers=[both[0], {"vmid": 200, "job_name": "typo"}]).failed("no_job")


def test_a_wait_does_not_hold_up_a_reset_and_names_it(module):
    start(module)
    call = following(module)
    module("pct_gpu_reset", lock_timeout=1, operator="day-shift").passed()
    assert "stopped by day-shift" in seen(call.failed("job_stopped"), 200)


def test_a_wait_outlasts_a_backup(module, node):
    start(module)
    call = following(module, probe_timeout=3)
    node[200].freeze()
    module("pct_wait", probe_timeout=4).failed("container_frozen")
    node[200].thaw()
    node[200].write("/tmp/status", "0")
    call.passed()


def test_a_wait_fails_where_a_declared_job_was_never_started(ansible, module):
    module("pct_wait").failed("no_job")
    start(module, "true", wait=False)
    play = ansible("wait.yml", gpu_jobs={"train": {}}).failed("no_job")
    assert [play.container(vmid)["verdict"] for vmid in (200, 201)] == ["finished", "failed"]


def test_a_wait_follows_a_crashed_run_that_the_watch_resumes(module, node):
    start(module)
    node[200].write("/tmp/status", "3")
    call = following(module, "watch.yml to resume", watch_restarts=1)
    node[200].run("rm /tmp/status")
    watching.resume(module, watch_restarts=1).passed()
    node[200].write("/tmp/status", "0")

    assert call.passed().printed.count("begun") == 2


def test_other_code_that_finishes_does_not_pass_a_wait(module, node):
    start(module)
    node[200].write("/tmp/status", "3")
    call = following(module, "watch.yml to resume", watch_restarts=1)
    start(module, "true")
    call.failed("superseded")


@pytest.mark.parametrize("cut", ["ctrl-c", "connection"])
def test_a_wait_that_is_cut_off_leaves_only_the_job(ansible, module, node, cut):
    start(module)
    play = ansible.start("wait.yml", gpu_only=200, **AS_ANOTHER_USER)
    wait_for(lambda: "200 | begun" in play.printed, 120, "the log to be shown")
    if cut == "ctrl-c":
        os.killpg(play.process.pid, signal.SIGINT)
    else:
        node.drop_ssh()
    play.failed()
    wait_for(lambda: not node.find("lxc-attach") and not node.find("gpuops-stream"), 60, "the module to exit")

    assert listing(node, "/var/tmp") == []
    node[200].write("/tmp/status", "0")
    module("pct_wait").passed()
