"""Hangs that look alike from outside only by their lack of progress. On a real GPU they are PyTorch's own."""

import json

import pytest

from lab import wait_for
from tests.lab.watching import RESUMABLE, STEPS, await_state, log_path, start_job, trip

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("hang", "vmid"), [("deadlock", 200), ("spin", 201)])
def test_a_hang_is_caught_and_resumed_from_its_checkpoint(ansible, module, lab, node, hang, vmid):
    container = node[vmid]
    start_job(module, container, "--fail", hang)
    trip(container)
    [hung], saved = container.find(RESUMABLE), json.loads(container.read("/tmp/train.json"))["step"]

    [load] = await_state(module, "stalled", vmid, watch_stall=3, watch_progress=STEPS)["evidence"]["load"]
    print(f"{hang}: utilisation {load['utilization']}, power {load['power']}")
    if lab.real_gpu:
        assert load["utilization"] == {"deadlock": "0 %", "spin": "100 %"}[hang]
    limits = {"gpu_watch_stall": 3, "gpu_watch_progress": STEPS, "gpu_reset_grace": 2, "gpu_job_settle": 0}
    play = ansible("watch.yml", gpu_containers=vmid, gpu_watch_restarts=1, **limits).passed()

    assert play.container(vmid)["verdict"] == "resumed" and not hung.alive()
    wait_for(
        lambda: f"ready, resuming after {saved}\nstep {saved + 1}\nstep {saved + 2}\n" in container.read(log_path())
    )
