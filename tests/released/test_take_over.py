"""Containers as release 1.0.0 left them, each with a running job and two deployments.

200 runs a git checkout with group-writable modes and a single file, 201 single files alone, and 202 a plain folder.
"""

import json
from pathlib import Path

import jsonschema
import pytest

from tests.lab.harness import alive
from tests.released import site

STORED = Path(__file__).with_name("1.0.0")
FILES = json.loads((STORED / "containers.json").read_text())
OFFERED = json.loads((STORED / "offered.json").read_text())
RELEASED_SCHEMA = jsonschema.Draft202012Validator(json.loads((STORED / "report.schema.json").read_text()))
FINGERPRINT_OF_201 = "f898137ebdc7fa30035ca28f4eed5da4af81c7f4bb702709a91be0dae1b0f972"


@pytest.fixture
def containers(node, tmp_path):
    for version in (1, 2):
        site.write_sources(tmp_path, version)
    for vmid, container in node.containers.items():
        site.put_back(container, FILES[str(vmid)])
    return list(node.containers.values())


@pytest.fixture
def play(ansible, tmp_path):
    """Runs a playbook that has to pass, and to write a report which a reader of 1.0.0's reports accepts."""

    def run(playbook, **variables):
        done = ansible(playbook, cwd=tmp_path, **{**site.VARIABLES, **variables}).passed()
        RELEASED_SCHEMA.validate(done.report)
        assert site.SECRET not in done.output + json.dumps(done.report)
        return done

    return run


def jobs(containers):
    found = [process for container in containers for process in container.find("python3 job.py")]
    assert len(found) == len(containers)
    return found


def versions(containers):
    return [int(site.log_lines(container)[0].split()[1]) for container in containers]


def test_status_reads_them_without_their_settings(containers, play):
    status = play("status.yml", gpu_containers=[200, 201, 202])

    for container in containers:
        [job] = status.container(container.vmid)["jobs"]
        assert (job["name"], job["running"], job["current"], job["started"]["number"]) == ("train", True, 2, 2)
        assert [(stored["number"], stored["by"]) for stored in job["deployments"]] == [
            (1, "earlier@site"),
            (2, "earlier@site"),
        ]
        assert job["log"]["tail"][-1].startswith("version 2 ")


def test_an_unchanged_redeploy_restarts_nothing(containers, play, node):
    running = jobs(containers)

    redeploy = play("redeploy.yml")

    assert all(alive(*running)) and not redeploy.changed
    assert [redeploy.container(container.vmid)["verdict"] for container in containers] == ["up to date"] * 3
    assert not [call for call in node.pct_calls() if call[0] == "push"]


def test_restart_and_rollback_work(containers, play):
    running = jobs(containers)

    play("restart.yml", gpu_containers=[200, 201, 202])
    assert not any(alive(*running)) and versions(containers) == [2, 2, 2]
    assert site.log_lines(containers[0]) == [f"version 2 token {site.SECRET} arguments ['--rate', '0.1']"]
    assert site.record(containers[1], "run.json")["fingerprint"] == FINGERPRINT_OF_201

    running = jobs(containers)
    play("rollback.yml", gpu_containers=[200, 201, 202])
    assert not any(alive(*running)) and all(alive(*jobs(containers))) and versions(containers) == [1, 1, 1]
    assert containers[0].read("/srv/single/copy.py") == "VERSION = 1\n"


def test_an_edit_becomes_the_third_deployment(containers, play, tmp_path):
    site.write_sources(tmp_path, 3)

    play("redeploy.yml")

    assert versions(containers) == [3, 3, 3]
    for container in containers:
        assert [stored["number"] for stored in site.record(container, "history.json")["deployments"]] == [1, 2, 3]


def test_the_modules_take_their_options_and_return_their_values(containers, module, tmp_path):
    def keys_returned(name, **given):
        """Every released option is passed, as null unless it is given."""
        options = {**dict.fromkeys(OFFERED["module_options"][name].keys() - {"state", "restart"}), **given}
        call = module(name, folder=tmp_path, **{**options, "containers": [site.VARIABLES["gpu_containers"][2]]})
        return call.passed().container(202).keys()

    def documented(name, *on_failure_only):
        return OFFERED["return_values"][name]["containers"].keys() - set(on_failure_only)

    assert keys_returned("pct_gpu_info", jobs=True) >= documented("pct_gpu_info")
    assert keys_returned("pct_gpu_reset") >= documented("pct_gpu_reset")
    site.write_sources(tmp_path, 3)
    assert keys_returned("pct_deploy", restart="changed", keep=2) >= documented("pct_deploy", "log")
    assert keys_returned("pct_job", job_settle=0) >= documented("pct_job", "log")


def test_their_logs_are_read_and_commands_run_as_their_jobs(containers, module):
    everywhere = {"containers": [200, 201, 202]}
    logs = module("pct_logs", logs_run="all", **everywhere).passed()
    ran = module("pct_exec", exec_command="env", **everywhere).passed()

    for container in containers:
        latest = logs.container(container.vmid)["runs"][0]
        assert (latest["deployment"], latest["outcome"]) == (2, "running")
        assert logs.container(container.vmid)["logs"][-1]["lines"][0].startswith("version 2")
        assert ran.container(container.vmid)["exec"]["deployment"] == 2
    assert "***" in logs.output and site.SECRET not in logs.output + ran.output
