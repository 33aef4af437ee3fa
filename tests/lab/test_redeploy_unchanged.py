"""A redeploy of what already runs leaves the run alone, and any other does not."""

import json
from pathlib import Path

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, STATE, ByModules, current, notes, releases, single_files, started_as, the_job
from tests.released import site

LEFT_BY_1_0 = json.loads(Path(site.__file__).with_name("1.0.0").joinpath("containers.json").read_text())


def restarts(project, container, **options):
    before = the_job(container)
    project.redeploy(**options).passed()
    return the_job(container) != before


def await_next_second(container):
    """A run's start is recorded in whole seconds."""
    now = container.run("date +%s").stdout
    wait_for(lambda: container.run("date +%s").stdout != now)


def test_a_run_that_was_resumed_is_left_alone(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path, devices=[0])
    project.redeploy().passed()
    project.restart(extra_args=["--", "--resume"])

    assert not restarts(project, container)
    assert not restarts(project, container, extra_args=["--", "--resume"])
    assert restarts(project, container, extra_args=["--", "--other"])
    assert restarts(project, container, env={"SEED": 2})
    assert started_as(container)["argv"] == []


def test_a_lost_history_does_not_make_other_code_pass_for_the_running_one(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    project.redeploy(extra_args=["--", "--resume"]).passed()
    container.run(f"rm {STATE}/history.json")
    await_next_second(container)
    project.edit(2)
    project.deploy().passed()

    assert restarts(project, container)
    assert started_as(container)["version"] == 2


def test_a_job_may_write_to_the_files_of_its_release(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    for name in ("results.csv", "state.json", "queue/first"):
        project.write(name, "shipped\n")
    project.redeploy().passed()
    first = current(container)
    container.run(f"cd {first}; echo 1,2 >>results.csv; echo rewritten >state.json; rm queue/first")
    job = the_job(container)

    assert not project.deploy().passed().changed
    assert "(results.csv, state.json, queue/first). The job goes on" in notes(project.redeploy().passed())
    assert job.alive() and releases(container) == [first]

    assert restarts(project, container, env={"SEED": 2})
    assert container.read(f"{DEST}/current/results.csv") == "shipped\n"
    assert container.read(f"{first}/results.csv") == "shipped\n1,2\n"


def test_what_the_check_rewrote_is_no_edit(module, node, tmp_path):
    project = ByModules(module, tmp_path, check="echo resolved >lock")
    project.write("lock", "shipped\n")
    project.deploy().passed()
    await_next_second(node[200])
    project.restart()

    assert not restarts(project, node[200])


@pytest.mark.parametrize("files", [[], single_files("/srv/app")], ids=["release", "single files"])
def test_a_run_that_began_on_edited_code_is_replaced(module, node, tmp_path, files):
    container = node[200]
    project = ByModules(module, tmp_path, **({"src": None, "dest": None, "files": files} if files else {}))
    project.redeploy().passed()
    container.run(f"echo 'VERSION = 99' >>{started_as(container)['cwd']}/model.py")
    await_next_second(container)
    project.restart()
    assert started_as(container)["version"] == 99
    project.deploy().passed()

    assert restarts(project, container)
    assert started_as(container)["version"] == 1


@pytest.mark.parametrize("as_files", [False, True], ids=["release", "single files"])
def test_a_run_that_began_on_a_file_with_added_lines_is_replaced(module, node, tmp_path, as_files):
    files = [*single_files("/srv/app"), {"src": "config.yaml", "dest": "/srv/app/config.yaml"}]
    container = node[200]
    project = ByModules(module, tmp_path, **({"src": None, "dest": None, "files": files} if as_files else {}))
    project.write("config.yaml", "epochs: 3\n")
    project.redeploy().passed()
    container.run(f"echo 'lr: 10' >>{started_as(container)['cwd']}/config.yaml")
    await_next_second(container)
    project.restart()

    assert restarts(project, container)
    assert container.read(f"{started_as(container)['cwd']}/config.yaml") == "epochs: 3\n"


def test_a_job_may_append_to_a_single_file(module, node, tmp_path):
    files = [*single_files("/srv/app"), {"src": "results.csv", "dest": "/srv/app/results.csv"}]
    container, project = node[200], ByModules(module, tmp_path, src=None, dest=None, files=files)
    project.write("results.csv", "step,loss\n")
    project.redeploy().passed()
    container.run("echo 1,2 >>/srv/app/results.csv")

    assert not restarts(project, container)
    container.run("echo 3,4 >>/srv/app/results.csv")
    assert not restarts(project, container)
    assert container.read("/srv/app/results.csv") == "step,loss\n1,2\n3,4\n"

    container.write("/srv/app/results.csv", "something else\n")
    assert restarts(project, container)
    assert container.read("/srv/app/results.csv") == "step,loss\n"


def test_a_checkout_under_another_umask_is_the_same(module, node, tmp_path):
    container, project = node[200], ByModules(module, tmp_path)
    project.commit()
    for name in ("job.py", "model.py"):
        (project.folder / name).chmod(0o666)
    project.redeploy().passed()

    assert container.run(f"stat -c %a {DEST}/current/job.py").stdout == "644\n"
    (project.folder / "job.py").chmod(0o600)
    assert not restarts(project, container)
    (project.folder / "job.py").chmod(0o700)
    assert restarts(project, container)


def as_deployed_by_1_0(module, node, folder, vmid):
    site.write_sources(folder, 1)
    site.write_sources(folder, 2)
    site.put_back(node[vmid], LEFT_BY_1_0[str(vmid)], "train")
    entry = next(entry for entry in site.VARIABLES["gpu_containers"] if entry["vmid"] == vmid)

    def stage(**options):
        containers = [{**entry, "ready": site.VARIABLES["gpu_job_ready"], **options}]
        call = module("pct_deploy", folder=folder, containers=containers, state="staged", restart="changed")
        return call.passed().container(vmid)

    return stage


def test_a_release_of_1_0_serves_under_any_umask_and_with_what_is_now_excluded(module, node, tmp_path):
    stage = as_deployed_by_1_0(module, node, tmp_path, 200)
    (tmp_path / "checkout/job.py").chmod(0o666)
    (tmp_path / "checkout/bin").chmod(0o700)

    assert stage()["up_to_date"]
    excluding = stage(exclude=["[[:lower:]]odel.py"])
    assert excluding["up_to_date"] and "no longer shipped: model.py" in excluding["notes"][0]
    assert not stage(exclude=["model.py"])["up_to_date"]
    (tmp_path / "checkout/job.py").chmod(0o777)
    assert not stage()["up_to_date"]


def test_a_run_that_1_0_resumed_is_left_alone(module, node, tmp_path):
    stage = as_deployed_by_1_0(module, node, tmp_path, 202)

    assert stage(extra_args=None)["up_to_date"]
    assert not stage(extra_args=["--slow"])["up_to_date"]


def test_under_scope_job_containers_that_share_a_gpu_restart_apart(module, node, tmp_path):
    first = ByModules(module, tmp_path, 200, devices=[1], scope="job")
    second = ByModules(module, tmp_path, 202, scope="job")
    first.redeploy().passed()
    second.redeploy().passed()
    containers = [{"vmid": 200, **first.options}, {"vmid": 202, **second.options, "env": {"SEED": 2}}]

    call = module("pct_deploy", folder=first.folder, containers=containers, state="staged", restart="changed").passed()

    assert [call.container(vmid)["needs_restart"] for vmid in (200, 202)] == [False, True]
