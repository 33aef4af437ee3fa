"""wait.yml, fetch.yml and remove.yml: from a job's end to its results on the controller."""

import os
import signal

import pytest

from lab import wait_for
from tests.lab import watching
from tests.lab.deploying import DEST, STATE, UNIT, ByModules, current, exists, listing, notes, seen
from tests.lab.harness import TRAIN

SECRET = "Zq8rT2mW9xLp4Vn7"
AS_ANOTHER_USER = {"ansible_user": "ops", "ansible_become": True}
OUT = f"{DEST}/shared/out"
UNTIL_TOLD = "echo begun $LICENCE; until [ -s /tmp/status ]; do sleep 0.1; done; printf last; exit $(cat /tmp/status)"


def start(module, command=UNTIL_TOLD, **options):
    module("pct_job", command=command, env={"LICENCE": SECRET}, gpus=0, job_settle=0, **options).passed()


def following(module, text="begun", **options):
    call = module.start("pct_wait", **options)
    wait_for(lambda: text in call.printed, 60, "the log to be shown")
    return call


@pytest.fixture
def project(module, tmp_path):
    """Deployed to the unprivileged container, with one shared path."""
    project = ByModules(module, tmp_path, 201, shared=["out"])
    project.deploy().passed()
    return project


@pytest.fixture
def fetch(module, project, tmp_path):
    return lambda **options: module("pct_fetch", containers=[201], folder=tmp_path, **options)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "results/pve1/201/train"


def test_a_wait_shows_the_log_and_passes_once_the_job_has_finished(module, node):
    start(module)
    call = following(module)
    node[200].write("/tmp/status", "0")

    assert call.passed().container()["job_state"] == "finished"
    assert call.printed.splitlines() == ["  pve1 200 | begun ***", "  pve1 200 | last"]


def test_a_wait_gives_the_cause_of_any_other_end(module, node):
    module("pct_wait").failed("no_job")
    start(module)
    module("pct_wait", check_mode=True).passed()
    module("pct_wait", wait_timeout=1).failed("wait_timeout")
    node[200].write("/tmp/status", "3")
    assert "exited with 3" in seen(module("pct_wait").failed("job_crashed"), 200)


def test_a_wait_follows_a_crashed_run_that_the_watch_resumes(module, node):
    start(module)
    node[200].write("/tmp/status", "3")
    call = following(module, "watch.yml to resume", watch_restarts=1)
    node[200].run("rm /tmp/status")
    watching.resume(module, watch_restarts=1).passed()
    node[200].write("/tmp/status", "0")

    assert call.passed().printed.count("begun") == 2


def test_other_code_that_finishes_does_not_pass_a_wait(module, node):
    start(module)
    node[200].write("/tmp/status", "3")
    call = following(module, "watch.yml to resume", watch_restarts=1)
    start(module, "true")
    call.failed("superseded")


def test_a_wait_that_is_interrupted_leaves_only_the_job(ansible, module, node):
    start(module)
    play = ansible.start("wait.yml", gpu_only=200, **AS_ANOTHER_USER)
    wait_for(lambda: "200 | begun" in play.printed, 120, "the log to be shown")
    os.killpg(play.process.pid, signal.SIGINT)
    wait_for(lambda: not node.find("lxc-attach") and not node.find("gpuops-stream"), 60, "the module to exit")

    assert listing(node, "/var/tmp") == []
    node[200].write("/tmp/status", "0")
    assert ansible("wait.yml", gpu_only=200).passed().container()["verdict"] == "finished"


def test_results_are_fetched_once(ansible, fetch, node, tmp_path, home):
    node[201].run(f"cd {OUT}; mkdir a; seq 500000 >a/model.pt; echo 1 >\"$(printf 'odd\\n\\377')\"; ln -s a latest")
    assert fetch(check_mode=True).passed().container(201)["fetched"]["files"] == 3
    assert not home.exists()

    play = ansible("fetch.yml", cwd=tmp_path, gpu_only=201, **AS_ANOTHER_USER).passed()

    assert (home / "out/latest/model.pt").read_text() == node[201].read(f"{OUT}/a/model.pt")
    assert sorted(os.listdir(os.fsencode(home / "out"))) == [b"a", b"latest", b"odd\n\xff"]
    assert f"Fetched 3 files (3.2 MiB) of job train from 201 to {home}" in play.output
    assert listing(node, "/var/tmp") == []
    assert not fetch().passed().changed
    node[201].run(f"seq 500000 | tr 1 2 >{OUT}/a/model.pt")
    assert fetch().passed().container(201)["fetched"]["files"] == 1
    assert (home / "out/a/model.pt").read_text().startswith("2\n")


def test_globs_choose_files_and_no_link_is_followed_out_of_them(fetch, node, home):
    node[201].run(f"mkdir -p /srv/disk/a; rmdir {OUT}; ln -s /srv/disk {OUT}; echo other >/srv/other.csv")
    node[201].run(f"cd {OUT}; touch -d yesterday a/loss.csv a/model.pt; ln -s /srv up; ln -s /srv/other.csv .")

    call = fetch(fetch_paths="**/*.csv,job.py").passed()

    assert sorted(str(path.relative_to(home)) for path in home.rglob("*.*")) == ["job.py", "out/a/loss.csv"]
    assert "out/other.csv (a link to /srv/other.csv)" in notes(call, 201)
    fetch(fetch_paths="out/up/other.csv").failed("no_results")
    fetch(fetch_paths="../shared").failed("bad_input")


def test_a_link_on_the_controller_is_not_written_through(fetch, node, tmp_path, home):
    node[201].run(f"touch -d yesterday {OUT}/model.pt")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    home.mkdir(parents=True)
    (home / "out").symlink_to(elsewhere)

    fetch().failed("write_failed")

    assert os.listdir(elsewhere) == []
    assert os.listdir(home.parent) == ["train"]


def test_a_file_that_is_still_written_gets_no_name(fetch, node, home):
    node[201].run(f"echo whole >{OUT}/done")
    node[201].spawn(f"bash -c 'exec >{OUT}/open; echo half; exec sleep 600'")
    node[201].spawn(f"bash -c 'while sleep 0.2; do echo line >>{OUT}/growing; done'")
    wait_for(lambda: len(listing(node[201], OUT)) == 3)

    fetch().failed("still_written")

    assert os.listdir(home / "out") == ["done"]


def test_a_fetch_that_would_not_fit_sends_nothing(fetch, node, home):
    node[201].run(f"echo small >{OUT}/first; truncate -s 8T {OUT}/huge")
    fetch().failed("no_room")
    assert not home.exists()


def test_a_removal_keeps_what_a_deploy_cannot_bring_back(ansible, module, project, node):
    container, first = node[201], current(node[201])
    container.run(f"seq 300000 >{OUT}/model.pt; echo 0.3 >{first}/loss.txt")
    project.edit(2)
    project.redeploy()
    second, options = current(container), {"containers": [201], "job_name": "train"}
    module("pct_remove", containers=[201]).failed("bad_input")
    module("pct_remove", **options).failed("job_running")
    module("pct_gpu_reset", containers=[201]).passed()
    module("pct_hold", containers=[201], hold_for="1h", hold_reason="a review").passed()
    module("pct_remove", **options).failed("held")
    planned = module("pct_remove", check_mode=True, hold_override=True, **options).passed()
    assert exists(container, second)

    play = ansible("remove.yml", gpu_job_name="train", gpu_hold_override=True).passed()

    removed = play.container(201)["removed"]
    assert removed == planned.container(201)["removed"]
    assert removed["freed_bytes"] > 0
    assert [kept["path"] for kept in removed["kept"]] == [OUT, first]
    assert "1.9 MiB" in play.output
    gone = [second, STATE, "/var/log/gpuops/train", f"/etc/systemd/system/{UNIT}"]
    assert [path for path in gone if exists(container, path)] == []
    assert listing(container, DEST) == [".gpuops", "releases", "shared"]
    assert container.read(f"{first}/loss.txt") == "0.3\n"
    module("pct_remove", **options).failed("no_job")


def test_a_removal_leaves_the_code_of_a_job_in_the_same_folder(module, project, node):
    project.deploy(job_name="other", command=["python3", TRAIN]).passed()
    release = current(node[201])

    module("pct_remove", containers=[201], job_name="train").passed()
    assert current(node[201]) == release
    module("pct_remove", containers=[201], job_name="other").passed()
    assert listing(node[201], DEST) == ["shared"]
