"""A job that saves under some plain way of stopping it saves under a reset, and the report says what it saved."""

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start
from tests.lab.scenery import (
    LAUNCHER,
    all_ready,
    files_in_tmp,
    frozen_cgroups,
    holding,
    killed,
    next_stage,
    notes_of,
    saving,
    service,
)

SHAPES = f"python3 {WORKLOADS}/shapes.py"


def test_parents_that_collect_and_readers_of_a_pipe_finish(module, node):
    container = node[201]
    for shape in ("collect-pipe", "collect-socket", "lead"):
        start(container, f"sh -c '{SHAPES} {shape} /tmp/{shape}; {next_stage(shape)}'")
    line = f"({SHAPES} stream -; {next_stage('piped')}) | cat | {SHAPES} upload /tmp/piped"
    service(container, "gpuops-job-train", f"/bin/sh -c '{line}'", "StandardError=file:/root/log")
    wait_for(lambda: "ready" in container.run("cat /root/log", check=False).stdout, 60)

    done = module("pct_gpu_reset", containers=[201]).passed()

    assert files_in_tmp(container) == {"collect-pipe", "collect-socket", "lead", "piped"}
    assert len(container.read("/tmp/piped")) == 300_000
    assert not killed(done)


def test_a_launcher_of_unknown_name_kills_no_rank_that_is_saving(module, node):
    container = node[200]
    ranks = [saving(container, "slow"), saving(container, "quick", "--checkpoint-seconds 0"), f"python3 {TRAIN}"]
    quoted = " ".join(f'"{rank}"' for rank in ranks)
    container.write("/root/run.sh", f"perl {WORKLOADS}/ranks.pl {quoted}\n{next_stage('slow')}\n")
    start(container, "sh /root/run.sh", ready=3)

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"slow", "quick"}
    assert not frozen_cgroups(container)


def test_a_unit_is_stopped_in_its_own_way_and_named_if_it_starts_at_boot(module, node):
    container = node[200]
    service(container, "signal", saving(container, "signal", "--checkpoint-on INT"), "KillSignal=SIGINT")
    stop = "ExecStop=/bin/sh -c 'kill -USR1 $MAINPID; sleep 2'\n[Install]\nWantedBy=multi-user.target"
    service(container, "command", saving(container, "command", "--checkpoint-on USR1"), stop)
    container.run("systemctl enable command")
    pings = "while systemd-notify WATCHDOG=1; do sleep 0.3; done"
    job = saving(container, "watchdog", "--checkpoint-seconds 4")
    service(container, "watchdog", f"/bin/sh -c '{pings} & exec {job}'", "WatchdogSec=3\nNotifyAccess=all")
    all_ready(container, 2)
    wait_for(lambda: node.used_mib()[0] == 300, 60)

    done = module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"signal", "command", "watchdog"}
    assert "systemctl disable command.service." in notes_of(done)
    assert "disable signal" not in notes_of(done)


def test_a_script_that_relays_the_signal_is_pointed_out_and_can_be_named(module, node):
    container = node[200]
    job = saving(container, "saved", "--checkpoint-on USR1")
    container.write("/root/relay.sh", f"trap 'kill -USR1 $!; wait' TERM\n{job} &\nwait\n")
    start(container, f"sh -c 'bash /root/relay.sh; {next_stage('saved')}'")

    planned = module("pct_gpu_reset", check_mode=True).passed()
    done = module("pct_gpu_reset", signal_to=["relay.sh"]).passed()

    assert "gpu_reset_signal_to" in notes_of(planned)
    assert "gpu_reset_signal_to" not in notes_of(done)
    assert files_in_tmp(container) == {"saved"}


def test_a_queue_that_is_no_parent_of_the_job_is_noticed(module, node):
    container = node[200]
    job = f"python3 {TRAIN}"
    start(container, f"flock /root/turn {job}")
    container.spawn(f"flock /root/turn {job} --load-seconds 1 --tag next")

    done = module("pct_gpu_reset").failed("respawned")

    assert "--tag next" in done.failures[0]["seen"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("--checkpoint out/last.pt", "Job train saved out/last.pt, 34 bytes."),
        ("--checkpoint missing/last.pt", "error during the stop: FileNotFoundError"),
        ("", "Job train wrote nothing in its folders as it stopped."),
    ],
)
def test_the_report_says_what_a_deployed_job_wrote(module, node, options, said):
    node[200].run("mkdir -p /root/out; touch /root/out/older.pt")
    module("pct_job", command=["python3", TRAIN, *options.split()], state="started", job_settle=0).passed()
    all_ready(node[200], bool(options))

    assert said in notes_of(module("pct_gpu_reset").passed())


def test_a_service_that_was_reset_is_not_enabled_by_systemds_presets(module, node):
    """A first boot applies them."""
    module("pct_job", command=["python3", TRAIN], service=True, state="started", job_settle=0).passed()

    module("pct_gpu_reset").passed()

    node[200].run("systemctl preset --preset-mode=enable-only gpuops-job-train")
    assert node[200].run("systemctl is-enabled gpuops-job-train", check=False).stdout == "disabled\n"


def test_a_command_of_exec_is_stopped_and_its_status_is_reported(ansible, module, node):
    module("pct_job", command=["python3", TRAIN], state="started", job_settle=0).passed()
    play = ansible.start("exec.yml", gpu_containers=[200], gpu_exec_command=f"python3 {TRAIN} --gpus 1")
    holding(node, 1)

    module("pct_gpu_reset").passed()

    assert "pct_failed" not in play.failed().output
    assert not list(node[200].cgroup.rglob("gpuops-once-*"))


@pytest.mark.gpu
def test_the_trainer_under_torchrun_saves_while_its_loader_workers_live(module, lab, node):
    """Simulated, stand-ins take the places of the Trainer and torchrun."""
    container = node[200]
    if lab.real_gpu:
        job, proof = f"{WORKLOADS}/hf_trainer.py /tmp/out", "test -s /tmp/out/checkpoint-*/trainer_state.json"
    else:
        job, proof = f"--store {TRAIN} --workers 2 --checkpoint /tmp/out", "grep '\"workers_alive\": 2' /tmp/out"
    launcher = start(container, f"{container.python} {LAUNCHER} {job}")

    done = module("pct_gpu_reset").passed()

    assert container.run(proof, check=False).returncode == 0, launcher.output()
    assert not killed(done)
