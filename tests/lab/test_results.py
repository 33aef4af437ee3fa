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
ANSIBLES_OWN_SSH_ARGS = {"ANSIBLE_SSH_ARGS": "-C -o ControlMaster=auto -o ControlPersist=60s"}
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


def test_a_wait_shows_output_that_the_job_has_redirected(module, node):
    start(module, f"exec >/tmp/own.log; {UNTIL_TOLD}")
    call = following(module)
    node[200].write("/tmp/status", "0")

    assert call.passed().printed.splitlines() == ["  pve1 200 | begun ***", "  pve1 200 | last"]


def test_a_wait_that_times_out_leaves_the_job_to_end_by_itself(module, node):
    start(module)
    module("pct_wait", check_mode=True).passed()
    module("pct_wait", wait_timeout=1).failed("wait_timeout")
    node[200].write("/tmp/status", "3")
    assert "exited with 3" in seen(module("pct_wait").failed("job_crashed"), 200)


def test_a_wait_does_not_hold_up_a_reset_and_names_it(module):
    start(module)
    call = following(module)
    module("pct_gpu_reset", lock_timeout=1, operator="day-shift").passed()
    assert "stopped by day-shift" in seen(call.failed("job_stopped"), 200)


def test_a_wait_outlasts_a_backup(module, node):
    start(module)
    call = following(module, probe_timeout=3)
    node[200].freeze()
    module("pct_wait", probe_timeout=4).failed("container_frozen")
    node[200].thaw()
    node[200].write("/tmp/status", "0")
    call.passed()


def test_a_wait_fails_where_a_declared_job_was_never_started(ansible, module):
    module("pct_wait").failed("no_job")
    start(module, "true", wait=False)
    play = ansible("wait.yml", gpu_jobs={"train": {}}).failed("no_job")
    assert [play.container(vmid)["verdict"] for vmid in (200, 201)] == ["finished", "failed"]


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


@pytest.mark.parametrize("cut", ["ctrl-c", "connection"])
def test_a_wait_that_is_cut_off_leaves_only_the_job(ansible, module, node, cut):
    start(module)
    play = ansible.start("wait.yml", gpu_only=200, **AS_ANOTHER_USER)
    wait_for(lambda: "200 | begun" in play.printed, 120, "the log to be shown")
    if cut == "ctrl-c":
        os.killpg(play.process.pid, signal.SIGINT)
    else:
        node.drop_ssh()
    play.failed()
    wait_for(lambda: not node.find("lxc-attach") and not node.find("gpuops-stream"), 60, "the module to exit")

    assert listing(node, "/var/tmp") == []
    node[200].write("/tmp/status", "0")
    module("pct_wait").passed()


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


def test_a_file_that_was_rewritten_under_its_old_time_is_fetched_again(fetch, node, home):
    node[201].run(f"cd {OUT}; echo 1 | tee best.pt first.pt; touch -d yesterday *")
    fetch().passed()
    node[201].run(f"cd {OUT}; echo 2 >best.pt; touch -r first.pt best.pt")

    fetched = fetch().passed().container(201)["fetched"]

    assert (fetched["files"], fetched["unchanged"]) == (1, 1)
    assert (home / "out/best.pt").read_text() == "2\n"


@pytest.mark.parametrize("by_git", [False, True])
def test_results_inside_the_source_are_not_deployed(module, project, node, by_git):
    if by_git:
        project.commit()
        project.deploy().passed()
    node[201].run(f"touch -d yesterday {OUT}/model.pt")
    assert module("pct_fetch", containers=[201], folder=project.folder).passed().changed
    assert not project.deploy().passed().changed


def test_a_link_to_a_checkpoint_by_its_absolute_path_leads_to_the_copy(fetch, node, home):
    node[201].run(f"cd {current(node[201])}; touch -d yesterday out/9.pt; ln -s $PWD/out/9.pt out/last.pt")
    fetch().passed()
    assert os.readlink(home / "out/last.pt") == "9.pt"


def test_a_shared_path_that_the_job_has_repointed_is_not_followed(fetch, node, home):
    node[201].run(f"ln -sfn /etc {DEST}/current/out")
    assert "out (a link to /etc)" in notes(fetch().failed("no_results"), 201)
    assert os.listdir(home) == []


def test_globs_choose_files_and_no_link_is_followed_out_of_them(fetch, node, home):
    node[201].run(f"mkdir -p /srv/disk/a; rmdir {OUT}; ln -s /srv/disk {OUT}; echo other >/srv/other.csv")
    node[201].run(f"cd {OUT}; touch -d yesterday a/loss.csv a/model.pt; ln -s /srv up; ln -s /srv/other.csv .")

    call = fetch(fetch_paths="**/*.csv,job.py").passed()

    assert sorted(str(path.relative_to(home)) for path in home.rglob("*.*")) == ["job.py", "out/a/loss.csv"]
    assert "out/other.csv (a link to /srv/other.csv)" in notes(call, 201)
    fetch(fetch_paths="out/up/other.csv").failed("no_results")
    fetch(fetch_paths="../shared").failed("bad_input")


def test_a_link_on_the_controller_is_not_written_through(ansible, project, node, tmp_path, home):
    node[201].run(f"cd {OUT}; echo 1 >a.pt; truncate -s 1G b.pt; touch -d yesterday *")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    home.mkdir(parents=True)
    (home / "out").symlink_to(elsewhere)

    ansible("fetch.yml", cwd=tmp_path, env=ANSIBLES_OWN_SSH_ARGS).failed("write_failed")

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


def test_a_removal_needs_the_name_of_a_job_that_does_not_run(ansible, module, node):
    start(module)
    ansible("remove.yml").failed("bad_input")
    module("pct_remove", job_name="train").failed("job_running")
    assert exists(node[200], STATE)


@pytest.mark.parametrize(
    ("hold", "is_refused"),
    [({}, True), ({"devices": [0]}, True), ({"devices": [1]}, False), ({"job": "train"}, True), ({"job": "b"}, False)],
)
def test_a_removal_is_refused_by_a_hold_on_the_job_or_its_gpus(module, node, hold, is_refused):
    start(module, "true", devices=[0], wait=False)
    wait_for(lambda: exists(node[200], f"{STATE}/job.exit"))
    if name := hold.get("job"):
        node[200].run(f"mkdir -p /var/lib/gpuops/{name}")
        hold = {"containers": [{"vmid": 200, "job_name": name}]}
    module("pct_hold", hold_for="1h", hold_reason="a review", **hold).passed()

    if is_refused:
        module("pct_remove", job_name="train").failed("held")
    module("pct_remove", job_name="train", hold_override=is_refused).passed()

    assert "gpuops" not in node[200].run("systemctl list-units --all; systemctl list-unit-files 'gpuops*' || :").stdout


def test_a_removal_keeps_what_a_deploy_cannot_bring_back(ansible, module, project, node):
    container, first = node[201], current(node[201])
    container.run(f"seq 300000 >{OUT}/model.pt; echo 0.3 >{first}/loss.txt")
    project.edit(2)
    project.write("data.txt", "x" * 2**20)
    project.write("cached.txt", "x" * 2**22)
    project.redeploy()
    second, options = current(container), {"containers": [201], "job_name": "train"}
    container.run(f"ln {second}/cached.txt /opt/cached.txt")
    module("pct_gpu_reset", containers=[201]).passed()
    planned = module("pct_remove", check_mode=True, **options).passed()
    assert exists(container, second)

    play = ansible("remove.yml", gpu_job_name="train").passed()

    removed = play.container(201)["removed"]
    assert removed == planned.container(201)["removed"]
    assert 2**20 < removed["freed_bytes"] < 2**21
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
