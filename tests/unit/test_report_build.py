"""What the report makes of the nodes' results."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._report.assemble import build_report

from tests.unit.controller import FREE, STAGED, codes, failure, node, result

STARTED = {"job": "running", "log_path": "/log"}
FAILED_START = result({"job_name": "train", "log_path": "/log", "rollback_to": 1}, fails="job_exited")
UNCHANGED = result(STAGED | {"needs_switch": False, "needs_restart": False})


def report(*nodes, complete=True):
    return build_report(nodes, complete, 5)


def last_container(progress):
    return report(progress)["nodes"][0]["containers"][-1]


@pytest.mark.parametrize(
    ("progress", "verdict"),
    [
        (node("reset", reset=result(FREE)), "clean"),
        (node("reset", reset=result(FREE, fails="respawned")), "failed"),
        (node("reset", reset=result({"clean": False, "only_job": "train"})), "job stopped"),
        (node("reset", reset=result({}, {"only_job": "train"}, fails="held")), "not done"),
        (node("reset", reset=result({"changed": True, "only_job": "train"}), check_mode=True), "would change"),
        (node("status", status=result({"clean": False})), "in use"),
        (node("status", status=result({**FREE, "job_state": "crashed"})), "crashed"),
        (
            node(
                "redeploy",
                stage=result(STAGED),
                reset=result(FREE),
                go=result() | {"failures": [failure("halted", None)]},
            ),
            "not done",
        ),
        (node("redeploy", stage=UNCHANGED, replace=result(STARTED)), "up to date"),
        (node("redeploy", stage=UNCHANGED, replace=result(STARTED | {"changed": True})), "running"),
        (node("deploy", stage=result(STAGED | {"changed": True})), "deployed"),
        (node("hold", hold=result({"holds": [{}]})), "held"),
        (node("hold", hold=result({"holds": [], "changed": True})), "not held"),
        (node("doctor", doctor=result({}), check_mode=True), "checked"),
    ],
)
def test_a_containers_verdict(progress, verdict):
    assert last_container(progress)["verdict"] == verdict


def test_one_node_that_has_not_passed_fails_the_report():
    passed, without_containers = (
        node("reset", reset=result(FREE, seconds=2)),
        node("reset", containers=[], reset=result()),
    )
    assert report(passed, without_containers)["ok"]

    built = report(passed, without_containers, node("reset", reset=result(fails="unreachable")), node("reset"))

    assert [each["verdict"] for each in built["nodes"]] == ["ok", "skipped", "unreachable", "failed"]
    assert not built["ok"] and built["nodes"][0]["timings"] == {"reset": 2}


def test_gpu_only_without_a_match_fails_unless_another_node_may_yet_have_it():
    unmatched = node("reset", setup={"only": [999]}, containers=[], reset=result())

    assert codes(report(unmatched)["failures"]) == ["no_match"] and not report(unmatched)["ok"]
    assert report(unmatched, complete=False)["ok"]
    assert report(unmatched, node("reset", reset=result(fails="unreachable")))["failures"] == []


def test_a_plan_that_was_never_carried_out_is_not_reported_as_a_stop():
    planned = result({"changed": True, "stopped": [{"pid": 5}]})

    container = last_container(node("reset", mode="together", look=planned, reset=result(fails="halted")))

    assert (container["changed"], container["stopped"]) == (False, [])


def test_the_way_back_is_for_one_container_or_for_all_ranks():
    alone, rank = (
        node("redeploy", mode=mode, stage=result(STAGED | {"job_name": "train"}), start=FAILED_START)
        for mode in ("all", "together")
    )

    assert (
        last_container(alone)["rollback_command"]
        == "ansible-playbook rollback.yml -l a -e 'gpu_only=200 gpu_rollback_to=1 gpu_job_name=train'"
    )
    assert (
        last_container(rank)["rollback_command"]
        == "ansible-playbook rollback.yml -l gpu-nodes -e 'gpu_fleet_mode=together gpu_job_name=train'"
    )
