"""The `module` fixture gives what a task gives."""

from lab import wait_for
from tests.lab.deploying import DEST, as_release, the_job
from tests.lab.harness import train


def test_check_mode_reaches_the_module(module, node):
    job = train(node[200])
    assert module("pct_gpu_reset", check_mode=True).passed().container()["stopped"][0]["pid"] == job.pid
    assert job.alive()
    assert module("pct_gpu_reset").passed().changed and not job.alive()
    module("pct_gpu_info", containers=999).failed("container_missing")


def test_sources_are_shipped_from_the_given_folder(module, node, tmp_path):
    folder = as_release(None, tmp_path).folder
    options = {"src": ".", "dest": DEST, "command": ["python3", "job.py"], "job_settle": 0}
    module.deploy_and_start(folder=folder, **options).passed()
    assert the_job(node[200]) and node[200].read(f"{DEST}/current/model.py") == "VERSION = 1\n"


def test_a_module_that_is_killed_fails(module, node):
    job = train(node[200], "--checkpoint /tmp/saved --checkpoint-seconds 600")
    call = module.start("pct_gpu_reset", grace=600)
    wait_for(lambda: "saving" in job.output())
    assert call.running()
    assert call.kill().failed().result["msg"] == "MODULE FAILURE"
