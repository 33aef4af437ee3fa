"""Printed commands are safe to paste, and a run says first what the operator may not expect of it."""

import shlex

import pytest
import yaml

from lab import wait_for
from tests.lab.deploying import DEST, ByModules, current, exists, started_as

TRAINER = ["python3", "job.py", "--"]


@pytest.fixture
def project(module, tmp_path):
    return ByModules(module, tmp_path, command=TRAINER, resume_args="--resume")


@pytest.fixture
def play(lab, ansible, project):
    """Runs a playbook from the project's folder, with the project's settings and these variables in the inventory."""

    def run(playbook, *arguments, **variables):
        own = {"gpu_containers": [200], "gpu_deploy_src": ".", "gpu_deploy_dest": DEST, "gpu_job_settle": 0}
        own |= {"gpu_job_command": TRAINER, "gpu_job_resume_args": "--resume"}
        lab.write_inventory(lab.folder / "inventory.yml", {"pve1": {**own, **variables}})
        return ansible(playbook, *arguments, cwd=project.folder)

    return run


@pytest.fixture
def paste(ansible, project):
    def run(printed_by, command):
        program, *words = shlex.split(command)
        assert program == "ansible-playbook" and command in printed_by.output
        return ansible(*words, cwd=project.folder)

    return run


def start_other(project, **options):
    command = ["python3", "job.py", "--tag", "is-other", "--"]
    project.redeploy(job_name="other", dest="/opt/other", command=command, **options).passed()


def other(container):
    return [each for each in container.find("--tag is-other") if each.title.startswith("python")]


def cautions(call):
    return " ".join(each["text"] for each in call.passed().container().get("cautions", []))


def test_the_printed_rollback_resumes_with_the_runs_arguments(project, play, paste, node):
    arguments = ["--name", "two words", "--template", "{{ 6 * 7 }}"]
    project.redeploy(extra_args=arguments)
    project.write("model.py", "import argprase\n")
    failed = play("redeploy.yml", "-e", "gpu_job_extra_args=--lr=9").failed("job_exited")

    paste(failed, failed.container()["rollback_command"]).passed()

    started = started_as(node[200])
    assert (started["version"], started["argv"]) == (1, ["--", *arguments, "--resume"])


def test_the_advice_for_a_crashed_job_restarts_that_job_and_no_other(project, play, paste, node):
    project.redeploy()
    (trainer,) = node[200].find("python3 job.py --")
    start_other(project, scope="job", extra_args="--lr 0.1")
    node[200].run("systemctl kill -s KILL gpuops-job-other")
    wait_for(lambda: not other(node[200]), what="the crash")
    watch = play("watch.yml").failed("job_crashed")

    (command,) = watch.failures[0]["commands"]
    paste(watch, command).passed()

    assert trainer.alive() and other(node[200])[0].command.endswith("-- --lr 0.1 --resume")


def test_a_start_says_that_it_drops_the_last_runs_arguments(project):
    project.redeploy(extra_args="--lr 0.1")

    assert "drops the last run's arguments: --lr 0.1" in cautions(project.restart())
    assert cautions(project.restart(extra_args="--lr 0.2")) == ""


def test_a_start_says_that_it_does_not_resume(project):
    assert cautions(project.redeploy()) == ""
    project.edit(2)
    assert "does not resume" in cautions(project.redeploy())
    project.edit(3)
    assert cautions(project.redeploy(extra_args="--resume")) == ""


def test_a_start_says_that_a_finished_run_is_run_again(project):
    options = {"command": ["python3", "model.py"], "resume_args": None, "gpus": 0, "job_settle": 1}
    project.redeploy(**options)

    assert "has finished with this code and these settings" in cautions(project.redeploy(**options))


def test_the_recipe_for_an_ignored_env_file_brings_it_to_the_job(project, node):
    project.write(".gitignore", ".env\n")
    project.write(".env", "DATA=/mnt/data\n")
    project.commit()

    advice = cautions(project.redeploy())
    assert "Git ignores .env" in advice and not exists(node[200], f"{DEST}/current/.env")

    entry = yaml.safe_load(advice[advice.index("{") : advice.index("}") + 1])
    assert ".env" not in cautions(project.redeploy(shared=[".env"], files=[entry]))
    assert node[200].read(f"{DEST}/current/.env") == "DATA=/mnt/data\n"


def test_a_fetch_leaves_out_the_env_file_that_was_deployed(project, module, node, tmp_path):
    project.write(".env", "TOKEN=made-up\n")
    project.redeploy(shared=["out", ".env"], files=[{"src": ".env", "dest": f"{DEST}/shared/.env"}])
    node[200].run(f"echo 7 >{DEST}/shared/out/step; touch -d yesterday {DEST}/shared/out/step")

    module("pct_fetch", fetch_dest=tmp_path / "copies").passed()

    assert [path.name for path in (tmp_path / "copies/pve1/200/train").iterdir()] == ["out"]


def test_the_vaults_password_stays_behind_and_that_restarts_no_job(project, play, node):
    project.write("vault-password", "made up for this test\n")
    project.redeploy()
    (trainer,), vault = node[200].find("python3 job.py --"), "--vault-password-file=vault-password"

    play("redeploy.yml", vault).passed()
    assert trainer.alive()

    project.edit(2)
    assert "vault-password is not shipped" in play("redeploy.yml", vault).passed().output
    assert not exists(node[200], f"{current(node[200])}/vault-password")


def test_fetched_results_in_the_source_make_no_new_release(project, play, node):
    project.redeploy(shared=["checkpoints"])
    node[200].run(f"echo 7 >{DEST}/shared/checkpoints/step; touch -d yesterday {DEST}/shared/checkpoints/step")
    play("fetch.yml").passed()
    assert (project.folder / "results/pve1/200/train/checkpoints/step").exists()

    redeploy = play("redeploy.yml", gpu_deploy_shared=["checkpoints"]).passed()

    assert redeploy.container()["verdict"] == "up to date"
