"""fetch.yml: from the files of a job to their copy on the controller."""

import json
import os
import shutil
import signal
import subprocess
from types import SimpleNamespace

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, ByModules, current, listing, notes, seen
from tests.lab.results import AS_ANOTHER_USER, OUT, SECRET, start, with_shared_path

ANSIBLES_OWN_SSH_ARGS = {"ANSIBLE_SSH_ARGS": "-C -o ControlMaster=auto -o ControlPersist=60s"}


@pytest.fixture
def project(module, tmp_path):
    return with_shared_path(module, tmp_path)


@pytest.fixture
def fetch(module, project, tmp_path):
    return lambda **options: module("pct_fetch", containers=[201], folder=tmp_path, **options)


@pytest.fixture
def home(tmp_path):
    return tmp_path / "results/pve1/201/train"


def copies(home):
    return sorted(home.with_name(f"{home.name}@runs").glob("[0-9]*"))


def texts(folder):
    """Each file's text, by its path."""
    return {str(path.relative_to(folder)): path.read_text().strip() for path in folder.rglob("*") if path.is_file()}


def record(copy):
    return json.loads((copy / "run.json").read_text())


def in_out(node, script):
    """Changes the results, and ages them so that a fetch need not wait for further writes."""
    node[201].run(f"set -e; cd {OUT}; {script}; find . -type f -mmin -1 -execdir touch -d 2020-01-01 {{}} +")


def test_results_are_fetched_once(ansible, fetch, node, tmp_path, home):
    node[201].run(f"cd {OUT}; mkdir a; seq 500000 >a/model.pt; echo 1 >\"$(printf 'odd\\n\\377')\"; ln -s a latest")
    assert fetch(check_mode=True).passed().container(201)["fetched"]["files"] == 3
    assert not home.exists()

    play = ansible("fetch.yml", cwd=tmp_path, gpu_only=201, env=ANSIBLES_OWN_SSH_ARGS, **AS_ANOTHER_USER).passed()

    assert (home / "out/latest/model.pt").read_text() == node[201].read(f"{OUT}/a/model.pt")
    assert sorted(os.listdir(os.fsencode(home / "out"))) == [b"a", b"latest", b"odd\n\xff"]
    assert f"Fetched 3 files (3.2 MiB) of job train from 201 to {home}" in play.output
    assert "gpuops-stream" not in node.run("ls /dev/shm").stdout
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
    node[201].run(f"rm {DEST}/current/out; ln -s /etc {DEST}/current/out")
    assert "out (a link to /etc)" in seen(fetch().failed("no_results", "read_failed"), 201)
    assert not home.parent.exists()


def test_globs_choose_files_and_no_link_is_followed_out_of_them(fetch, node, home):
    node[201].run(f"mkdir -p /srv/disk/a; rmdir {OUT}; ln -s /srv/disk {OUT}; echo other >/srv/other.csv")
    node[201].run(f"cd {OUT}; touch -d yesterday a/loss.csv a/model.pt; ln -s /srv up; ln -s /srv/other.csv .")

    call = fetch(fetch_paths="**/*.csv,job.py").failed("read_failed")

    assert sorted(str(path.relative_to(home)) for path in home.rglob("*.*")) == ["job.py", "out/a/loss.csv"]
    assert "out/other.csv (a link to /srv/other.csv)" in seen(call, 201)
    fetch(fetch_paths="!out/up,!**/other.*").passed()
    assert sorted(texts(home)) == ["job.py", "out/a/loss.csv", "out/a/model.pt"]
    fetch(fetch_paths="out/up/other.csv").failed("no_results")
    fetch(fetch_paths="../shared").failed("bad_input")


def test_a_link_on_the_controller_is_not_written_through(fetch, node, tmp_path, home):
    in_out(node, "echo 1 >a.pt")
    fetch().passed()
    elsewhere = (home / "out").rename(tmp_path / "elsewhere")
    (home / "out").symlink_to(elsewhere)
    in_out(node, "echo 2 >b.pt")

    fetch(fetch_paths="out/b.pt").passed()

    assert os.listdir(elsewhere) == ["a.pt"]
    assert texts(home) == {"out/b.pt": "2"}


def test_a_file_that_is_still_written_gets_no_name(fetch, node, home):
    node[201].run(f"echo whole >{OUT}/done")
    node[201].spawn(f"bash -c 'exec >{OUT}/open; echo half; exec sleep 600'")
    node[201].spawn(f"bash -c 'while sleep 0.2; do echo line >>{OUT}/growing; done'")
    wait_for(lambda: len(listing(node[201], OUT)) == 3)

    fetch().failed("still_written")

    assert os.listdir(home / "out") == ["done"]


def test_a_job_that_does_not_fit_or_cannot_be_saved_holds_up_no_other(module, node, tmp_path, monkeypatch):
    for name, size in {"large": "9M", "blocked": "1k", "a": "2k", "b": "3k"}.items():
        ByModules(module, tmp_path, 201, job_name=name, dest=f"/opt/{name}", shared=["out"]).deploy().passed()
        node[201].run(f"yes {name} | head -c {size} >/opt/{name}/shared/out/model")
    jobs = [{"vmid": 201, "job_name": name} for name in ("large", "blocked", "a", "b")]
    monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=2**22))
    (top := tmp_path / "results/pve1/201").mkdir(parents=True)
    (top / "blocked@runs").touch()

    call = module("pct_fetch", containers=jobs, folder=tmp_path)

    assert {each["job"]: each["code"] for each in call.failures} == {"large": "no_room", "blocked": "write_failed"}
    assert [(top / name / "out/model").read_text() for name in "ab"] == ["a\n" * 1024, "b\n" * 1536]
    assert not list(top.glob("large*"))


def test_each_run_keeps_its_files_its_log_and_its_record(module, project, fetch, node, home):
    project.write(
        "run.sh", 'echo "rate $3 $KEY"; echo "$3" | tee out/model run.json >run.log; touch -d 2020-01-0$3 out/model'
    )
    commit = project.commit()
    in_out(node, "seq 100000 >data")
    for rate in "12":
        command = ["sh", "run.sh", "--token", "made-up-word", rate]
        project.redeploy(command=command, env={"KEY": SECRET}, gpus=0, wait=False, resume=False).passed()
        module("pct_wait", containers=[201]).passed()
        fetched = fetch(fetch_paths="out,run.json,run.log").passed().container(201)["fetched"]

    first, second = copies(home)
    assert (fetched["files"], fetched["unchanged"], fetched["copy"]) == (3, 1, str(second))
    assert home.resolve() == second / "files"
    assert (first / "files/out/data").samefile(second / "files/out/data")
    assert not (home / "out/data").stat().st_mode & 0o222
    for copy, rate in ((first, "1"), (second, "2")):
        assert [texts(copy)[f"files/{name}"] for name in ("out/model", "run.json", "run.log")] == [rate] * 3
        assert texts(copy)["run.log"] == f"rate {rate} ***"
        expected = {"format": 1, "commit": commit, "command": f"sh run.sh --token *** {rate}", "outcome": "finished"}
        assert record(copy).items() >= {**expected, "complete": True}.items()
        assert record(copy)["started_at"] <= record(copy)["ended_at"]
    assert SECRET not in str(texts(first.parent))
    assert not fetch(fetch_paths="out").passed().changed


def test_what_an_earlier_run_left_is_not_passed_off_as_the_result_of_one_that_crashed(module, project, fetch, node):
    in_out(node, "echo first >result")
    project.redeploy(command="echo 1 >out/step; exit 1", gpus=0, wait=False).passed()
    module("pct_wait", containers=[201]).failed("job_crashed")

    crashed, older = fetch().passed().container(201)["notes"]

    assert "did not finish (crashed)" in crashed and older.endswith("not its results: out/result.")


def test_a_running_job_never_spoils_an_earlier_copy(project, fetch, node, home):
    project.redeploy().passed()
    in_out(node, "echo 100 | tee shard-1 shard-2")
    assert "still runs" in notes(fetch().passed(), 201)
    in_out(node, "echo 200 >shard-1")
    fetch().passed()
    in_out(node, "echo 200 >shard-3")
    fetch().passed()
    node[201].spawn(f"bash -c 'exec >{OUT}/shard-2; exec sleep 600'")
    wait_for(lambda: not node[201].read(f"{OUT}/shard-2"))

    fetch().failed("still_written")

    shards = [" ".join(text for _name, text in sorted(texts(copy / "files").items())) for copy in copies(home)]
    assert shards == ["100 100", "200 100", "200 100 200", "200 200"]
    assert [record(copy)["complete"] for copy in copies(home)] == [True, True, True, False]
    assert home.resolve().parent == copies(home)[2]


def test_the_copy_equals_the_original_after_renames_and_new_links(fetch, node, home):
    in_out(node, "mkdir best next empty; echo A >best/m; echo B >next/m; echo 1 >e1; ln -s e1 top")
    fetch().passed()
    in_out(node, "mv best prev; mv next best; mv e1 old; echo 22 >e2; ln -s e2 last; ln -sfn last top")

    assert fetch().passed().container(201)["fetched"]["bytes"] == 3

    assert texts(home / "out") == {"best/m": "B", "prev/m": "A", "old": "1", "e2": "22", "last": "22", "top": "22"}
    assert (home / "out/empty").is_dir()
    assert texts(copies(home)[0] / "files/out") == {"best/m": "A", "next/m": "B", "e1": "1", "top": "1"}
    shutil.rmtree(copies(home)[0].parent)
    fetch(fetch_paths="out/top").passed()
    assert texts(home / "out") == {"e2": "22", "top": "22"}


def test_an_edit_on_the_controller_is_kept_and_never_taken_for_the_original(fetch, node, home):
    in_out(node, "echo 1 >loss; echo 22 >model")
    fetch().passed()
    before = (edited := (home / "out/loss").resolve()).stat()
    edited.write_text("9\n")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert fetch().passed().container(201)["fetched"]["files"] == 1

    assert (edited.read_text(), texts(home)) == ("9\n", {"out/loss": "1", "out/model": "22"})
    (edited.parents[3] / ".checksums.json").write_text("{")
    assert not fetch().passed().changed


def test_results_that_are_out_of_reach_are_named(project, fetch, node, home):
    node[201].run(f"mkdir -p /srv/disk/saves {DEST}/shared/old; ln -s /srv/disk/saves {DEST}/shared/saves")
    project.deploy(shared=["out", "saves"]).passed()
    in_out(node, "echo 1 | tee loss ../old/model; rm -r /srv/disk; ln -s loop loop")

    call = fetch().failed("read_failed")

    assert "saves (a link to /srv/disk/saves, which does not exist)" in seen(call, 201)
    assert "out/loop (Too many levels" in seen(call, 201)
    assert "old/model" in notes(call, 201)
    assert texts(home) == {"out/loss": "1"}


def test_a_deployed_file_is_copied_only_by_its_exact_name(project, fetch, node, tmp_path):
    (tmp_path / "env").write_text(f"TOKEN={SECRET}\n")
    files = [{"src": "../env", "dest": f"{DEST}/shared/{name}"} for name in (".env", "out/token.env")]
    project.deploy(shared=["out", ".env"], files=files).passed()
    project.deploy(shared=["out", ".env"], files=files[:1]).passed()
    other = [{"src": "../env", "dest": f"{OUT}/other.env"}]
    project.deploy(job_name="other", dest="/opt/other", files=other).passed()
    in_out(node, "echo 1 >loss; ln -s ../.env soft; ln ../.env hard")

    for paths in (None, "*", "**", ".", "out,.en?,**/*.env"):
        assert fetch(fetch_paths=paths).container(201)["fetched"]

    assert SECRET not in str(texts(tmp_path / "results"))
    fetch(fetch_paths=".env").passed()
    assert SECRET in (tmp_path / "results/pve1/201/train/.env").read_text()


def test_a_path_that_cannot_be_saved_keeps_no_other_back(fetch, node, home):
    nest = 'python3 -c \'import os\nfor _ in range({}): open("f", "w"); os.mkdir("{name}"); os.chdir("{name}")\''
    in_out(node, "echo 1 >model")
    fetch().passed()
    in_out(node, "rm model; mkdir model; echo 2 >model/w; echo z >z")
    node[201].run(f"cd {OUT}; {nest.format(22, name='l' * 200)}; {nest.format(1100, name='d')}")

    call = fetch().failed("read_failed", "write_failed")

    assert "more than 500 folders deep" in seen(call, 201)
    assert "File name too long" in seen(call, 201)
    assert [(home / "out" / name).read_text() for name in ("model/w", "z", "d/" * 499 + "f")] == ["2\n", "z\n", ""]
    subprocess.run(["rm", "-rf", home.parent], check=True)  # too deep for shutil
    node[201].run(f"rm -rf {OUT}/*")


def test_holes_and_hard_links_take_no_room_and_neither_does_the_node(fetch, node, home):
    in_out(node, "truncate -s 8T map; echo x | dd of=map bs=1 seek=5G conv=notrunc; seq 300000 >a; ln a b")
    node.run("mount -t tmpfs -o size=4k,nr_inodes=1 full /var/tmp")
    try:
        fetch().passed()
    finally:
        node.run("umount /var/tmp")

    status = (home / "out/map").stat()
    assert (status.st_size, status.st_blocks * 512 < 2**16) == (8 * 2**40, True)
    with open(home / "out/map", "rb") as file:
        assert os.pread(file.fileno(), 4, 5 * 2**30 - 1) == b"\0x\n\0"
    assert (home / "out/a").samefile(home / "out/b")


def test_a_fetch_that_is_killed_leaves_the_last_copy_and_is_taken_up_again(module, fetch, node, tmp_path, home):
    in_out(node, "echo 1 >a")
    fetch().passed()
    in_out(node, "echo 2 >a; yes | head -c 300M >b")
    call = module.start("pct_fetch", containers=[201], folder=tmp_path)
    partial = home.with_name("train@runs") / ".partial"
    wait_for(lambda: len(copies(home)) == 2 and (copies(home)[1] / "files/out/a").exists() and partial.exists())
    os.kill(call.process.pid, signal.SIGSTOP)
    try:
        fetch().failed("busy")
    finally:
        os.killpg(call.process.pid, signal.SIGKILL)
    assert texts(home) == {"out/a": "1"}
    assert not record(copies(home)[1])["complete"]

    fetched = fetch().passed().container(201)["fetched"]

    assert (fetched["files"], fetched["unchanged"], len(copies(home))) == (1, 1, 2)
    assert (home / "out/b").stat().st_size == 300 * 2**20
    assert not partial.exists()


def test_a_run_that_starts_during_the_fetch_fails_it(module, project, node, tmp_path, home):
    in_out(node, "yes | head -c 300M >b")
    call = module.start("pct_fetch", containers=[201], folder=tmp_path)
    wait_for((home.with_name("train@runs") / ".partial").exists)
    os.kill(call.process.pid, signal.SIGSTOP)
    try:
        start(module, containers=[201])
    finally:
        os.kill(call.process.pid, signal.SIGCONT)

    call.failed("superseded")

    assert not home.exists() and not record(copies(home)[0])["complete"]
