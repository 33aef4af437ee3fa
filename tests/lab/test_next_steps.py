"""Printed commands are safe to paste."""

import shlex

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, ByModules, started_as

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


def test_the_printed_rollback_resumes_with_the_runs_arguments(project, play, paste, node):
    arguments = ["--name", "two words", "--template", "{{ 6 * 7 }}"]
    project.redeploy(extra_args=arguments)
    project.write("model.py", "import argprase\n")
    failed = play("redeploy.yml", "-e", "gpu_job_extra_args=--lr=9 gpu_job_resume=true").failed("job_exited")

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
