"""Hangs that look alike from outside only by their lack of progress. On a real GPU they are PyTorch's own."""

import json

import pytest

from lab import wait_for
from tests.lab.starting import main_pid
from tests.lab.watching import (
    RESUMABLE,
    STEPS,
    await_end,
    await_state,
    in_script,
    log_path,
    look,
    plan,
    start_job,
    trip,
)

pytestmark = pytest.mark.gpu

OPTIONS = {"watch_stall": 2, "watch_startup": 2}
LIMITS = {"gpu_watch_stall": 2, "gpu_watch_startup": 2, "gpu_reset_grace": 1, "gpu_job_settle": 0}


@pytest.mark.parametrize(("hang", "vmid"), [("deadlock", 200), ("spin", 201)])
def test_a_hang_is_caught_and_resumed_from_its_checkpoint(ansible, module, lab, node, hang, vmid):
    container = node[vmid]
    start_job(module, container, "--fail", hang, ready="^step 2")
    trip(container)
    [hung], saved = container.find(RESUMABLE), json.loads(container.read("/tmp/train.json"))["step"]

    [load] = await_state(module, "stalled", vmid, **OPTIONS)["evidence"]["load"]
    print(f"{hang}: utilisation {load['utilization']}, power {load['power']}")
    if lab.real_gpu:
        assert load["utilization"] == {"deadlock": "0 %", "spin": "100 %"}[hang]
    play = ansible("watch.yml", gpu_containers=vmid, gpu_watch_restarts=1, gpu_watch_progress=STEPS, **LIMITS).passed()

    assert play.container(vmid)["verdict"] == "resumed"
    assert not hung.alive()
    wait_for(
        lambda: f"ready, resuming after {saved}\nstep {saved + 1}\nstep {saved + 2}\n" in container.read(log_path())
    )


def test_silent_inference_is_left_alone(module, node):
    container = node[200]
    start_job(module, container, "--mute", "--infer", ready="^ready")
    before = main_pid(container)
    await_state(module, "stalled", **OPTIONS)

    decision = plan(module, containers=[200], watch_restarts=1, **OPTIONS)

    print(decision.failures)
    assert not decision.resumes
    assert "silence alone" in decision.failures[0]["seen"]
    assert main_pid(container) == before


def test_a_crash_behind_a_script_is_found_by_its_exit_status(module, node):
    container = node[201]
    start_job(module, container, **in_script(container, "JOB; echo done", "--fail", "quit"))
    trip(container)
    await_end(container)

    job = look(module, 201)

    assert job["state"] == "crashed"
    assert "exited with 0, but its GPU program" in job["summary"]
