"""Five nodes: pve2 has a GPU that a neighbour keeps busy, and pve5 is unreachable."""

import shutil

import pytest

from lab import ContainerSpec, Lab, NodeSpec, wait_for
from lab.common import REPOSITORY
from tests.lab.harness import TRAIN, alive, train

REACHABLE = ["pve1", "pve2", "pve3", "pve4"]
HEALTHY = "pve1,pve3,pve4"


@pytest.fixture(scope="module")
def fleet():
    specs = [NodeSpec(name, gpus=1, containers=[ContainerSpec(201 + at)]) for at, name in enumerate(REACHABLE)]
    specs[1] = NodeSpec("pve2", gpus=1, containers=[ContainerSpec(202), ContainerSpec(299)])
    with Lab(specs, pct_delay=0) as lab:
        yield lab


@pytest.fixture
def lab(fleet):
    fleet.restore()
    describe(fleet)
    return fleet


def describe(lab, **common):
    hosts = {f"pve{number}": {"gpu_containers": [200 + number], **common} for number in range(1, 6)}
    lab.write_inventory(lab.folder / "inventory.yml", hosts, unreachable=["pve5"])


@pytest.fixture
def containers(lab):
    return [lab[name][201 + at] for at, name in enumerate(REACHABLE)]


@pytest.fixture
def jobs(lab, containers):
    train(lab["pve2"][299])
    return [train(container) for container in containers]


@pytest.fixture
def project(tmp_path):
    for name in ("train.py", "gpu.py", "title.py"):
        shutil.copy(REPOSITORY / "lab/workloads" / name, tmp_path)
    return {
        "gpu_deploy_src": str(tmp_path),
        "gpu_deploy_dest": "/srv/train",
        "gpu_job_command": "echo rank $NODE_RANK of $NNODES at $PET_MASTER_ADDR; exec python3 train.py",
        "gpu_job_settle": 0.2,
        "gpu_reset_scope": "gpu",  # the old jobs were started by hand
    }


def verdicts(play):
    return [node["verdict"] for node in play.report["nodes"]]


def test_by_default_a_bad_node_does_not_stop_the_rest(ansible, jobs):
    play = ansible("reset.yml", "-l", "gpu-nodes").failed("foreign_holder", "unreachable")

    assert not any(alive(*jobs))
    assert verdicts(play) == ["ok", "failed", "ok", "ok", "unreachable"] and not play.report["ok"]
    assert play.output.count("reset FAILED. Nodes: 3 ok, 1 failed, 1 unreachable.") == 1
    summary = (play.reports / "reset.md").read_text()
    assert "| pve5 | unreachable | unreachable |" in summary and "| pve2 | failed | foreign_holder |" in summary


def test_a_run_that_reaches_no_node_still_reports(ansible):
    assert verdicts(
        ansible("redeploy.yml", "-l", "pve5", gpu_deploy_files=[{"src": __file__, "dest": "/a"}]).failed("unreachable")
    ) == ["unreachable"]


def test_rolling_stops_after_the_batch_that_passes_the_failure_limit(ansible, lab, jobs):
    describe(lab, gpu_fleet_mode="rolling", gpu_fleet_batch="2")

    play = ansible("reset.yml").failed("foreign_holder", "halted")
    assert alive(*jobs) == [False, False, True, True]
    assert verdicts(play) == ["ok", "failed", "halted", "halted", "halted"]

    play = ansible("reset.yml", gpu_fleet_max_failures=1).failed("foreign_holder", "unreachable")
    assert not any(alive(*jobs)) and verdicts(play) == ["ok", "failed", "ok", "ok", "unreachable"]


def test_a_bad_release_stops_at_the_first_batch(ansible, containers, jobs, project):
    play = ansible("redeploy.yml", "-l", HEALTHY, **{**project, "gpu_job_command": "exit 3"}, gpu_fleet_mode="rolling")

    play.failed("job_exited", "halted")
    assert alive(*jobs) == [False, True, True, True] and verdicts(play) == ["failed", "halted", "halted"]
    assert containers[2].run("test -e /srv/train", check=False).returncode


def test_together_stops_nothing_until_every_node_is_ready(ansible, jobs, project):
    together = {**project, "gpu_fleet_mode": "together"}

    blocked = ansible("redeploy.yml", "-l", "pve1,pve2", **together).failed("foreign_holder", "halted")
    missing = ansible("reset.yml", "-l", "pve1,pve5", **together).failed("unreachable", "halted")

    assert all(alive(*jobs))
    assert verdicts(blocked) == ["halted", "failed"] and verdicts(missing) == ["halted", "unreachable"]


def test_together_starts_nothing_until_every_node_is_clean(ansible, lab, containers, project):
    train(containers[0])
    train(containers[2], "--stuck")

    play = ansible(
        "redeploy.yml", "-l", "pve1,pve3", **project, gpu_fleet_mode="together", gpu_reset_grace=0, gpu_reset_timeout=1
    )

    play.failed("unkillable", "halted")
    assert not containers[0].find("train.py") and lab["pve1"].used_mib() == [0]


def test_together_gives_ranks_and_restarts_all_when_one_must(ansible, containers, jobs, project):
    members = [containers[0], containers[2], containers[3]]
    together = {**project, "gpu_fleet_mode": "together"}

    # One fork: a rank that waited for the others before they were started would never be done.
    ansible("redeploy.yml", "-l", HEALTHY, "--forks", "1", **together).passed()

    address = members[0].config.split("ip=")[1].split("/")[0]
    for rank, container in enumerate(members):
        assert f"rank {rank} of 3 at {address}\n" in container.read("/var/log/gpuops/train/latest.log")
        assert not container.find(TRAIN)
    ranks = [container.find("train.py")[0] for container in members]
    assert not ansible("redeploy.yml", "-l", HEALTHY, **together).passed().changed and all(alive(*ranks))

    members[1].run("systemctl stop gpuops-job-train")
    ansible("redeploy.yml", "-l", HEALTHY, **together).passed()
    assert not any(alive(*ranks)) and all(container.find("train.py") for container in members)


def test_a_node_that_waits_for_its_job_does_not_hold_up_the_start_on_another(ansible, lab, containers, project):
    hosts = {"pve1": {"gpu_containers": [201]}, "pve3": {"gpu_containers": [203], "gpu_job_smoke": "true"}}
    lab.write_inventory(lab.folder / "mixed.yml", hosts)
    command = "until [ -e /root/all-up ]; do sleep 0.1; done; exec python3 train.py"
    members = [containers[0], containers[2]]

    play = ansible.start("redeploy.yml", **{**project, "gpu_job_command": command})
    wait_for(lambda: all(each.find("/root/all-up") for each in members), 120)
    for each in members:
        each.write("/root/all-up", "")

    play.passed()
    assert [lab[name].used_mib() for name in hosts] == [[1024], [1024]]


def test_fleet_settings_that_differ_between_nodes_stop_the_run(ansible, lab, jobs):
    hosts = {"pve1": {"gpu_containers": [201]}, "pve3": {"gpu_containers": [203], "gpu_fleet_mode": "rolling"}}
    lab.write_inventory(lab.folder / "mixed.yml", hosts)

    assert "differ between nodes" in ansible("reset.yml").failed("halted").output
    assert all(alive(*jobs))


def test_the_role_honours_the_fleet_mode_or_refuses_it(ansible, jobs, tmp_path):
    (tmp_path / "own.yml").write_text("- {hosts: all, gather_facts: false, roles: [gpuops.proxmox.gpu_reset]}\n")

    ansible(tmp_path / "own.yml", "-l", "pve1,pve5", gpu_fleet_mode="together").failed("halted", "unreachable")
    ansible(tmp_path / "own.yml", "-l", HEALTHY, gpu_fleet_mode="rolling").failed("halted")

    assert all(alive(*jobs))


def test_ranks_whose_new_code_fails_on_one_node_all_go_back(ansible, containers, project, tmp_path):
    members, together = [containers[0], containers[2]], {**project, "gpu_fleet_mode": "together"}
    ansible("redeploy.yml", "-l", "pve1,pve3", **together).passed()
    first = members[0].run("readlink /srv/train/current").stdout
    (tmp_path / "new.py").touch()
    together["gpu_job_command"] = '[ "$NODE_RANK" = 0 ] && exec python3 train.py'

    play = ansible("redeploy.yml", "-l", "pve1,pve3", **together, gpu_rollback_auto=True).failed("job_exited", "halted")

    for rank, container in enumerate(members):
        assert container.run("readlink /srv/train/current").stdout == first and container.find("train.py")
        assert f"rank {rank} of 2 at " in container.read("/var/log/gpuops/train/latest.log")
    assert [node["containers"][0]["rolled_back_to"] for node in play.report["nodes"]] == [1, 1]


def test_a_loading_jobs_log_is_shown_while_the_play_waits_for_it(ansible, lab, containers, project):
    command = "echo loading with $HUB; until [ -e /root/go ]; do sleep 0.1; done; exec python3 train.py"
    variables = {**project, "gpu_job_command": command, "gpu_job_env": {"HUB": "Zq81mmT0pLxv44"}}

    play = ansible.start("redeploy.yml", "-l", "pve1", env={"PYTHONUNBUFFERED": ""}, **variables)
    wait_for(lambda: "pve1 201 | loading with ***" in play.reports.with_name("output").read_text(), 120)
    containers[0].write("/root/go", "")

    play.passed()
    assert lab["pve1"].run("ls /run/gpuops").stdout.count(".progress") == 0
