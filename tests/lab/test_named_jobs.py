"""A play for some jobs touches only those, and gives each the cards that it asks for."""

import json
import shlex

import pytest

from tests.lab.deploying import STATE, ByModules, Project, exists, started_as, the_job
from tests.lab.harness import alive, train

SWEEP = {name: {"gpu_job_command": f"python3 job.py --tag is-{name}"} for name in ("lr-high", "lr-low", "other")}


@pytest.fixture
def project(module, tmp_path):
    return ByModules(module, tmp_path)


@pytest.fixture
def play(lab, ansible, tmp_path):
    """Runs a playbook for container 200, with these variables in the inventory."""
    folder = Project(ansible, tmp_path).folder

    def run(playbook, *arguments, wait=True, **variables):
        own = {"gpu_containers": [200], "gpu_deploy_src": ".", "gpu_job_settle": 0, **variables}
        lab.write_inventory(lab.folder / "inventory.yml", {"pve1": own})
        started = ansible.start(playbook, *arguments, cwd=folder)
        return started.wait() if wait else started

    return run


def rows(play):
    return {each["job_name"]: each for each in play.node()["containers"]}


def running(container):
    return sorted(each.command.split("is-")[1] for each in container.find("--tag is-"))


def test_a_first_job_needs_three_variables_and_a_stranger_is_refused_and_never_stopped(play, node):
    stranger = train(node[200], "--gpus 1")

    refused = play("redeploy.yml", gpu_job_command="python3 job.py").failed("memory_held")

    assert stranger.alive() and f"PID {stranger.pid} " in refused.output
    assert shlex.split(refused.failures[0]["commands"][0])[1].endswith("reset.yml")

    play("redeploy.yml", gpu_job_command="python3 job.py", gpu_devices=[0]).passed()
    job = the_job(node[200])
    assert started_as(node[200])["cwd"].startswith("/opt/gpuops/train/releases/")

    play("reset.yml", "-e", "gpu_job_name=train").passed()
    assert alive(job, stranger) == [False, True]


@pytest.mark.parametrize("dest", ["/opt/train", "/opt/link"])
def test_two_jobs_never_get_one_destination(project, node, dest):
    project.redeploy(devices=[0]).passed()
    node[200].run("ln -s train /opt/link")

    refused = project.redeploy(job_name="second", dest=dest, devices=[1]).failed("bad_input")

    assert "train" in refused.failures[0]["seen"] and "gpu_deploy_dest" in refused.output


@pytest.mark.parametrize(
    ("playbook", "typed", "said"),
    [
        ("restart.yml", "gpu_job_command=other", "gpu_job_command"),
        ("reset.yml", "gpu_job=train", "Did you mean gpu_job_name?"),
        ("reset.yml", '{"gpu_reset_protect": "serve.py  # the server"}', "gpu_reset_protect"),
    ],
)
def test_what_is_typed_and_would_have_no_effect_stops_nothing(project, play, node, playbook, typed, said):
    project.redeploy().passed()
    job = the_job(node[200])

    assert said in play(playbook, "-e", typed).failed("bad_input").output
    assert job.alive()


def test_a_job_whose_name_looks_like_a_secret_keeps_its_name(project, play, node):
    name = "hf_" + "a1B2" * 9
    project.redeploy(job_name=name, resume_args="--", resume=False).passed()
    node[200].run(f"systemctl kill -s KILL gpuops-job-{name}")

    play("watch.yml", gpu_watch_restarts=1)

    assert the_job(node[200]).alive()


def test_a_setting_can_return_to_its_default(project, module, node):
    project.redeploy(user="trainer").passed()

    module("pct_gpu_reset").passed()
    module("pct_job", containers=[{"vmid": 200, "user": "root", "job_settle": 0}]).passed()

    assert started_as(node[200])["uid"] == 0


def test_a_job_keeps_its_card_when_the_indexes_change(project, node):
    project.redeploy(devices=[0]).passed()
    run = json.loads(node[200].read(f"{STATE}/run.json"))
    # As if the card that is now number 1 had been number 0 at that start.
    other = node[200].run("nvidia-smi -i 1 --query-gpu=uuid --format=csv,noheader").stdout.split()
    node[200].write(f"{STATE}/run.json", json.dumps({**run, "cards": other}))

    project.restart(devices=[0])

    assert run["cards"] != other and node.used_mib()[:2] == [0, 1024]


def test_a_sweep_gets_free_cards_keeps_them_and_starts_nothing_if_they_are_too_few(play, node, tmp_path):
    sweep = {"gpu_jobs": SWEEP, "gpu_devices": "auto", "gpu_deploy_dest": "/srv/{{ gpu_job_name }}"}

    refused = play("redeploy.yml", "-e", "gpu_job_name=lr-*,other", **sweep).failed()

    assert "no_free_gpu" in refused.output and running(node[200]) == []
    play("redeploy.yml", "-e", "gpu_job_name=nothing-*", **sweep).failed("no_job")

    first = play("redeploy.yml", "-e", "gpu_job_name=lr-*", **sweep).passed()

    assert node.used_mib() == [1024, 1024, 0, 0] and sum(call[0] == "push" for call in node.pct_calls()) <= 2
    assert started_as(node[200], "/var/log/gpuops/lr-low/latest.log")["cwd"].startswith("/srv/lr-low/")
    taken = play("redeploy.yml", "-e", "gpu_job_name=other", **sweep).failed("no_free_gpu")
    assert "job lr-high" in taken.output and "job lr-low" in taken.output

    play("reset.yml", "-e", "gpu_job_name=lr-high", **sweep).passed()
    again = play("restart.yml", "-e", "gpu_job_name=lr-low", **sweep).passed()

    assert running(node[200]) == ["lr-low"] and rows(again)["lr-low"]["job_gpus"] == rows(first)["lr-low"]["job_gpus"]


def test_a_job_that_holds_no_memory_yet_keeps_its_free_card(play):
    loading = {name: {"gpu_job_command": "sleep 600", "gpu_job_gpus": 0} for name in SWEEP}
    play("redeploy.yml", "-e", "gpu_job_name=lr-*", gpu_jobs=loading, gpu_devices="auto").passed()

    taken = play("redeploy.yml", "-e", "gpu_job_name=other", gpu_jobs=loading, gpu_devices="auto").failed("no_free_gpu")

    assert "job lr-high in container 200 has it" in taken.output


def test_jobs_on_free_cards_are_verified_stopped_and_removed_each_by_itself(play, node):
    sweep = {"gpu_jobs": SWEEP, "gpu_devices": "auto"}
    play("redeploy.yml", "-e", "gpu_job_name=lr-*", **sweep).passed()
    assert "ended during the stop" not in play("restart.yml", "-e", "gpu_job_name=lr-*", **sweep).passed().output

    play("reset.yml", "-e", "gpu_job_name=lr-low", **sweep).passed()

    play("verify.yml", "-e", "gpu_job_name=lr-low", **sweep).passed()
    assert (
        not play("verify.yml", "-e", "gpu_job_name=lr-high", **sweep).failed("memory_held").failures[0].get("commands")
    )
    play("remove.yml", "-e", "gpu_job_name=lr-low,lr-hihg", **sweep).failed("no_job")
    assert exists(node[200], "/var/lib/gpuops/lr-low")
    play("remove.yml", "-e", "gpu_job_name=lr-low,other", **sweep).passed()
    assert not exists(node[200], "/var/lib/gpuops/lr-low") and running(node[200]) == ["lr-high"]


def test_one_jobs_failure_holds_up_no_other_after_the_checks(play, node):
    jobs = {**SWEEP, "lr-high": {"gpu_job_command": "python3 -c 'import absent'"}}

    failed = play("redeploy.yml", "-e", "gpu_job_name=lr-*", gpu_jobs=jobs, gpu_devices="auto").failed("job_exited")

    assert {name: row["verdict"] for name, row in rows(failed).items()} == {"lr-high": "failed", "lr-low": "running"}


def test_a_printed_command_begins_afresh_only_the_jobs_that_were_refused(play, node):
    sweep = {"gpu_devices": "auto", "gpu_job_resume_args": "--"}
    jobs = {**SWEEP, "lr-low": {"gpu_job_command": "python3 job.py --steps 3"}}
    play("redeploy.yml", "-e", "gpu_job_name=lr-*", gpu_jobs=jobs, **sweep).passed()
    play("wait.yml", "-e", "gpu_job_name=lr-low", gpu_jobs=jobs, **sweep).passed()
    jobs["lr-high"] = {"gpu_job_command": "python3 job.py --tag is-edited"}

    refused = play("redeploy.yml", "-e", "gpu_job_name=lr-*", gpu_jobs=jobs, **sweep).failed("resume_unclear")

    play(*shlex.split(refused.failures[0]["commands"][1])[1:], gpu_jobs=jobs, **sweep).passed()
    assert running(node[200]) == ["edited"]
    assert len(node[200].run("ls /var/log/gpuops/lr-low/2*.log").stdout.split()) == 1


def test_a_play_of_ones_own_starts_waits_for_and_fetches_a_sweep(play, tmp_path):
    roles = ", ".join(f"gpuops.proxmox.gpu_{role}" for role in ("redeploy", "wait", "fetch"))
    (tmp_path / "own.yml").write_text(f"- {{hosts: all, gather_facts: false, roles: [{roles}]}}\n")
    command = "python3 job.py --steps 3 && echo {{ gpu_job_name }} >out/name"
    sweep = {"gpu_job_command": command, "gpu_devices": "auto", "gpu_deploy_shared": ["out"]}

    play(tmp_path / "own.yml", gpu_job_name=["one", "two"], **sweep).passed()
    play("fetch.yml", "-e", "gpu_job_name=t*", gpu_fetch_dest="again").passed()

    fetched = {path.parts[-6]: path for path in (tmp_path / "project").glob("*/pve1/200/t*o/out/name")}
    assert {folder: path.read_text() for folder, path in fetched.items()} == {"results": "two\n", "again": "two\n"}
    assert (tmp_path / "project/results/pve1/200/one/out/name").read_text() == "one\n"


def test_two_plays_at_once_never_get_the_same_card(play, node):
    sweep = {"gpu_jobs": SWEEP, "gpu_devices": "auto", "wait": False}

    plays = [play("redeploy.yml", "-e", f"gpu_job_name={name}", **sweep) for name in ("lr-high", "lr-low")]

    assert all(each.passed() for each in plays) and node.used_mib() == [1024, 1024, 0, 0]
