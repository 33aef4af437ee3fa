"""What a pass restarts, what it leaves alone, and whom it tells."""

import re
import shlex
import time

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.request import Request

from lab import wait_for
from tests.lab.deploying import as_release, started_as, the_job
from tests.lab.harness import train
from tests.lab.watching import (
    RESUMABLE,
    STEPS,
    Webhook,
    age_log,
    await_end,
    crash,
    job_options,
    log_path,
    look,
    plan,
    resume,
    start_again,
    start_job,
    stop,
    trip,
)

RESTARTS = {"watch_restarts": 1, "watch_startup": 0.001, "watch_progress": STEPS}
VARIABLES = {"gpu_watch_restarts": 1, "gpu_watch_startup": 0.001, "gpu_watch_progress": STEPS}


def hang(container):
    wait_for(lambda: container.read(log_path()).count("step") > 1)
    trip(container)
    age_log(container)
    return container.find("/tmp/train.json")[0]


def runs(container):
    return len(container.run("ls /var/log/gpuops/train/*-job-*.log").stdout.split())


def not_restarted(module, **options):
    decision = plan(module, **{**RESTARTS, **options})
    assert not decision.resumes
    return decision.failures[0]["seen"].partition("Not restarted: ")[2]


def test_a_hang_is_reported_then_resumed_and_each_change_is_posted_once(ansible, module, node, tmp_path):
    container = node[200]
    start_job(module, container, devices=[0])
    start_job(module, container, name="eval", devices=[1])
    [neighbour], hung = container.find("/tmp/eval.json"), hang(container)
    module("pct_hold", hold_for="1h", hold_reason="the long run").passed()

    with Webhook() as hook:
        notify = {"gpu_watch_notify": hook.url, "gpu_watch_state_file": str(tmp_path / "state.json")}
        reported = ansible("watch.yml", "-vvv", gpu_watch_startup=0.001, **notify).failed("job_stalled")
        planned = ansible("watch.yml", "--check", **VARIABLES, **notify).failed("job_stalled")
        assert hung.alive() and hook.states == ["stalled"]
        assert "would try to start job train again" in planned.output
        resumed = ansible("watch.yml", gpu_job_settle=0, **VARIABLES, **notify).passed()
        healthy = ansible("watch.yml", **VARIABLES, **notify).passed()

    assert hook.states == ["stalled", "resumed"] and "job train in container 200 on pve1" in hook.posts[0]["text"]
    assert (
        not hung.alive() and neighbour.alive() and re.match("ready, resuming after [1-9]", container.read(log_path()))
    )
    assert resumed.container()["verdict"] == "resumed" and resumed.changed
    assert healthy.container()["verdict"] == "progressing" and not healthy.changed
    for play in (reported, planned, resumed):
        assert not any(hook.SECRET in text for text in (play.output, str(play.report), node.journal()))


def test_no_job_fails_and_an_unreachable_node_is_posted(ansible, lab, tmp_path):
    ansible("watch.yml").failed("no_job")

    lab.write_inventory(lab.folder / "inventory.yml", {"pve1": {"gpu_containers": [200]}}, unreachable=["pve9"])
    with Webhook() as hook:
        notify = {"gpu_watch_notify": hook.url, "gpu_watch_state_file": str(tmp_path / "state.json")}
        ansible("watch.yml", gpu_containers=[200], **notify).failed("unreachable")
    assert [(event["node"], event["state"]) for event in hook.posts[0]["events"]] == [("pve9", "unreachable")]


def test_the_deployment_that_ran_is_resumed_and_not_a_later_push(ansible, module, node, tmp_path):
    project = as_release(ansible, tmp_path)
    shipped = {"folder": project.folder, "src": ".", "dest": "/opt/train", "command": ["python3", "job.py"]}
    module.deploy_and_start(job_settle=0, resume_args=["--", "--resume"], **shipped).passed()
    project.edit(2)
    module("pct_deploy", **shipped).passed()
    crash(node[200])

    resume(module, **RESTARTS).passed()

    started = started_as(node[200])
    assert the_job(node[200]).alive() and (started["version"], started["argv"]) == (1, ["--", "--resume"])


def test_it_gives_up_only_on_restarts_that_get_no_further(module, node):
    container, options = node[200], {**RESTARTS, "watch_progress": STEPS}
    start_job(module, container, "--fail", "crash")
    for _restart in range(2):
        wait_for(lambda: container.read(log_path()).count("step") > 2)
        trip(container)
        await_end(container)
        checkpoint = container.read("/tmp/train.json")
        resume(module, **options).passed()
    crash(container)
    container.run(f"sed -i --follow-symlinks '/^step/d' {log_path()}")
    container.write("/tmp/train.json", checkpoint)

    assert not_restarted(module, **options) == "gave up after 1 restart that got no further"

    start_job(module, container, resume=True)
    crash(container)
    assert plan(module, **options).resumes


def test_a_sick_or_taken_gpu_and_a_doubtful_pattern_keep_a_job_from_being_stopped(module, node):
    container = node[200]
    start_job(module, container, devices=[1])
    assert "silence alone" in not_restarted(module, watch_progress="^Step")
    hung = hang(container)

    node.fault(200, values={1: {"gpu_recovery_action": "Reset"}})
    assert "not fit to start on" in not_restarted(module)
    node.clear_faults()

    [decided] = plan(module, **RESTARTS).resumes
    stranger = train(node[202])
    assert "in container 202" in not_restarted(module)
    stop(module, decided).failed("superseded")
    assert hung.alive() and stranger.alive()


def test_a_hold_placed_after_a_crash_keeps_the_job_down(module, node):
    start_job(module, node[200])
    crash(node[200])
    crashed_in = int(time.time())
    wait_for(lambda: int(time.time()) > crashed_in)
    module("pct_hold", hold_for="1h", hold_reason="debugging", operator="ann").passed()

    assert "since it ended, ann holds the container" in not_restarted(module)


def test_a_service_is_resumed_if_it_stops_answering_and_left_to_systemd_if_it_crashes(module, node):
    container = node[200]
    command = f"test ! -e /tmp/broken && rm -f /tmp/down && exec {shlex.join(job_options(container)['command'])}"
    start_job(module, container, command=command, resume_args=None, probe="test ! -e /tmp/down", service=True)
    container.write("/tmp/down", "")

    resume(module, **RESTARTS).passed()

    assert look(module)["state"] == "serving" and runs(container) == 2
    container.run(": >/tmp/broken; systemctl kill -s KILL gpuops-job-train")
    wait_for(lambda: container.run("systemctl show -p NRestarts --value gpuops-job-train").stdout.strip() != "0")
    wait_for(lambda: look(module)["state"] == "crashed")
    assert not plan(module, watch_restarts=1).resumes


def test_a_job_that_shares_its_gpu_on_purpose_is_resumed_beside_the_other(module, node):
    companion = train(node[202])
    wait_for(lambda: int(node[202].run(f"ps -o etimes= -p {companion.pid}").stdout) > 1)
    start_job(module, node[200], devices=[1], scope="job")
    crash(node[200])

    resume(module, **RESTARTS).passed()

    assert companion.alive() and runs(node[200]) == 2


def test_a_job_that_could_not_start_again_is_not_stopped(module, node):
    container = node[200]
    container.run("ln -s /usr/bin/python3 /opt/python")
    start_job(module, container, command=["/opt/python", *job_options(container)["command"][1:]])
    hang(container)
    container.run("rm /opt/python")

    assert "/opt/python" in not_restarted(module)


@pytest.mark.parametrize("meanwhile", ["reset", "systemctl", "progress"])
def test_what_happens_after_the_pass_has_looked_is_not_undone(module, node, meanwhile):
    container = node[200]
    start_job(module, container)
    hung = hang(container)
    [decided] = plan(module, **RESTARTS).resumes

    if meanwhile == "reset":
        module("pct_gpu_reset").passed()
    else:
        container.run(
            "systemctl stop gpuops-job-train" if meanwhile == "systemctl" else f"echo step 99999 >>{log_path()}"
        )

    stop(module, decided).failed("superseded")
    assert hung.alive() == (meanwhile == "progress") and not plan(module, **RESTARTS).resumes


def test_a_reset_between_the_stop_and_the_start_is_not_undone(module, node):
    start_job(module, node[200])
    hang(node[200])
    [decided] = plan(module, **RESTARTS).resumes
    stop(module, decided).passed()
    assert plan(module, **RESTARTS).resumes, "a restart that was cut off is taken up again"

    module("pct_gpu_reset").passed()

    start_again(module, decided).failed("superseded")
    assert not node[200].find(RESUMABLE) and not plan(module, **RESTARTS).resumes


def test_two_passes_at_once_restart_once(module, node):
    start_job(module, node[200])
    hang(node[200])
    first, second, late = (plan(module, **RESTARTS).resumes[0] for _pass in range(3))

    stop(module, first, "first").passed()
    stop(module, second, "second").passed()
    start_again(module, first, "first").failed("superseded")
    start_again(module, second, "second").passed()
    stop(module, late, "late").failed("superseded")

    assert runs(node[200]) == 2 and len(node[200].find(RESUMABLE)) == 1


def test_one_pass_resumes_all_jobs_after_a_reboot(ansible, module, node):
    container, names = node[200], ("a", "b")
    for number, name in enumerate(names):
        start_job(module, container, name=name, devices=[number], scope="job")
    start_job(module, container, name="c", devices=[0], scope="job", resume_args=None)
    container.reboot()

    jobs = {"a": {}, "b": {}, "c": {"gpu_job_resume": False}}
    play = ansible("watch.yml", gpu_containers=[200], gpu_jobs=jobs, gpu_job_settle=0, gpu_watch_restarts=1).passed()

    assert [job["state"] for job in play.container()["jobs"]] == ["resumed", "resumed", "restarted"]
    assert all(container.read(log_path(name)).startswith("ready, resuming after") for name in names)
    shown = ansible("status.yml").passed().output
    assert "DEPLOYMENT" not in shown, "of several jobs at work, the status shows only a row each"
    assert len(re.findall(r"(?m)^ *[abc] +200 +progressing", shown)) == 3


def test_ranks_restart_together(ansible, module, both):
    for rank, container in enumerate(both):
        rank_env = {"NODE_RANK": str(rank), "NNODES": "2", "MASTER_ADDR": "rank0.example"}
        request = Request("start", "start", ("launch", "prove"), rank_env=rank_env)
        entry = {"vmid": container.vmid, **job_options(container)}
        module("pct_job", containers=[entry], request=request).passed()
    hang(both[1])
    assert plan(module, containers=[200, 201], **RESTARTS)[1:] == ([], [])
    crash(both[1])
    assert "this pass saw 1" in not_restarted(module, containers=[201])

    ansible("watch.yml", gpu_job_settle=0, **VARIABLES).passed()

    for rank, container in enumerate(both):
        [process] = container.find(RESUMABLE)
        assert runs(container) == 2 and f"\0NODE_RANK={rank}\0" in f"\0{container.read(f'/proc/{process.pid}/environ')}"
