"""remove.yml: what goes with a job, and what stays."""

import pytest

from lab import wait_for
from tests.lab.deploying import DEST, STATE, UNIT, ByModules, current, exists, listing
from tests.lab.harness import TRAIN
from tests.lab.results import OUT, start, with_shared_path


@pytest.fixture
def project(module, tmp_path):
    return with_shared_path(module, tmp_path)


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
    assert listing(container, DEST) == ["releases", "shared"] and listing(container, first) == ["loss.txt"]
    assert container.read(f"{first}/loss.txt") == "0.3\n"
    module("pct_remove", **options).failed("no_job")


def deploy_beside(container, first, project, **options):
    """Deploys a job while the records of the job `first` are hidden. Before 2.0.0, two jobs could have one folder."""
    container.run(f"mv /var/lib/gpuops/{first} /root/hidden")
    project.deploy(**options).passed()
    container.run(f"mv /root/hidden /var/lib/gpuops/{first}")


def test_a_removal_leaves_the_code_of_a_job_in_the_same_folder(module, project, node):
    deploy_beside(node[201], "train", project, job_name="other", command=["python3", TRAIN])
    release = current(node[201])

    module("pct_remove", containers=[201], job_name="train").passed()
    assert current(node[201]) == release
    module("pct_remove", containers=[201], job_name="other").passed()
    assert listing(node[201], DEST) == ["shared"]


@pytest.mark.parametrize(
    "other",
    [{"dest": "/srv/big/a"}, {"dest": "/opt/b", "venv": "/opt/a/current/.venv"}],
    ids=["the same folder through a link", "its virtual environment"],
)
def test_a_removal_keeps_what_another_job_uses_until_that_goes_too(module, node, tmp_path, other):
    container, build = node[200], "mkdir -p .venv/bin && ln -s /usr/bin/python3 .venv/bin/python"
    container.run("mkdir -p /srv/big/a && ln -s /srv/big/a /opt/a")
    project = ByModules(module, tmp_path)
    project.deploy(job_name="a", dest="/opt/a", build=build).passed()
    project.edit(2)
    deploy_beside(container, "a", project, job_name="b", **other)
    both = [{"vmid": 200, "job_name": name} for name in "ab"]
    planned = module("pct_remove", containers=both, check_mode=True).passed().result["containers"]
    assert [each["removed"]["kept"] for each in planned] == [[], []]

    module("pct_remove", job_name="a").passed()

    assert container.read(f"{other['dest']}/current/model.py") == "VERSION = 2\n"
    assert "venv" not in other or exists(container, f"{other['venv']}/bin/python")

    deploy_beside(container, "b", project, job_name="a", dest="/opt/a", build=build)
    module("pct_remove", containers=both).passed()
    assert container.run("find /srv/big /opt -name model.py; ls /var/lib/gpuops").stdout == ""


def test_the_status_shows_the_room_of_each_job_and_gives_up_on_a_slow_disk(module, project, node):
    container = node[201]
    container.run(f"head -c 3M /dev/zero >{OUT}/model.pt; head -c 1M /dev/zero >{current(container)}/cache")

    def room():
        [job] = module("pct_gpu_info", containers=[201], jobs=True).passed().container(201)["room"]
        return [job[part] if job[part] is None else job[part] >> 20 for part in ("releases", "logs", "shared")]

    assert room() == [1, 0, 3]
    container.write(
        "/usr/local/bin/du", '#!/bin/sh\ncase "$*" in *shared*) sleep 600;; esac\nexec /usr/bin/du "$@"\n', 0o755
    )
    assert room() == [1, 0, None]
    assert not container.find("sleep 600")
