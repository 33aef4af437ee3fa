"""A job that is stopped to be replaced is replaced, put back, or reported as down."""

import os
import re
import signal
from functools import partial

import pytest

from lab import wait_for
from lab.replacing import Job
from tests.lab.harness import alive, train
from tests.lab.replacing import Deployed, as_ranks


@pytest.fixture
def deployed(ansible, module, node, tmp_path):
    return partial(Deployed, ansible, module, node[200], tmp_path)


def press_ctrl_c(node, play):
    os.killpg(play.process.pid, signal.SIGINT)


def drop_connection(node, play):
    node.drop_ssh()


def kill_module_during_the_save(job):
    """Leaves the old run saving, and nobody to start the new one."""
    job.edit()
    play = job.held_at("save", lambda: job.start("redeploy.yml"))
    assert job.modules.kill()
    play.failed()


@pytest.mark.parametrize("stage", ["save", "smoke"])
def test_a_colleagues_whole_redeploy_fits_inside_ours(deployed, stage):
    ours, theirs = deployed("train", devices=[0]), deployed("tune", devices=[1])
    ours.edit()
    theirs.edit()
    play = ours.held_at(stage, lambda: ours.start("redeploy.yml", gpu_job_smoke=ours.command_for("smoke")))

    theirs.start("redeploy.yml", gpu_lock_timeout=2).passed()
    ours.open_gate(stage)

    play.passed()
    assert ours.running() == [2]
    assert theirs.running() == [2]


def test_a_build_that_comes_during_the_stop_does_not_keep_the_job_down(deployed, node):
    ours, theirs = deployed("train", devices=[0]), deployed("tune", devices=[1])
    ours.edit()
    play = ours.held_at("save", lambda: ours.start("redeploy.yml", gpu_lock_timeout=2))
    theirs.close_gate("build")
    build = theirs.start_deploy(build=theirs.command_for("build"))
    wait_for(lambda: node.find("modules.pct_deploy"), what="the build's module")

    ours.open_gate("save")

    play.passed()
    assert ours.running() == [2]
    theirs.open_gate("build")
    build.passed()


@pytest.mark.parametrize(("bad", "codes"), [(False, set()), (True, {"job_exited"})])
def test_a_build_does_not_change_the_verdict_of_a_start(deployed, module, bad, codes):
    ours, theirs = deployed("train", devices=[0]), deployed("tune", devices=[1])
    module("pct_gpu_reset", devices=[0]).passed()
    ours.edit(bad=bad)
    start = ours.held_at("load", lambda: ours.deploy_and_start(lock_timeout=1))
    build = theirs.held_at("build", lambda: theirs.start_deploy(build=theirs.command_for("build")))

    ours.open_gate("load")

    assert start.codes(200) == codes
    assert start.container()["deployment"]["proved"] is not bad
    theirs.open_gate("build")
    build.passed()


@pytest.mark.parametrize(
    ("cut", "bad", "launched"),
    [(press_ctrl_c, False, [1, 2]), (press_ctrl_c, True, [1, 2, 1]), (drop_connection, True, [1, 2, 1])],
)
def test_the_node_finishes_alone_after_the_first_signal(deployed, node, cut, bad, launched):
    job = deployed()
    job.edit(bad=bad)
    play = job.held_at("save", lambda: job.start("redeploy.yml", gpu_rollback_auto=True))
    cut(node, play)
    play.failed()

    job.open_gate("save")
    job.modules.wait()

    assert [event.version for event in job.events("launch")] == launched
    assert job.running() == launched[-1:]


def test_a_rerun_still_rolls_back_after_the_module_was_killed(deployed):
    job = deployed()
    job.edit(bad=True)
    play = job.held_at("load", lambda: job.start("redeploy.yml", gpu_rollback_auto=True))
    assert job.modules.kill()
    play.failed()
    job.open_gate("load")
    job.await_end()

    job.start("redeploy.yml", gpu_rollback_auto=True).failed("job_exited")

    assert job.running() == [1]


def test_a_service_that_its_failed_start_stopped_has_crashed_even_if_the_module_was_killed_next(deployed):
    job = deployed()
    job.edit(bad=True)
    job.start("redeploy.yml", gpu_job_service=True).failed("job_exited")
    # Takes back the step after the stop, since a kill cannot be timed to fall between the two.
    records = job.container.run("grep -rl job_exited /var/lib/gpuops /var/log/gpuops").stdout.split()
    assert records
    job.container.run(f"""sed -i 's/"job_exited"/null/' {" ".join(records)}""")

    assert job.status()["state"] == "crashed"
    job.start("watch.yml").failed("job_crashed")


def test_a_controller_that_dies_before_the_first_signal_leaves_a_job_running(deployed):
    job = deployed()
    job.edit()
    play = job.held_at("build", lambda: job.start("redeploy.yml", gpu_deploy_build=job.command_for("build")))
    play.process.kill()
    play.wait()

    job.open_gate("build")
    job.modules.wait()

    assert job.running() in ([1], [2])


def test_a_job_whose_module_was_killed_is_down_until_a_rerun(deployed):
    job = deployed()
    kill_module_during_the_save(job)
    job.open_gate("save")
    job.await_end()

    status = job.start("status.yml").passed()
    assert job.entry_in(status)["state"] == "down"
    assert re.search(r"is down since .*\d:\d\d.*: \w", job.entry_in(status)["summary"])
    assert status.container()["verdict"] == "down"
    job.start("watch.yml").failed("job_down")

    job.start("redeploy.yml").passed()
    assert job.running() == [2]
    job.start("watch.yml").passed()


def test_a_reset_turns_down_into_stopped(deployed):
    job = deployed()
    kill_module_during_the_save(job)
    job.open_gate("save")
    job.await_end()
    assert job.status()["state"] == "down"

    job.start("reset.yml").passed()

    assert job.status()["state"] == "stopped"


def test_a_job_is_starting_while_its_module_is_at_work(deployed):
    job = deployed()
    job.edit()
    play = job.held_at("smoke", lambda: job.start("redeploy.yml", gpu_job_smoke=job.command_for("smoke")))

    assert job.status()["state"] == "starting"

    job.open_gate("smoke")
    play.passed()


def test_a_rank_is_down_if_the_barrier_is_never_passed(ansible, both, tmp_path):
    waiting, failing = Job(both[0], tmp_path, "first"), Job(both[1], tmp_path, "second")
    ranks = as_ranks(waiting, failing, gpu_deploy_src=str(waiting.source), gpu_deploy_dest="/opt/train")
    ansible("redeploy.yml", **ranks).passed()
    waiting.edit()
    ranks["gpu_containers"][1]["gpu_job_smoke"] = "false"

    ansible("redeploy.yml", **ranks).failed()

    assert waiting.running() == []
    assert [job["state"] for job in ansible("status.yml").passed().container(200)["jobs"]] == ["down"]


@pytest.mark.parametrize("playbook", ["reset.yml", "redeploy.yml"])
def test_a_rerun_sends_no_second_signal_to_a_job_that_is_saving(deployed, playbook):
    job = deployed()
    job.edit()
    stops_all = {"gpu_job_name": None, "gpu_reset_scope": "gpu", "gpu_reset_grace": 120}
    first = job.held_at("save", lambda: job.start(playbook, **stops_all))
    assert job.modules.kill()
    first.failed()
    newcomer = train(job.container)  # its end shows that the rerun has sent its signals

    rerun = job.start(playbook, **stops_all)
    wait_for(lambda: not newcomer.alive(), 60, "the rerun's signals")
    job.open_gate("save")

    rerun.passed()
    assert len(job.events("signal")) == 1
    assert len(job.events("exit")) == 1


def test_a_running_job_takes_over_new_resume_arguments(deployed):
    job = deployed(resume_args=["--resume", "wrong"])
    [run] = job.processes()

    job.start("redeploy.yml", gpu_job_resume_args=["--resume", "right"]).passed()
    assert run.alive()

    job.crash()
    job.start("watch.yml", gpu_watch_restarts=1).passed()
    assert [each.command.split()[-1] for each in job.processes()] == ["right"]


def test_a_running_job_takes_over_a_new_probe(deployed, node):
    node[200].write("/root/old-endpoint", "")
    job = deployed(probe="test -e /root/old-endpoint")
    [run] = job.processes()
    node[200].run("mv /root/old-endpoint /root/new-endpoint")

    job.start("redeploy.yml", gpu_job_probe="test -e /root/new-endpoint").passed()

    assert job.entry_in(job.start("watch.yml").passed())["state"] == "serving"
    assert run.alive()


def test_ranks_are_not_restarted_or_rolled_back_onto_different_releases(ansible, module, both, tmp_path):
    first, second = Job(both[0], tmp_path, "first"), Job(both[1], tmp_path, "second")
    source = {"gpu_deploy_src": str(first.source), "gpu_deploy_dest": "/opt/train"}
    ranks = as_ranks(first, second)
    ansible("redeploy.yml", **ranks, **source).passed()
    first.edit()
    module("pct_deploy", containers=[200], src=first.source, dest="/opt/train").passed()

    ansible("restart.yml", **ranks).failed("halted")
    assert first.events("signal") + second.events("signal") == []

    first.edit()
    ansible("redeploy.yml", **ranks, **source).passed()  # now only what came before differs
    runs = first.processes() + second.processes()

    ansible("rollback.yml", **ranks).failed("halted")
    assert alive(*runs) == [True, True]


def test_ranks_that_were_deployed_on_different_releases_are_restarted_on_them(ansible, both, tmp_path):
    jobs = Job(both[0], tmp_path, "first"), Job(both[1], tmp_path, "second")
    jobs[1].edit()
    ranks = as_ranks(*jobs)
    sources = [{**entry, "gpu_deploy_src": str(job.source)} for entry, job in zip(ranks["gpu_containers"], jobs)]
    ansible("redeploy.yml", **{**ranks, "gpu_containers": sources}, gpu_deploy_dest="/opt/train").passed()

    ansible("restart.yml", **ranks).passed()

    assert [[event.version for event in job.events("ready")] for job in jobs] == [[1, 1], [2, 2]]


def test_a_full_disk_for_the_records_fails_before_the_stop(deployed, node):
    node[200].run("mkdir -p /var/lib/gpuops && mount -t tmpfs -o size=256k records /var/lib/gpuops")
    job = deployed()
    node[200].run("! cat /dev/zero >/var/lib/gpuops/fill")
    job.edit()

    job.start("redeploy.yml").failed("write_failed")

    assert job.events("signal") == []
    assert job.running() == [1]


def test_a_stop_lasts_until_systemd_has_run_the_last_hook_of_the_job(deployed, module, node):
    deployed("train")
    folder = "/run/systemd/system/gpuops-job-train.service.d"
    # A busy systemd leaves such a gap between two hooks: the unit has no process, and has not ended.
    aside = "/sys/fs/cgroup/system.slice/gpuops-job-aside.service"
    gap = f"/bin/sh -c 'mkdir {aside}; echo 0 >{aside}/cgroup.procs; exec sleep 1'"
    node[200].run(f"mkdir {folder}")
    node[200].write(f"{folder}/gap.conf", f"[Service]\nExecStopPost={gap}\n")
    node[200].run("systemctl daemon-reload")

    module("pct_gpu_reset", containers=[200]).passed()

    assert node[200].run("systemctl show -p ActiveState --value gpuops-job-train").stdout == "inactive\n"
