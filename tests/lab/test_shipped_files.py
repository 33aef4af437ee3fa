"""Which of a project's files reach the job, and come back from it."""

import pytest
import yaml

from tests.lab.deploying import DEST, ByModules, current, exists, notes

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


def test_the_recipe_for_an_ignored_env_file_brings_it_to_the_job(project, node):
    project.write(".gitignore", ".env\n")
    project.write(".env", "DATA=/mnt/data\n")
    project.commit()

    advice = notes(project.redeploy())
    assert "Git ignores .env" in advice and not exists(node[200], f"{DEST}/current/.env")

    entry = yaml.safe_load(advice[advice.index("{") : advice.index("}") + 1])
    assert ".env" not in notes(project.redeploy(shared=[".env"], files=[entry]))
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
