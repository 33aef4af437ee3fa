"""The site with declared jobs, as each release that has them left it. declared_site.py says what is in it."""

import json

import pytest

from lab import Lab
from tests.lab.harness import alive
from tests.released import declared_site, site
from tests.released.declared_site import CONFIG, DECLARED, DOWN
from tests.released.releases import RELEASES, lost

pytestmark = pytest.mark.parametrize("release", [each for each in RELEASES if each.has("fetch.yml")], ids=str)


@pytest.fixture
def stored(release):
    return release.read("declared.json")


@pytest.fixture
def lab(stored, tmp_path):
    with Lab([declared_site.NODE], pct_delay=0) as lab:
        declared_site.put_back(lab["pve1"], tmp_path, stored)
        yield lab


def test_an_upgrade_alone_restarts_nothing_and_keeps_the_results(play, node, stored, tmp_path):
    running = node[200].find("python3 job.py")
    assert len(running) == 2

    for name in DECLARED["gpu_jobs"]:
        assert not play("redeploy.yml", gpu_job_name=name, **DECLARED).passed().changed
    play("attach.yml", **DECLARED).passed()
    play("fetch.yml", gpu_job_name="train", **DECLARED).passed()
    watch = play("watch.yml", **DECLARED).passed()

    assert all(alive(*running))
    assert [job["name"] for job in watch.container()["jobs"]] == ["serve", "train"]
    for name, entry in stored["fetched"].items():
        path = tmp_path / "results" / name
        if path.name == "run.json":  # the run has printed more since
            assert lost({**json.loads(entry["text"]), "logs": {}}, json.loads(path.read_text())) == []
        elif path.name == "run.log":
            assert path.read_text().startswith(entry["text"])
        elif "text" in entry and path.name != ".checksums.json":  # a cache, which goes by inode numbers
            assert path.read_text() == entry["text"]
    assert (tmp_path / "results/pve1/200/train/out/last/model").read_text() == "seven\n"

    play("attach.yml", gpu_attach_state="absent", gpu_attach_restart=True, **DECLARED).passed()
    assert not set(stored["config_lines"]) & set(node.read(CONFIG).splitlines())


def test_the_intent_says_that_the_job_is_down_and_gives_the_way_back(play, node):
    [job] = play("status.yml", **DOWN).passed().container(201)["jobs"]
    assert job["state"] == "down"

    failed = play("redeploy.yml", gpu_job_smoke="exit 3", gpu_rollback_auto=True, **DOWN).failed("smoke_failed")

    assert failed.container(201)["rolled_back_to"] == 1
    assert site.log_lines(node[201]) == ["version 1 token None arguments ['--fast']"]
