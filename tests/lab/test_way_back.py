"""The way back to a deployment that worked, resuming a run, and the record of each run."""

import json
import uuid

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import Request

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.deploying import DEST, STATE, UNIT, as_release, current, exists, releases, started_as
from tests.lab.harness import TRAIN
from tests.lab.starting import main_pid, proved, start_job
from tests.lab.watching import await_end, resume
from tests.released import site

COMMAND = ["python3", "job.py", "--"]


@pytest.fixture
def deploy(module, ansible, tmp_path):
    """Ships a version of the project and switches to it."""
    project = as_release(ansible, tmp_path)

    def ship(version, **options):
        project.edit(version)
        return module("pct_deploy", folder=project.folder, src=".", dest=DEST, command=COMMAND, **options).passed()

    return ship


def replace(module, purpose, **options):
    request = Request(uuid.uuid4().hex, purpose)
    return module("pct_job", containers=[{"vmid": 200, "job_settle": 0, **options}], request=request)


def test_bad_deploys_never_prune_the_last_good_release_and_a_rollback_skips_them(module, node, deploy):
    container = node[200]
    deploy(1, keep=2)
    start_job(module).passed()
    good = current(container)
    module("pct_gpu_reset").passed()

    for attempt in range(6):
        deploy(f"{attempt} / 0", keep=2)
        assert start_job(module).failed("job_exited").container()["rollback_to"] == 1

    assert good in releases(container) and len(releases(container)) == 3
    assert proved(container) == {1: True, 6: False, 7: False}

    module.deploy_and_start(deployment="previous", job_settle=0).passed()

    assert (started_as(container)["version"], current(container)) == (1, good)


def test_a_failed_smoke_test_counts_against_the_deployment(module, node, deploy):
    deploy(1, smoke="false")

    call = start_job(module, state="tested").failed("smoke_failed")

    assert proved(node[200]) == {1: False} and call.container()["rollback_to"] is None


def test_resume_arguments_go_to_a_restart_and_not_to_a_first_start(module, node, deploy):
    deploy(1, resume_args="--resume 'last one'")

    def argv_after(purpose, **options):
        replace(module, purpose, deployment="current", **options).passed()
        return started_as(node[200])["argv"][1:]

    assert argv_after("rollback") == []
    assert argv_after("restart", resume_args="--newer") == ["--resume", "last one"]
    assert argv_after("restart", extra_args=["--lr", "2"]) == ["--lr", "2", "--resume", "last one"]
    assert argv_after("restart", resume_args=[]) == ["--lr", "2"]
    assert argv_after("restart", extra_args=[]) == ["--resume", "last one"]


def test_a_resume_starts_what_ran_with_its_arguments_and_leaves_a_later_deploy_current(module, node, deploy):
    container = node[200]
    deploy(1, resume_args="--resume")
    start_job(module, extra_args="--lr 2", devices=[1]).passed()
    deploy(2, resume_args="--other", smoke="false")
    later = current(container)

    for _again in range(2):
        container.run(f"systemctl kill -s KILL {UNIT}")
        await_end(container)
        resume(module, watch_restarts=5).passed()

        assert (started_as(container)["version"], started_as(container)["argv"]) == (1, ["--", "--lr", "2", "--resume"])
    assert node.used_mib()[:2] == [0, 1024] and current(container) == later


def test_restart_can_start_what_is_running_although_something_newer_was_deployed(module, ansible, node, deploy):
    container = node[200]
    deploy(1, resume_args="--resume")
    start_job(module).passed()
    old = main_pid(container)
    deploy(2)

    ansible("restart.yml", gpu_only=[200], gpu_restart_deployment="running", gpu_job_settle=0).passed()

    assert main_pid(container) != old
    assert (started_as(container)["version"], started_as(container)["argv"]) == (1, ["--", "--resume"])


def test_a_run_of_release_1_0_0_stays_proved_and_listed_after_the_next_start(module, node):
    container = node[200]
    site.put_back(
        container, json.loads((REPOSITORY / "tests/released/1.0.0/containers.json").read_text())["200"], "train"
    )
    before = module("pct_logs").passed().container()["runs"]
    container.run(f"systemctl kill -s KILL {UNIT}")
    wait_for(lambda: exists(container, f"{STATE}/job.exit"))

    start_job(module, command="false").failed("job_exited")

    after = {listed["log"]: listed for listed in module("pct_logs").passed().container()["runs"]}
    (was_running,) = [after[listed["log"]] for listed in before if listed["outcome"] == "running"]
    assert (was_running["deployment"], was_running["outcome"]) == (2, "crashed") and "KILL" in was_running["detail"]
    assert len(after) == len(before) + 1 and proved(container) == {1: None, 2: True, 3: False}


def test_a_restart_says_which_settings_it_ignores(module, node, deploy):
    deploy(1, env={"HF_TOKEN": "the-old-secret", "SEED": 1})

    given = {
        "deployment": "current",
        "command": COMMAND,
        "env": {"HF_TOKEN": "the-new-secret", "SEED": 1},
        "venv": "/v",
    }

    call = module("pct_deploy", state="staged", restart="always", **given).passed()
    start_job(module, **given).passed()

    (note,) = call.container()["notes"]
    assert "gpu_job_venv, gpu_job_env (HF_TOKEN)." in note and "-secret" not in call.output
    assert "HF_TOKEN=the-old-secret" in node[200].read(f"/proc/{main_pid(node[200])}/environ")


def test_each_run_is_recorded_with_how_it_ended(module, node):
    container = node[200]

    def run(*arguments, **options):
        extra_args = list(arguments) or None
        return start_job(module, command=["python3", TRAIN], extra_args=extra_args, resume=False, **options).passed()

    def await_end():
        wait_for(lambda: exists(container, f"{STATE}/job.exit"))

    run("--steps", "3", operator="ann")
    await_end()
    run()
    container.run(f"kill -9 {main_pid(container)}")
    await_end()
    run("--checkpoint", "/tmp/saved")
    container.run(f"systemctl stop {UNIT}")
    run()
    module("pct_gpu_reset", operator="bob").passed()
    run()
    container.stop()
    container.start()
    assert "rebooted" in [listed["outcome"] for listed in module("pct_logs").passed().container()["runs"]]
    run()
    container.run("systemctl poweroff", check=False)
    wait_for(lambda: not container.running())
    container.stop()
    container.start()
    run()

    runs = sorted(module("pct_logs").passed().container()["runs"], key=lambda listed: listed["number"])

    outcomes = ["finished", "crashed", "stopped", "stopped", "rebooted", "rebooted", "running"]
    assert [listed["outcome"] for listed in runs] == outcomes
    assert (runs[0]["by"], runs[0]["arguments"], runs[0]["deployment"]) == ("ann", "--steps 3", 1)
    assert "KILL" in runs[1]["detail"] and "systemctl" in runs[2]["detail"] and "bob" in runs[3]["detail"]
    record = runs[0]["log"].removesuffix(".log") + ".json"
    assert container.run(f"cat {record}", user="trainer", check=False).returncode != 0, "it holds the environment"
