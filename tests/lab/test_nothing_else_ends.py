"""What a reset must leave alive, and how it owns up when something ends all the same."""

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, alive, idle, start, train
from tests.lab.scenery import (
    LAUNCHER,
    PARENT,
    all_ready,
    files_in_tmp,
    holding,
    is_active,
    next_stage,
    notes_of,
    saving,
    service,
)

IDLE = f"{WORKLOADS}/idle.py"
BOARD = f"python3 {IDLE} --name board"
DRIVER = "import os, subprocess\nsubprocess.Popen('{board}'.split())\nos.system('{job}')\nos.system('{then}')\n"


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("make -j2 -f /root/run", "all: a b\na:\n\t{job}\nb:\n\t{board}\n"),
        ("bash /root/run", "trap 'kill $(jobs -p)' EXIT\n{board} &\n{job}\n"),
        ("sh -c '{board} & {job}; {then}'", ""),
        ("python3 /root/run", DRIVER),
    ],
    ids=["make", "trap", "inline", "driver"],
)
def test_a_protected_process_outlives_the_parent_that_it_shares_with_the_job(module, both, command, script):
    for container in both:
        parts = {"board": BOARD, "job": saving(container, "saved"), "then": next_stage("saved")}
        container.write("/root/run", script.format(**parts))
        start(container, command.format(**parts), ready=2)

    done = module("pct_gpu_reset", containers=[200, 201], protect=["--name board"]).passed()

    for container in both:
        assert len(container.find("--name board")) == 1
        assert container.find("/root") == []
        assert files_in_tmp(container) == {"saved"}
        assert "also_ended" not in done.container(container.vmid)


def test_what_a_terminal_takes_along_is_in_the_plan_and_refused_if_protected(module, node):
    container = node[200]
    helpers = f"{container.python} {IDLE} --name board &\nnohup {container.python} {IDLE} --name apart >/dev/null &"
    container.write("/root/run.sh", f"{helpers}\n{saving(container, 'saved')}\n{next_stage('saved')}\n")
    container.run("tmux new-session -d 'exec sh /root/run.sh'")
    all_ready(container, 1)

    module("pct_gpu_reset", protect=["board"]).failed("shared_unit")
    planned = module("pct_gpu_reset", check_mode=True).passed()
    module("pct_gpu_reset", protect=["apart"]).passed()

    assert ["board" in each["command"] for each in planned.container()["stopped"] if IDLE in each["command"]] == [True]
    assert container.find("apart") and not container.find("board") and files_in_tmp(container) == {"saved"}


def test_a_unit_that_requires_the_jobs_lives_and_one_bound_to_it_is_named(module, node):
    container = node[200]
    service(container, "model", saving(container, "saved"))
    for name, link in (("site", "Requires=model"), ("part", "PartOf=model"), ("bound", "BindsTo=model")):
        service(container, name, f"{container.python} {IDLE} --name {name}", f"[Unit]\n{link}.service")
    service(container, "further", f"{container.python} {IDLE} --name further", "[Unit]\nRequires=bound.service")
    all_ready(container, 1)

    module("pct_gpu_reset", protect=["further"]).failed("shared_unit")
    planned = module("pct_gpu_reset", check_mode=True).passed()
    done = module("pct_gpu_reset", protect=["name site"]).passed()

    assert [is_active(container, name) for name in ("site", "part", "bound", "further")] == [True, True, False, False]
    for call in (planned, done):
        assert sorted(call.container()["units"]) == ["bound.service", "further.service", "model.service"]
        assert len(call.container()["stopped"]) == 3 and "site.service depends on model.service" in notes_of(call)


def test_a_job_that_is_pid_1_or_that_pid_1_waits_for_is_refused(module, node, both):
    for container, line in zip(both, (f"exec python3 {TRAIN}", f"python3 {TRAIN}; :")):
        container.write("/entry.sh", f"#!/bin/sh\nexport PATH=/usr/bin\nexec >/dev/null\n{line}\n", 0o755)
        container.stop()
        config = f"/var/lib/lxc/{container.vmid}/config"
        node.run(f"sed -i 's|^lxc.init.cmd.*|lxc.init.cmd = /entry.sh|' {config}; lxc-start -n {container.vmid}")
    holding(node, 0, 2)

    refused = module("pct_gpu_reset", containers=[200, 201], force=True).failed("job_is_init")

    assert all(
        f"pct shutdown {vmid}" in each["advice"] for vmid, each in zip((200, 201), refused.failures, strict=True)
    )
    assert all(container.find(TRAIN) for container in both)


def test_a_loading_job_that_was_given_other_gpus_lives(module, node):
    container = node[200]
    run = f"{container.python} {TRAIN}"
    bobs = f"CUDA_VISIBLE_DEVICES=1 {run} --load-seconds 600 --tag bob"
    container.write("/root/both.sh", f"{bobs} &\nCUDA_VISIBLE_DEVICES=0 {run} &\nwait\n")
    start(container, "bash /root/both.sh")
    container.spawn(bobs)
    wait_for(lambda: len(container.find("--tag bob")) == 2)

    module("pct_gpu_reset", devices=[0]).failed("job_spans_gpus")
    container.run(f"kill -9 {container.find('both.sh')[0].pid}")
    module("pct_gpu_reset", devices=[0], match=["train.py"]).passed()

    assert len(container.find("--tag bob")) == 2 and node.used_mib()[0] == 0


def test_a_spared_web_ui_keeps_its_other_children_and_loses_its_gpu_jobs(module, node):
    container = node[200]
    job = f"{container.python} {LAUNCHER} --nproc 2 {TRAIN} --checkpoint /tmp/saved"
    container.write("/root/webui.py", container.read(PARENT))
    also = f"{container.python} {IDLE} --name etl"
    ui = start(container, f"{container.python} /root/webui.py --stay --reads pipe --also '{also}' {job}", ready=3)

    done = module("pct_gpu_reset", spare=["webui.py"], scope="python").passed()

    assert ui.alive() and len(container.find("name etl")) == 2 and len(container.find(TRAIN)) == 1
    assert files_in_tmp(container) == {"saved"} and done.container()["clean"]


def test_a_spared_process_that_the_job_takes_along_is_listed_and_a_protected_one_fails(module, node, both):
    spared = []
    for container, name in zip(both, ("board", "keep-me")):
        spared.append(idle(container, f"--name {name}"))
        handler = f"signal.signal(signal.SIGTERM, lambda *_: (os.kill({spared[-1].pid}, 9), sys.exit()))"
        lines = ["import os, signal, sys", f"sys.path.append('{WORKLOADS}')", "import gpu", "gpu.allocate(0, 100)"]
        container.write("/root/job.py", "\n".join([*lines, handler, "print('ready', flush=True)", "signal.pause()"]))
        start(container, f"{container.python} /root/job.py")
    bystander = train(node[200], "--gpus none")

    done = module("pct_gpu_reset", containers=[200, 201], protect=["keep-me"]).failed("protected_ended")

    assert done.codes(200) == set() and alive(bystander, *spared) == [True, False, False]
    for vmid, process in zip((200, 201), spared):
        assert [each["pid"] for each in done.container(vmid)["also_ended"]] == [process.pid]
    assert "--name board" in notes_of(done)


def test_the_plan_says_whose_job_it_stops(module, node):
    started = {"command": [node[200].python, TRAIN], "state": "started", "job_settle": 0}
    module("pct_job", job_name="tune", operator="night-shift", **started).passed()

    assert "Job tune was started by night-shift at 20" in notes_of(module("pct_gpu_reset", check_mode=True).passed())
