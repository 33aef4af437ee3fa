"""A hold keeps every operator from stopping a job, until it expires, is lifted or is overridden."""

import json

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, as_release, current, exists, seen, the_job
from tests.lab.harness import WORKLOADS, alive, train

HOLDS = "/var/lib/gpuops/.holds.json"
HELD = {"hold_for": "72h", "hold_reason": "final run", "operator": "night-shift"}
LIFT = {"hold_for": 0, "operator": "night-shift"}


def owners(call, key="holds"):
    return [(hold["by"], hold["gpus"]) for hold in call.container()[key]]


def test_a_hold_binds_everyone_until_its_owner_lifts_it(module, node, both):
    jobs = [train(container) for container in both]
    [hold] = module("pct_hold", containers=[201], **HELD).passed().container(201)["holds"]
    assert 71 * 3600 < hold["seconds_left"] <= 72 * 3600 + 1

    for options in ({"check_mode": True}, {"force": True}, {"operator": "night-shift"}):
        refused = module("pct_gpu_reset", containers=[200, 201], **options).failed("held")
        assert f"night-shift holds the container until {hold['until']}: final run" in seen(refused, 201)
        assert alive(*jobs) == [True, True] and not refused.changed

    assert module("pct_hold", containers=[201], **LIFT).passed().changed
    assert not module("pct_hold", containers=[201], **LIFT).passed().changed
    module("pct_gpu_reset", containers=[200, 201]).passed()
    assert alive(*jobs) == [False, False]


def test_a_hold_survives_a_reboot_and_forbids_nothing_while_nothing_runs(module, node):
    module("pct_hold", **HELD).passed()
    node[200].stop()
    node[200].start()

    module("pct_gpu_reset").passed()
    job = train(node[200])
    module("pct_gpu_reset").failed("held")
    assert job.alive()


def test_a_hold_expires(module, node):
    job = train(node[200])
    module("pct_hold", **HELD).passed()
    renewed = module("pct_hold", hold_for="1s", operator="night-shift").passed()
    assert [hold["reason"] for hold in renewed.container()["holds"]] == ["final run"]

    wait_for(lambda: not module("pct_gpu_reset").result.get("failed"))
    assert not job.alive()


def test_an_override_is_recorded_and_leaves_the_hold(module, node):
    job = train(node[200])
    module("pct_hold", **HELD).passed()
    passing = {"hold_override": True, "operator": "day-shift"}

    module("pct_gpu_reset", check_mode=True, **passing).passed()
    assert "overridden" not in node.journal()
    reset = module("pct_gpu_reset", **passing).passed()

    assert not job.alive() and "final run" in " ".join(reset.container()["notes"])
    assert "hold by day-shift: container 200: overridden: night-shift holds" in node.journal()
    [hold] = module("pct_gpu_info", jobs=True).passed().container()["holds"]
    assert [override["by"] for override in hold["overrides"]] == ["day-shift"]


def test_a_hold_on_one_gpu_leaves_the_other_free(module, node):
    held, other = train(node[200], "--gpus 0"), train(node[200], "--gpus 1")
    module("pct_hold", devices=[0], **HELD).passed()

    assert "holds GPU 0 until" in seen(module("pct_gpu_reset").failed("held"), 200)
    assert alive(held, other) == [True, True]
    module("pct_gpu_reset", devices=[1]).passed()
    assert alive(held, other) == [True, False]


def test_a_hold_on_a_gpu_covers_a_job_that_is_still_loading(module, node):
    loading = ["python3", f"{WORKLOADS}/idle.py"]
    for name, device in (("held", 0), ("other", 1)):
        module("pct_job", job_name=name, command=[*loading, name], devices=[device], wait=False).passed()
    module("pct_hold", devices=[0], **HELD).passed()

    module("pct_gpu_reset", scope="job", job_name="held").failed("held")
    module("pct_gpu_reset", scope="job", job_name="other").passed()

    assert node[200].find("idle.py held") and not node[200].find("idle.py other")


def test_only_an_override_lifts_a_colleagues_hold(module, node):
    module("pct_hold", devices=[0], **HELD).passed()
    mine = {"operator": "day-shift"}
    both = module("pct_hold", hold_for="1h", hold_reason="sweep", **mine).passed()
    assert owners(both) == [("night-shift", [0]), ("day-shift", [])]

    module("pct_hold", hold_for=0, devices=[1], **mine).failed("bad_input")
    assert owners(module("pct_hold", hold_for=0, **mine).passed()) == [("night-shift", [0])]
    module("pct_hold", hold_for=0, **mine).failed("held")
    lifted = module("pct_hold", hold_for=0, hold_override=True, **mine).passed()

    assert (owners(lifted), owners(lifted, "lifted")) == ([], [("night-shift", [0])])
    assert "hold by day-shift: container 200: lifted by override: night-shift holds GPU 0" in node.journal()


@pytest.mark.parametrize(
    "damage",
    [
        f": >{HOLDS}",
        f"truncate -s 40 {HOLDS}",
        f'sed -i \'s/"format": 1/"format": 2/\' {HOLDS}',
        f"ln -sf gone {HOLDS}",
    ],
)
def test_a_hold_that_cannot_be_read_still_holds(module, node, damage):
    job = train(node[200])
    module("pct_hold", **HELD).passed()
    node[200].run(damage)

    assert HOLDS in seen(module("pct_gpu_reset").failed("held"), 200) and job.alive()
    module("pct_hold", **LIFT).failed("bad_record")

    module("pct_hold", hold_override=True, **LIFT).passed()
    assert json.loads(node[200].read(HOLDS)) == {"format": 1, "holds": []}


def test_check_mode_and_bad_input_place_nothing(module, node):
    assert module("pct_hold", check_mode=True, **HELD).passed().changed
    module("pct_hold", hold_reason="final run").failed("bad_input")
    module("pct_hold", hold_for="1h").failed("bad_input")
    module("pct_hold", containers=[200, {"vmid": 201, "devices": [7]}], **HELD).failed("unknown_device")
    assert not exists(node[200], HOLDS)


def test_a_held_job_can_be_deployed_beside_but_not_replaced(ansible, module, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_only=200)
    options = {"src": ".", "dest": DEST, "command": ["python3", "job.py"], "job_settle": 0}
    module.deploy_and_start(folder=project.folder, **options).passed()
    job, release = the_job(node[200]), current(node[200])
    placed = project("hold.yml", gpu_hold_for="3d", gpu_hold_reason="final run", gpu_operator="night-shift").passed()
    assert "Hold on 200 by night-shift until" in placed.output and not exists(node[201], HOLDS)
    project.edit(2)

    assert "final run" in project("redeploy.yml").failed("held").output
    assert job.alive() and current(node[200]) == release

    module("pct_deploy", folder=project.folder, **options).passed()
    assert job.alive() and current(node[200]) != release
    assert "Hold on 200 by night-shift until" in project("status.yml").passed().output
