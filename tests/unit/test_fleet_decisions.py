"""What is decided for all nodes at once."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.fleet import Peers, at_barrier, may_begin
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.workflows import WORKFLOWS

from tests.unit.controller import FREE, STAGED, node, result


def ranks(*staged, step="reset"):
    nodes = [node("redeploy", name, "together", stage=each) for name, each in zip("abc", staged)]
    return at_barrier(nodes[0], step, Peers([], nodes))


@pytest.mark.parametrize(("allowed", "halts"), [(1, True), (2, False)])
def test_rolling_counts_failed_and_unfinished_nodes_of_earlier_batches(allowed, halts):
    earlier = [
        node("reset", "a", reset=result(FREE)),
        node("reset", "b", reset=result({}, fails="x")),
        node("reset", "c"),
    ]
    own = node("reset", "d", "rolling", max_failures=allowed)

    decision = may_begin(own, Peers(earlier, [own]), 1, 1)

    assert decision.get("halt") == ("b, c failed, and gpu_fleet_max_failures is 1" if halts else None)


def test_a_play_whose_batches_do_not_fit_the_mode_is_halted():
    rolling, together = node("reset", mode="rolling"), node("reset", mode="together")

    assert "give your play `serial`" in may_begin(rolling, Peers([], [rolling]), 2, 1)["halt"]
    assert "take `serial` off" in may_begin(together, Peers([], [together], complete=False), 1, 1)["halt"]
    assert "differ between nodes" in may_begin(rolling, Peers([], [rolling, together]), 2, 2)["halt"]


def test_a_barrier_halts_for_a_node_that_failed_or_skipped_a_step():
    assert ranks(result(STAGED), result(STAGED, fails="x"))["halt"] == "b failed, and the nodes go together"
    assert ranks(result(STAGED), step="switch")["halt"] == "a failed, and the nodes go together"
    assert "has no address" in ranks(result(STAGED | {"address": None}))["halt"]


def test_ranks_follow_the_order_of_nodes_and_then_of_containers():
    given = ranks(result(STAGED, STAGED), result(STAGED | {"address": "192.0.2.9"}))["ranks"]

    assert [env["NODE_RANK"] for name in "ab" for env in given[name].values()] == ["0", "1", "2"]
    env = {"NODE_RANK": "2", "NNODES": "3", "MASTER_ADDR": "192.0.2.1", "MASTER_PORT": "29500"}
    assert given["b"]["200"] == env | {f"PET_{key}": value for key, value in env.items()}


@pytest.mark.parametrize(("size", "current", "restart"), [("2", True, False), ("3", True, True), ("2", False, True)])
def test_ranks_that_were_started_without_a_port_restart_only_for_another_reason(size, current, restart):
    def running(rank, up_to_date):
        env = {"NODE_RANK": rank, "NNODES": size, "MASTER_ADDR": "192.0.2.1"}
        return result(STAGED | {"up_to_date": up_to_date, "rank_env": env})

    assert ranks(running("0", True), running("1", current))["restart"] is restart


def test_ranks_restart_on_different_code_only_if_they_were_deployed_so():
    def decided(playbook, *lineups):
        staged = [{"number": 1, "code": code, "lineups": own} for code, own in zip("xy", lineups)]
        nodes = [node(playbook, each["code"], "together", stage=result(STAGED | {"staged": each})) for each in staged]
        return at_barrier(nodes[0], "reset", Peers([], nodes))

    lineup = decided("redeploy", [], [])["lineup"]

    assert "halt" not in decided("restart", [lineup], ["other", lineup])
    assert "halt" not in decided("restart", None, None), "an earlier release did not record it"
    assert "different code" in decided("restart", [lineup], [])["halt"]
    assert "different code" in decided("rollback", None, [])["halt"]


def test_no_rank_is_resumed_if_another_could_not_be_stopped():
    def stopped(name, group, code):
        resume = {"vmid": 200, "name": "ct0", "job": "train", "request": {"purpose": "resume", "group": group}}
        return node("watch", name, decision={"resumes": [resume]}, resume=result({"reached": "verify"}, fails=code))

    nodes = [stopped("a", "g", None), stopped("b", "g", "unkillable"), stopped("c", "h", None)]
    launch = WORKFLOWS["watch"].step("resume_launch")

    decisions = launch.decide(nodes)
    for each in nodes:
        each.decision.update(decisions[each.name])

    assert [len(launch.containers(each)) for each in nodes] == [0, 0, 1]
