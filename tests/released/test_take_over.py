"""Containers as each release left them, each with a running job and two deployments.

200 runs a git checkout with group-writable modes and a single file, 201 single files alone, and 202 a plain folder.
"""

import pytest

from tests.lab.harness import alive
from tests.released import site
from tests.released.releases import RELEASES, lost

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=str)

VMIDS = [200, 201, 202]
WITHOUT_SETTINGS = {**site.VARIABLES, "gpu_containers": VMIDS}


@pytest.fixture
def files(release):
    return {int(vmid): stored for vmid, stored in release.read("containers.json").items()}


@pytest.fixture
def containers(node, files, tmp_path):
    for version in (1, 2):
        site.write_sources(tmp_path, version)
    for vmid, container in node.containers.items():
        site.put_back(container, files[vmid], "train")
    return list(node.containers.values())


def jobs(containers):
    found = [process for container in containers for process in container.find("python3 job.py")]
    assert len(found) == len(containers)
    return found


def versions(containers):
    return [int(site.log_lines(container)[0].split()[1]) for container in containers]


def test_an_upgrade_alone_reads_all_and_restarts_nothing(containers, files, play, module, node):
    running = jobs(containers)

    status = play("status.yml", **WITHOUT_SETTINGS).passed()
    watch = play("watch.yml", gpu_watch_restarts=1, **WITHOUT_SETTINGS).passed()
    redeploy = play("redeploy.yml", **site.VARIABLES).passed()
    logs = module("pct_logs", containers=VMIDS, logs_run="all").passed()
    ran = module("pct_exec", containers=VMIDS, exec_command="env").passed()

    assert all(alive(*running))
    assert not watch.changed
    assert not redeploy.changed
    assert not [call for call in node.pct_calls() if call[0] == "push"]
    for vmid in VMIDS:
        [job] = status.container(vmid)["jobs"]
        assert (job["name"], job["running"], job["current"], job["started"]["number"]) == ("train", True, 2, 2)
        assert lost(site.deployments_to_report(files[vmid]), job["deployments"]) == []
        assert job["log"]["tail"][-1].startswith("version 2 ")
        assert watch.container(vmid)["verdict"] == "progressing"
        assert redeploy.container(vmid)["verdict"] == "up to date"
        latest = logs.container(vmid)["runs"][0]
        assert (latest["deployment"], latest["outcome"]) == (2, "running")
        assert [log["lines"][0].split()[1] for log in logs.container(vmid)["logs"]] == ["1", "2"]
        assert ran.container(vmid)["exec"]["deployment"] == 2
    assert "***" in logs.output
    assert site.SECRET not in logs.output + ran.output


def test_restart_and_rollback_work(containers, files, play):
    running = jobs(containers)

    play("restart.yml", **WITHOUT_SETTINGS).passed()
    assert not any(alive(*running))
    assert versions(containers) == [2, 2, 2]
    assert site.log_lines(containers[0]) == [f"version 2 token {site.SECRET} arguments ['--rate', '0.1']"]
    fingerprint = site.stored_record(files[201], "run.json")["fingerprint"]
    assert site.record(containers[1], "run.json")["fingerprint"] == fingerprint

    running = jobs(containers)
    play("rollback.yml", **WITHOUT_SETTINGS).passed()
    assert not any(alive(*running))
    assert all(alive(*jobs(containers)))
    assert versions(containers) == [1, 1, 1]
    assert containers[0].read("/srv/single/copy.py") == "VERSION = 1\n"


def test_an_edit_becomes_the_third_deployment_and_the_others_stay_whole(containers, files, play, tmp_path):
    site.write_sources(tmp_path, 3)

    play("redeploy.yml", **site.VARIABLES).passed()

    assert versions(containers) == [3, 3, 3]
    for container in containers:
        deployments = site.record(container, "history.json")["deployments"]
        assert [stored["number"] for stored in deployments] == [1, 2, 3]
        assert lost(site.stored_record(files[container.vmid], "history.json")["deployments"], deployments) == []
