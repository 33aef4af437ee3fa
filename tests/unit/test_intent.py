"""When the record of a replacement says that its job is down, and what a rerun goes back to."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.deployment import Intent, WayBack
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.events import BY_HAND, Stop
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.history import History
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.intent import leaves_job_down, way_back
from ansible_collections.gpuops.proxmox.plugins.module_utils._jobs.runs import RunState

INTENT = Intent("id", "redeploy", "ann", 100, (1, 1), "old", WayBack(1, "old"))


def run(outcome, ended_at=None, stop=None, run_id="old"):
    return RunState(run_id, "/log", 0, None, outcome, None, ended_at, stop, 0)


@pytest.mark.parametrize(
    ("last", "down"),
    [
        (None, True),
        (run("stopped", 101, Stop("ann", 100)), True),
        (run("crashed", 100), True),
        (run("unknown", run_id="new"), True),
        (run("running", stop=Stop("ann", 100)), False),
        (run("finished", 5000), False),
        (run("stopped", 5000, Stop(BY_HAND, 5000)), False),
        (run("crashed", 105, run_id="new"), False),
    ],
)
def test_a_job_is_down_unless_it_outlived_the_stop_or_was_launched(last, down):
    assert leaves_job_down(INTENT, last) is down


def test_a_rollback_that_is_killed_in_the_second_of_the_crash_keeps_the_way_back():
    undo = INTENT._replace(purpose="undo", replaces="bad")
    assert way_back(History([]), run("crashed", 100, run_id="bad"), undo) == WayBack(1, "old")
