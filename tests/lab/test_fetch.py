"""fetch.yml: from the files of a job to their copy on the controller."""

import os

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, current, listing, notes
from tests.lab.results import AS_ANOTHER_USER, OUT, with_shared_path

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
