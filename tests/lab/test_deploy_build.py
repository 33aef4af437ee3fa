"""gpu_deploy_build: when it runs, what becomes of its work, and the manual's two recipes."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from lab import wait_for
from lab.common import REPOSITORY
from tests.lab.deploying import (
    DEST,
    JOB,
    ByModules,
    as_release,
    current,
    exists,
    leftovers,
    notes,
    releases,
    started_as,
    the_job,
)

UV = Path(sys.executable).with_name("uv")
PIP_RECIPE = "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"
UV_RECIPE = "uv sync --locked"
WHEEL = "wheels/tiny-1.0-py3-none-any.whl"
PYPROJECT = f"""\
[project]
name = "demo"
version = "1"
requires-python = ">=3.9"
dependencies = ["tiny"]

[tool.uv.sources]
tiny = {{ path = "{WHEEL}" }}
"""


def depend_on_a_wheel(project):
    """The containers have no network, so the job's one dependency travels with the source."""
    project.write("job.py", f"import tiny\n{JOB}")
    (project.folder / WHEEL).parent.mkdir()
    with zipfile.ZipFile(project.folder / WHEEL, "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        wheel.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")


def test_the_manual_gives_the_recipes_that_are_tested():
    manual = (REPOSITORY / "docs/deploying.md").read_text()
    assert f"gpu_deploy_build: {PIP_RECIPE}\n" in manual and f"gpu_deploy_build: {UV_RECIPE}\n" in manual


def test_the_recipe_for_pip(ansible, node, tmp_path):
    container = node[201]
    project = as_release(ansible, tmp_path, gpu_containers=[201], gpu_job_user="trainer", gpu_job_venv=".venv")
    depend_on_a_wheel(project)
    project.write("requirements.txt", "--no-index\n--find-links wheels\ntiny\n")

    slow_enough_to_show = f"sleep 7 & {PIP_RECIPE} && wait"

    play = project("redeploy.yml", gpu_deploy_build=slow_enough_to_show, gpu_deploy_check="python -c 'import tiny'")

    assert "building for" in play.passed().output
    assert started_as(container)["uid"] == 1000
    assert container.run(f"stat -c %U {DEST}/current/.venv").stdout == "trainer\n"


def test_the_recipe_for_uv(module, node, tmp_path):
    container = node[200]
    project = ByModules(module, tmp_path, build=UV_RECIPE, venv=".venv", user="trainer", keep=1, env={"UV_OFFLINE": 1})
    depend_on_a_wheel(project)
    project.write("pyproject.toml", PYPROJECT)
    lock = [UV, "lock", "--offline", "--no-config", "--no-cache", "--python", sys.executable]
    subprocess.run(lock, cwd=project.folder, env={"PATH": os.environ["PATH"]}, check=True, capture_output=True)
    install = [*container.enter(), "/usr/bin/install", "/dev/stdin", "/usr/local/bin/uv"]
    subprocess.run(install, input=UV.read_bytes(), check=True, capture_output=True)
    built = []

    for version in (1, 2, 3):
        project.edit(version)
        project.redeploy().passed()
        built.append(current(container))

    assert started_as(container)["version"] == 3
    assert set(releases(container)) == set(built[1:])


def test_it_runs_once_per_release_as_the_user_while_the_old_run_lives(module, node, tmp_path):
    container = node[200]
    build = 'echo "$(id -un) $PWD $MODE $(pgrep -fc "^python3 job.py" || :)" >>/tmp/builds; echo new >lock; touch made'
    project = ByModules(module, tmp_path, build=build, check="test -e made", user="trainer", env={"MODE": "fast"})
    project.write("lock", "old\n")
    assert project.redeploy().passed().container()["built"]
    first, job = current(container), the_job(container)

    assert not project.redeploy().passed().changed and job.alive()
    project.restart()
    project.edit(2)
    assert project.deploy(check_mode=True).passed().changed
    project.deploy(command=None, build=None).passed()  # the recorded job carries on, with its build
    second = current(container)
    project.redeploy(deployment="previous").passed()

    assert container.read("/tmp/builds") == f"trainer {first} fast 0\ntrainer {second} fast 1\n"

    project.edit(1)
    project.redeploy(build="touch made other").passed()

    assert started_as(container)["cwd"] == f"{first}.2" and not exists(container, f"{first}/other")

    container.run(f"rm {first}.2/made")
    project.call("pct_gpu_reset").passed()
    project.deploy(build="touch made other").passed()

    assert current(container) == f"{first}.3" and exists(container, f"{first}.3/made")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"build": "touch half; echo no such package; false | cat"}, "exited with 1"),
        ({"build": "echo no such package; sleep 600", "build_timeout": 1}, "did not end within 1 s"),
    ],
)
def test_a_failed_build_stops_nothing_and_leaves_nothing(module, node, tmp_path, options, said):
    container, project = node[200], ByModules(module, tmp_path)
    project.redeploy().passed()
    first, job = current(container), the_job(container)

    call = project.redeploy(**options).failed("build_failed")

    assert said in call.failures[0]["seen"] and call.container()["log"]["tail"] == ["no such package"]
    assert job.alive() and releases(container) == [current(container)] == [first]
    assert not call.changed and not container.find("sleep 600") and leftovers(node, container) == []


def test_a_build_that_was_cut_off_is_never_taken_for_done(module, node, tmp_path):
    container = node[200]
    project = ByModules(module, tmp_path, build="touch half; [ -e /root/go ] || sleep 600; touch whole", keep=1)
    call = module.start("pct_deploy", folder=project.folder, **project.options)
    wait_for(lambda: container.find("sleep 600") and container.run(f"ls {DEST}/*/*/half", check=False).stdout)
    call.kill().wait()
    container.run(f"kill {' '.join(str(process.pid) for process in container.find('sleep 600'))}", check=False)
    wait_for(lambda: not container.find("sleep 600"))
    (cut_off,) = releases(container)
    container.write("/root/go", "")

    project.deploy().passed()

    assert current(container) != cut_off and exists(container, f"{DEST}/current/whole")
    project.edit(2)
    assert project.deploy().passed().container()["pruned"] == [cut_off]


def test_pruning_leaves_only_what_was_written_after_the_build(module, node, tmp_path):
    container = node[200]
    project = ByModules(module, tmp_path, build="mkdir out; echo 0 >out/db; echo new >lock; rm extra", keep=1)
    project.write("lock", "old\n")
    project.write("extra", "")
    writes = ["mkdir .venv; touch .venv/CACHEDIR.TAG .venv/lib", "touch -d 2001-01-01 out/model.pt", "echo 1 >>out/db"]
    shipped, said = [], ""

    for version, write in enumerate([*writes, ":", ":"]):
        project.edit(version)
        said += notes(project.deploy().passed())
        shipped.append(current(container))
        container.run(f"cd {DEST}/current; {write}")

    assert set(releases(container)) == set(shipped[1:])
    left = container.run(f"find {shipped[1]} {shipped[2]} ! -type d").stdout.split()
    assert left == [f"{shipped[1]}/out/model.pt", f"{shipped[2]}/out/db"]
    assert said.count("stays: out/model.pt") == said.count("stays: out/db") == 1


def test_single_files_cannot_be_built(module, tmp_path):
    files = [{"src": "job.py", "dest": "/root/job.py"}]
    ByModules(module, tmp_path, src=None, dest=None, files=files, build="make").deploy().failed("bad_input")
