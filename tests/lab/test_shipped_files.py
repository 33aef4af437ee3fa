"""Which of a project's files reach the job, and come back from it."""

import pytest
import yaml

from tests.lab.deploying import DEST, ByModules, exists, notes

TRAINER = ["python3", "job.py", "--"]


@pytest.fixture
def project(module, tmp_path):
    return ByModules(module, tmp_path, command=TRAINER, resume_args="--resume", resume=True)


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


def as_before_2_0(container):
    """Gives the releases the modes and records that earlier versions left."""
    records = """sed -i 's/, "selection": 2//; s/, "home": [^]]*]//' .gpuops/*.json"""
    container.run(f"cd {DEST}; {records}; chmod 755 .gpuops releases/* shared; chown root: shared")


def can_read(container, user, path):
    return container.run(f"cat {DEST}/{path}", user=user, check=False).returncode == 0


def test_the_next_deploy_tidies_and_closes_old_releases_and_restarts_no_job(project, play, node):
    container, options = node[200], {"shared": ["out"], "user": "trainer"}
    project.write("secret/vault-password", "made up for this test\n")
    for version in (1, 2):
        project.edit(version)
        project.redeploy(**options).passed()
    container.run(f"echo 7 >{DEST}/shared/out/step")
    as_before_2_0(container)
    (trainer,), paths = container.find("python3 job.py --"), ("current/job.py", "shared/out/step")
    assert all(can_read(container, "nobody", path) for path in paths)

    vault = "--vault-password-file=secret/vault-password"
    tidied = play("redeploy.yml", vault, gpu_deploy_shared=["out"], gpu_job_user="trainer").passed()

    assert trainer.alive() and "secret/vault-password. Replace any password" in notes(tidied)
    assert container.run(f"find {DEST} -name vault-password").stdout == ""
    assert [can_read(container, user, path) for user in ("nobody", "trainer") for path in paths] == [0, 0, 1, 1]

    container.run(f"chmod o+x {DEST}/shared")
    assert project.redeploy(**options).container()["up_to_date"], "also for a play that does not read that file"
    assert can_read(container, "nobody", "shared/out/step")


def test_a_run_is_left_alone_if_an_earlier_version_only_chose_other_files(project, node):
    project.write(".env", "DATA=/mnt/data\n")
    project.write("configs/model.yml", "layers: 2\n")
    project.write(".gitignore", ".env\n")
    # As it was shipped then: with the ignored file, and without the one that /*.yml also took.
    (project.folder / ".gitignore").rename(project.folder.with_name("aside"))
    project.redeploy(shared=["out"], exclude=["model.yml"])
    project.folder.with_name("aside").rename(project.folder / ".gitignore")
    options = {"shared": ["out"], "exclude": ["/*.yml", "/.gitignore"]}

    def is_up_to_date():
        staged = project.deploy(mode={"state": "staged", "restart": "changed"}, check_mode=True, **options)
        return staged.passed().container()["up_to_date"]

    assert not is_up_to_date()
    as_before_2_0(node[200])
    assert is_up_to_date()
    assert "shipped without configs/model.yml" in notes(project.redeploy(**options))
    project.write("new.py", "")
    assert not is_up_to_date()


def test_the_run_of_a_former_user_can_still_reach_its_shared_paths(project, node):
    container = node[200]
    container.run("useradd -U second")
    project.redeploy(shared=["out"], user="trainer")
    container.run(f"echo 7 >{DEST}/shared/out/step")

    project.deploy(shared=["out"], user="second").passed()

    readers = [user for user in ("trainer", "second", "nobody") if can_read(container, user, "shared/out/step")]
    assert readers == ["trainer", "second"]


def test_saved_results_logs_and_reports_in_the_source_make_no_new_release(project, play, node):
    project.redeploy(shared=["checkpoints"])
    node[200].run(f"echo 7 >{DEST}/shared/checkpoints/step; touch -d yesterday {DEST}/shared/checkpoints/step")
    play("logs.yml", "-e", "gpu_logs_dest=results", "-e", "gpu_report_dir=.").passed()
    play("fetch.yml", "-e", "gpu_report_dir=once", "-e", "gpu_fetch_paths=checkpoints").passed()
    assert all(any(project.folder.glob(saved)) for saved in ("results/**/step", "results/**/*.log", "logs.md"))

    redeploy = play("redeploy.yml", gpu_deploy_shared=["checkpoints"]).passed()

    assert redeploy.container()["verdict"] == "up to date"
