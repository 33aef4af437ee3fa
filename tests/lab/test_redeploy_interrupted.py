"""Runs that are cut off, and runs that meet each other."""

import os
import signal

import pytest

from lab import wait_for
from tests.lab.deploying import (
    DEST,
    JOB,
    Project,
    as_release,
    current,
    leftovers,
    listing,
    releases,
    single_files,
    started_as,
    the_job,
)
from tests.lab.harness import train

# Holds up the first caller that names the stage in /root/hold, for as long as /root/held exists.
GATE = """#!/bin/sh
[ "$(cat /root/hold 2>/dev/null)" = "$1" ] && rm /root/hold && : >/root/held || exit 0
while [ -e /root/held ]; do sleep 0.05; done
"""
WRAPPERS = {
    "tar": '/usr/bin/tar "$@" && gate unpack',
    "mv": 'case $* in *.model.py.gpuops*) gate files;; */current.*new*) gate link;; esac; exec /usr/bin/mv "$@"',
    "systemctl": 'case $* in *" stop "*) gate stop;; *" start "*job*) gate start;; esac; exec /usr/bin/systemctl "$@"',
}


def install_gates(container):
    container.write("/usr/local/sbin/gate", GATE, 0o755)
    for name, script in WRAPPERS.items():
        container.write(f"/usr/local/sbin/{name}", f"#!/bin/sh\n{script}\n", 0o755)


def held_at(stage, node, container, start):
    if stage == "push":
        node.fault(container.vmid, push_seconds=2)
    else:
        container.write("/root/hold", stage)
    play = start()
    sign = f"ls {DEST}/.gpuops/incoming/archive.tar" if stage == "push" else "ls /root/held"
    wait_for(lambda: container.run(sign, check=False).stdout or play.process.poll() is not None, 120, stage)
    assert play.process.poll() is None, play.output
    node.clear_faults()
    return play


def drop_connection(node, container, play):
    node.drop_ssh()


def press_ctrl_c(node, container, play):
    os.killpg(play.process.pid, signal.SIGINT)


def holds_a_lock(node, process):
    return "/run/gpuops/" in node.run(f"ls -l /proc/{process.pid}/fd", check=False).stdout


def kill_module(node, container, play):
    """The worst case: the module and its shell get no chance to finish or tidy up."""
    module = next(
        each.pid for each in node.find("python3") if each.title.startswith("python") and holds_a_lock(node, each)
    )
    node.run(f"kill -KILL {module}")
    container.kill_workloads()


@pytest.mark.parametrize(
    ("cut", "stages"),
    [
        (drop_connection, ["push", "check", "stop", "load"]),
        (press_ctrl_c, ["unpack", "smoke"]),
        (kill_module, ["push", "files", "link", "start"]),
    ],
)
def test_a_rerun_converges_after_a_cut_at_any_stage(ansible, node, tmp_path, cut, stages):
    container = node[201]
    install_gates(container)
    project = as_release(
        ansible,
        tmp_path,
        gpu_containers=[201],
        gpu_deploy_files=single_files("/srv"),
        gpu_deploy_shared=["data"],
        gpu_job_resume=True,
        gpu_deploy_check="gate check",
        gpu_job_command="gate load; exec python3 job.py",
        gpu_job_smoke="gate smoke" if "smoke" in stages else None,
    )
    project("redeploy.yml").passed()
    container.write(f"{DEST}/current/data/set", "kept")

    for version, stage in enumerate(stages, 2):
        old = the_job(container)
        project.edit(version)
        either = (f"VERSION = {version - 1}\n", f"VERSION = {version}\n")
        play = held_at(stage, node, container, lambda: project.start("redeploy.yml"))
        cut(node, container, play)
        play.failed()

        assert old.alive() or stage not in ("push", "unpack", "check")
        for release in (current(container), *releases(container), "/srv"):
            assert container.read(f"{release}/job.py") == JOB, stage
            assert container.read(f"{release}/model.py") in either or release not in (current(container), "/srv")

        container.run("rm -f /root/held")
        project("redeploy.yml").passed()

        assert the_job(container) != old, stage
        assert started_as(container) == {"version": version, "argv": [], "cwd": current(container), "uid": 0}
        assert container.read("/srv/model.py") == either[1]
        assert container.read(f"{DEST}/current/data/set") == "kept"
        assert leftovers(node, container) == [], stage
    assert "(found" not in container.read("/var/lib/gpuops/train/history.json")


@pytest.mark.parametrize("cut", [drop_connection, press_ctrl_c])
def test_a_module_that_was_abandoned_during_the_check_stops_nothing(ansible, node, tmp_path, cut):
    container = node[200]
    install_gates(container)
    old = train(container)
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_deploy_check="gate check", gpu_reset_scope="gpu")
    play = held_at("check", node, container, lambda: project.start("redeploy.yml"))
    cut(node, container, play)
    play.failed()

    container.run("rm /root/held")
    node.run("flock /run/gpuops/200.train.staging.lock true")

    assert old.alive()


def test_an_upload_is_cleared_unless_it_is_being_written_or_a_module_holds_it(ansible, node, tmp_path):
    """The pct push of a killed module lives on for a while, reading an archive that nobody will use."""
    opened = {"pushed": "<{}/a.tar", "arriving": "3>>{}/a.tar", "held": "<{}"}
    for name, redirection in opened.items():
        spool = f"/var/tmp/gpuops-upload.200.{name}"
        node.run(f"mkdir {spool} && touch {spool}/a.tar")
        node.spawn(f"sh -c 'exec sleep 600 {redirection.format(spool)}'")
    wait_for(lambda: sum(each.command == "sleep 600" for each in node.processes()) == 3, 30, "the files to be open")

    as_release(ansible, tmp_path, gpu_containers=[200])("deploy.yml").passed()

    assert leftovers(node) == ["gpuops-upload.200.arriving", "gpuops-upload.200.held"]


def test_a_rollback_that_was_cut_off_is_finished_not_repeated(ansible, node, tmp_path):
    container = node[200]
    install_gates(container)
    project = as_release(ansible, tmp_path, gpu_containers=[200])
    for version, playbook in enumerate(("deploy.yml", "deploy.yml", "redeploy.yml"), 1):
        project.edit(version)
        project(playbook).passed()
    play = held_at("link", node, container, lambda: project.start("rollback.yml"))
    kill_module(node, container, play)
    play.failed()

    project("rollback.yml").passed()

    assert (started_as(container)["version"], started_as(container)["cwd"]) == (2, current(container))


def test_two_redeploys_at_once_end_with_one_job_on_one_release(ansible, node, both, tmp_path):
    projects = [as_release(ansible, tmp_path / name, gpu_deploy_files=single_files("/srv")) for name in "ab"]
    projects[1].edit(2)

    plays = [each.start("redeploy.yml") for each in projects]
    passed = [play.report["ok"] for play in plays]

    assert any(passed), plays[0].output + plays[1].output
    assert {each["code"] for play in plays for each in play.failures} <= {"superseded"}
    for container in both:
        run = started_as(container)
        assert the_job(container).alive() and run["cwd"] == current(container)
        assert passed[run["version"] - 1]
        assert container.run(f"cat {DEST}/current/model.py /srv/model.py").stdout == f"VERSION = {run['version']}\n" * 2
    assert node.used_mib() == [1024, 0, 1024, 0]
    assert leftovers(node, *both) == []


def test_a_restart_that_was_overtaken_still_runs_its_own_files(ansible, node, tmp_path):
    container = node[200]
    install_gates(container)
    project = Project(ansible, tmp_path, gpu_containers=[200], gpu_deploy_files=single_files("/srv"))
    project("deploy.yml", gpu_deploy_check="gate check").passed()
    restart = held_at("check", node, container, lambda: project.start("restart.yml"))
    os.killpg(restart.process.pid, signal.SIGSTOP)
    try:
        container.run("rm /root/held")
        project.edit(2)
        project("redeploy.yml").passed()
    finally:
        os.killpg(restart.process.pid, signal.SIGCONT)

    assert restart.passed().container()["deployment"]["number"] == started_as(container)["version"] == 1
    assert the_job(container).alive() and listing(container, "/srv") == ["__pycache__", "job.py", "model.py"]


def test_a_redeploy_whose_staged_files_were_pruned_is_superseded_and_stops_nothing(ansible, node, tmp_path):
    container = node[200]
    install_gates(container)
    slow, quick = (
        Project(ansible, tmp_path / name, gpu_containers=[200], gpu_deploy_files=single_files("/srv")) for name in "ab"
    )
    quick.edit(2)
    overtaken = held_at("check", node, container, lambda: slow.start("redeploy.yml", gpu_deploy_check="gate check"))
    os.killpg(overtaken.process.pid, signal.SIGSTOP)
    try:
        container.run("rm /root/held")
        quick("redeploy.yml").passed()
    finally:
        os.killpg(overtaken.process.pid, signal.SIGCONT)

    overtaken.failed("superseded")
    assert started_as(container)["version"] == 2
    assert the_job(container).alive()
