"""restart.yml and rollback.yml, run by someone who has no checkout."""

import shlex
import shutil
import subprocess

from lab.common import REPOSITORY
from tests.lab.deploying import (
    DEST,
    JOB,
    STATE,
    Project,
    as_release,
    current,
    jobs,
    notes,
    pushes,
    releases,
    single_files,
    started_as,
    the_job,
)
from tests.lab.harness import alive, start


def test_restart_and_rollback_need_only_what_the_container_recorded(ansible, lab, node, both, tmp_path):
    project = as_release(ansible, tmp_path, gpu_job_user="trainer", gpu_job_env={"SEED": "one"})
    revision = project.commit()
    project("deploy.yml", gpu_job_command=["python3", "job.py", "--", "first"]).passed()
    first = current(both[0])
    project.edit(2)
    project("redeploy.yml", gpu_job_user="root", gpu_job_env={"SEED": "two"}).passed()
    project.edit("1 / 0")
    failed = project("redeploy.yml").failed("job_exited")
    shutil.rmtree(project.folder)
    sent = pushes(node)

    printed = failed.container(201)["rollback_command"]
    assert printed in failed.output
    pasted = subprocess.run(
        [*shlex.split(printed), "-e", "gpu_job_settle=0"],
        cwd=REPOSITORY,
        env=lab.ansible_env(),
        input="",
        capture_output=True,
        text=True,
        check=False,
    )

    assert pasted.returncode == 0, pasted.stdout + pasted.stderr
    assert started_as(both[1]) == {"version": 2, "argv": [], "cwd": current(both[1]), "uid": 0}
    assert jobs(both[0]) == []

    ansible("rollback.yml", gpu_rollback_to=revision[:8], gpu_deploy_keep=1, gpu_job_settle=0).passed()

    old = [the_job(each) for each in both]
    for container, job in zip(both, old):
        assert started_as(container) == {"version": 1, "argv": ["--", "first"], "cwd": first, "uid": 1000}
        assert "SEED=one\0" in container.read(f"/proc/{job.pid}/environ")
        assert current(container) == first and len(releases(container)) == 3

    ansible("rollback.yml").failed("no_deployment")
    assert alive(*old) == [True, True]

    ansible("restart.yml", gpu_job_extra_args="--resume 'last one'", gpu_job_settle=0).passed()

    assert alive(*old) == [False, False]
    assert [started_as(each)["argv"] for each in both] == [["--", "first", "--resume", "last one"]] * 2
    assert "--resume" not in both[0].read(f"{STATE}/history.json")
    assert pushes(node) == sent


def test_rollback_brings_back_files_that_were_never_deployed(ansible, both, tmp_path):
    project = Project(ansible, tmp_path, gpu_deploy_files=single_files("/root"), gpu_reset_scope="gpu")
    for container in both:
        container.write("/root/job.py", JOB)
        container.write("/root/model.py", "VERSION = 'by hand'\n", 0o600)
        start(container, "python3 -u /root/job.py")
    project("redeploy.yml").passed()
    assert [started_as(each)["version"] for each in both] == [1, 1]
    both[1].write("/root/model.py", "VERSION = 'hot fix'\n", 0o600)
    both[1].run("rm /root/job.py")

    restart = project("restart.yml", gpu_only=[201]).passed()

    assert started_as(both[1])["version"] == "hot fix" and "edited in the container" in notes(restart, 201)

    project("redeploy.yml").passed()

    assert started_as(both[1])["version"] == 1

    project("rollback.yml").passed()

    assert [started_as(each)["version"] for each in both] == ["by hand", "hot fix"]
    assert both[0].run("stat -c %a /root/model.py").stdout == "600\n"


def test_a_lost_release_or_record_is_refused_while_the_job_runs(ansible, both, tmp_path):
    project = as_release(ansible, tmp_path)
    project("deploy.yml").passed()
    first = current(both[0])
    project.edit(2)
    project("redeploy.yml").passed()
    running = [the_job(each) for each in both]
    both[0].run(f"rm -r {first}")
    both[1].run(f"truncate -s 50 {STATE}/history.json")

    play = ansible("rollback.yml").failed()

    assert (play.codes(200), play.codes(201)) == ({"no_deployment"}, {"bad_record"})
    assert alive(*running) == [True, True]
    assert both[0].read(f"{DEST}/current/model.py") == "VERSION = 2\n"
