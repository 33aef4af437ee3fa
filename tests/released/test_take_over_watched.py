"""The watched site, as each release that has watch.yml left it. watched_site.py says what is in it."""

import pytest

from lab import wait_for
from tests.lab.harness import alive
from tests.released import site, watched_site
from tests.released.releases import RELEASES, lost
from tests.released.watched_site import COMMON, RESTARTS, SERVE, TUNE, WATCH

pytestmark = pytest.mark.parametrize("release", [each for each in RELEASES if each.has("watch.yml")], ids=str)

STATES = {"serve": "serving", "train": "crashed", "eval": "stopped", "tune": "progressing"}
AT_BOOT = "systemctl is-enabled gpuops-job-serve"


@pytest.fixture
def files(release):
    return {int(vmid): stored for vmid, stored in release.read("watched.json").items()}


@pytest.fixture
def running(node, files, tmp_path):
    """Puts the site back, and gives the processes of serve and tune."""
    site.write_sources(tmp_path, 2)
    for vmid, container in node.containers.items():
        watched_site.put_back(container, files[vmid])
    [serve], [tune] = (node[vmid].find("python3 job.py") for vmid in watched_site.RUNNING)
    return serve, tune


@pytest.fixture
def webhook(release, tmp_path):
    with watched_site.Webhook(tmp_path / "state.json") as webhook:
        webhook.take_over(release.read("webhook.json"))
        yield webhook


def jobs(play):
    return {job["name"]: job for container in play.node()["containers"] for job in container["jobs"]}


def states(play):
    return {name: job["state"] for name, job in jobs(play).items()}


def told(webhook):
    return [(event["vmid"], event["job"], event["state"]) for post in webhook.posts for event in post["events"]]


def shape(value):
    """The keys and the types in a post."""
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value).__name__


def test_the_records_open_whole_and_a_redeploy_restarts_nothing(running, files, play, module, node):
    def runs(vmid, job):
        listed = module("pct_logs", containers=[vmid], job_name=job).passed().container(vmid)["runs"]
        return [(run["deployment"], run["by"], run["arguments"], run["outcome"]) for run in reversed(listed)]

    status = play("status.yml", gpu_containers=[200, 201, 202]).passed()
    redeploy = play("redeploy.yml", gpu_containers=[SERVE, TUNE], **COMMON).passed()

    assert all(alive(*running))
    assert not redeploy.changed
    assert [redeploy.container(vmid)["verdict"] for vmid in (200, 202)] == ["up to date"] * 2
    assert node[200].run(AT_BOOT).stdout == "enabled\n"
    assert states(status) == STATES
    for vmid, name in ((200, "serve"), (201, "train"), (201, "eval"), (202, "tune")):
        assert lost(site.deployments_to_report(files[vmid], name), jobs(status)[name]["deployments"]) == []
    assert "day-shift" in jobs(status)["eval"]["summary"]
    assert "KILL" in jobs(status)["train"]["exit"]
    assert jobs(status)["train"]["evidence"]["path"].lstrip("/") in files[201]
    [hold] = status.container(200)["holds"]
    assert (hold["by"], hold["reason"], hold["gpus"]) == ("night-shift", "final run", [0])
    assert [override["by"] for override in hold["overrides"]] == ["earlier@site"]
    assert runs(202, "tune") == [
        (1, "earlier@site", "--fast", "stopped"),
        (2, "earlier@site", "--fast", "crashed"),
        (2, "timer@site", "--fast --resume", "running"),
    ]


def test_watch_goes_on_where_it_was(running, release, play, webhook, node):
    def watch(**variables):
        return play("watch.yml", **{**WATCH, **webhook.variables, **variables})

    spent = watch().failed("job_crashed")
    assert states(spent) == STATES
    assert not spent.changed
    assert told(webhook) == [(201, "eval", "stopped")]  # all else had been told

    one_more = watch(gpu_watch_restarts=RESTARTS + 1).passed()
    assert states(one_more) == {**STATES, "train": "resumed"}
    assert site.log_lines(node[201]) == ["version 2 token None arguments ['--resume']"]

    watched_site.crash(node[201], "train")
    watch(gpu_watch_restarts=RESTARTS + 1).failed("job_crashed")
    assert told(webhook) == [(201, "eval", "stopped"), (201, "train", "resumed"), (201, "train", "crashed")]
    assert all(alive(*running))

    earlier = release.read("webhook.json")["posts"][-1]
    assert lost(shape(earlier), shape(webhook.posts[-1])) == []
    assert webhook.posts[-1]["format"] == earlier["format"]


def test_the_hold_binds_and_the_service_restarts_and_rolls_back(running, play, node):
    serve, container = running[0], node[200]
    by_name = {"gpu_containers": [200], "gpu_job_name": "serve", "gpu_job_settle": 0}

    def started():
        return site.log_lines(container, "serve")

    play("restart.yml", **by_name).failed("held")
    assert serve.alive()

    play("restart.yml", gpu_hold_override=True, **by_name).passed()
    assert not serve.alive()
    assert started() == [f"version 2 token {site.SECRET} arguments ['--resume']"]

    play("rollback.yml", gpu_hold_override=True, gpu_job_resume=True, **by_name).passed()
    assert started()[0].startswith("version 1 ")
    assert container.read(f"{SERVE['dest']}/current/weight") == "2\n"
    assert container.run(AT_BOOT).stdout == "enabled\n"

    container.run("systemctl kill -s KILL gpuops-job-serve")
    wait_for(lambda: len(started()) == 2, 60, "systemd to start the service again")
    assert started()[1] == f"version 1 token {site.SECRET} arguments ['--resume']"
