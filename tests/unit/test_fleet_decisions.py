"""What is decided with all nodes in view, and what each node is then asked to do."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import PHASES
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._play import fleet, requests

from tests.unit.controller import FREE, STAGED, codes, failure, node, result


def ranks(*staged, of="a"):
    nodes = {name: node("redeploy", name, "together", stage=each) for name, each in zip("abc", staged)}
    return fleet.ranks(nodes[of], list(nodes.values()))


def test_rolling_counts_failed_and_unfinished_nodes_of_earlier_batches():
    earlier = [
        node("reset", "a", reset=result(FREE)),
        node("reset", "b", reset=result({}, fails="x")),
        node("reset", "c"),
    ]

    fleet.require_turn(node("reset", "d", "rolling", max_failures=2).setup, earlier, 1, 4)
    with pytest.raises(GpuOpsError, match="b, c failed, and gpu_fleet_max_failures is 1"):
        fleet.require_turn(node("reset", "d", "rolling", max_failures=1).setup, earlier, 1, 4)


def test_a_play_whose_batches_do_not_fit_the_mode_is_halted():
    rolling, together = node("reset", mode="rolling"), node("reset", mode="together", setup={"is_last_batch": False})

    with pytest.raises(GpuOpsError, match="give your play `serial`"):
        fleet.require_turn(rolling.setup, [], 2, 2)
    with pytest.raises(GpuOpsError, match="take `serial` off"):
        fleet.require_turn(together.setup, [], 1, 2)
    with pytest.raises(GpuOpsError, match="differ between nodes"):
        fleet.go_on(together, [rolling, together])


def test_nodes_that_go_together_halt_for_one_that_failed_or_lacks_a_step():
    with pytest.raises(GpuOpsError, match="b failed, and the nodes go together"):
        ranks(result(STAGED), result(STAGED, fails="x"))
    with pytest.raises(GpuOpsError, match="has no address"):
        ranks(result(STAGED | {"address": None}))
    ahead = node("redeploy", "a", "together", stage=result(STAGED))
    with pytest.raises(GpuOpsError, match="b failed"):
        fleet.go_on(ahead, [ahead, node("redeploy", "b", "together")])


def test_ranks_follow_the_order_of_nodes_and_then_of_containers():
    staged = result(STAGED, STAGED), result(STAGED | {"address": "192.0.2.9"})
    given = {name: ranks(*staged, of=name)["ranks"] for name in "ab"}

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
        return fleet.ranks(nodes[0], nodes)

    lineup = decided("redeploy", [], [])["lineup"]

    assert decided("restart", [lineup], ["other", lineup])["restart"]
    assert decided("restart", None, None)["restart"], "an earlier release did not record it"
    for playbook, first in (("restart", [lineup]), ("rollback", None)):
        with pytest.raises(GpuOpsError, match="different code"):
            decided(playbook, first, [])


def test_only_containers_that_restart_are_stopped():
    staged = node("redeploy", stage=result(STAGED, STAGED | {"needs_restart": False}))

    assert ["stop" in target.request.phases for target in requests.replacements(staged, PHASES)] == [True, False]


def resuming(name="a", group=None, **steps):
    request = {"purpose": "resume", "group": group}
    resume = {"vmid": 200, "name": "ct0", "job": "train", "request": request, "failure": failure("job_stalled")}
    return node("watch", name, resumes=result(resumes=[resume]), **steps)


def reached(phase, fails=None):
    return result({"job_name": "train", "reached": phase}, fails=fails)


def test_no_rank_is_resumed_if_another_could_not_be_stopped():
    stops = [("a", "g", None), ("b", "g", "unkillable"), ("c", "h", None)]
    nodes = [resuming(name, group, resumed_stop=reached("verify", code)) for name, group, code in stops]

    assert [len(requests.resumes(each, ["launch"], nodes)) for each in nodes] == [0, 0, 1]


def test_a_stalled_job_stays_a_failure_until_its_resume_is_proved():
    def outcome(**steps):
        return codes(resuming(**steps).final_failures())

    assert outcome() == outcome(resumed_stop=reached("verify")) == ["job_stalled"]
    assert outcome(resumed_stop=reached("launch", "job_exited")) == ["job_stalled", "job_exited"]
    assert outcome(resumed_stop=reached("prove")) == []


def test_a_node_passes_only_if_it_has_got_to_its_last_step():
    assert codes(node("reset").final_failures()) == ["step_failed"]
    assert codes(node("redeploy", stage=result(STAGED, is_last=False)).final_failures()) == ["step_failed"]
    assert codes(node("reset", reset=result(FREE, part_of="an earlier role")).final_failures()) == ["step_failed"]
