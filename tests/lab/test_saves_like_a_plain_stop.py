"""A job that saves under some plain way of stopping it saves under a reset, and the report says what it saved."""

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start
from tests.lab.scenery import (
    LAUNCHER,
    PARENT,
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
LOGGED = "StandardOutput=append:/root/log"


@pytest.mark.parametrize(
    "shape",
    [
        "--saver parent --channel pipe",
        "--saver parent --channel unix --start exec",
        "--saver parent --channel tcp --start exec --parent-on-term forward",
        "--saver parent --channel output --start exec --parent-on-term forward",
        "--saver parent --channel pipe --parent-on-term ask --worker-on-term nothing",
        "--saver sibling --channel unix --start exec",
        "--saver sibling --channel output",
        "--start exec --parent-on-term forward --loader",
    ],
)
def test_a_job_of_several_processes_saves(module, node, shape):
    start(node[201], f"sh -c '{SHAPES} {shape} /tmp/saved; {next_stage('saved')}'")

    done = module("pct_gpu_reset", containers=[201]).passed()

    assert files_in_tmp(node[201]) == {"saved"}
    assert not killed(done)


def test_the_end_of_a_pipeline_may_finish(module, node):
    container = node[201]
    job = f"{SHAPES} --role worker --channel output /dev/null"
    line = f"({job}; {next_stage('piped')}) | cat | {SHAPES} --role sibling /tmp/piped"
    service(container, "gpuops-job-train", f"/bin/sh -c '{line}'", "StandardError=file:/root/log")
    wait_for(lambda: "ready" in container.run("cat /root/log", check=False).stdout, 60)

    module("pct_gpu_reset", containers=[201]).passed()

    assert files_in_tmp(container) == {"piped"}


def test_a_woken_parent_does_not_work_through_its_queue(module, node):
    container = node[200]
    start(container, f"{SHAPES} --saver parent --channel pipe --then 'echo >>/tmp/runs; exec sleep 99' /tmp/saved")

    done = module("pct_gpu_reset").passed()

    assert "saved" in files_in_tmp(container)
    assert len(container.run("cat /tmp/runs", check=False).stdout) <= 1
    assert not killed(done)


def test_a_launcher_of_unknown_name_kills_no_rank_that_is_saving(module, node):
    container = node[200]
    ranks = [saving(container, "slow"), saving(container, "quick", "--checkpoint-seconds 0"), f"python3 {TRAIN}"]
    quoted = " ".join(f'"{rank}"' for rank in ranks)
    container.write("/root/run.sh", f"/root/zorp {WORKLOADS}/ranks.pl {quoted}\n{next_stage('slow')}\n")
    container.run("cp /usr/bin/perl /root/zorp")
    start(container, "sh /root/run.sh", ready=3)

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"slow", "quick"}
    assert not frozen_cgroups(container)


def start_ranks_in_a_script(container, wrapper=""):
    """Two ranks under a launcher of unknown name, in a script with a second line and a process group of its own."""
    ranks = f'"{saving(container, "saved")}" "python3 {TRAIN}"'
    container.write("/root/run.sh", f"{wrapper} perl {WORKLOADS}/ranks.pl {ranks}\n{next_stage('saved')}\n")
    return start(container, "setsid sh /root/run.sh", ready=2)


@pytest.mark.parametrize("wrapper", ["", "timeout --foreground 600"])
def test_an_unknown_launcher_that_was_stopped_with_ctrl_z_ends_with_its_ranks(module, node, wrapper):
    container = node[200]
    start_ranks_in_a_script(container, wrapper)
    container.run(f"kill -STOP -{container.find('/root/run.sh')[0].pid}")

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"saved"}
    assert container.find("ranks.pl") + container.find("/root/run.sh") == []


def test_a_script_above_an_unknown_launcher_does_not_run_on_if_another_job_survives_kill(module, node):
    container = node[200]
    start_ranks_in_a_script(container)
    start(container, f"python3 {TRAIN} --stuck")

    module("pct_gpu_reset", grace=2, timeout=2).failed("unkillable")

    assert container.find("/root/run.sh") == []
    assert files_in_tmp(container) == {"saved"}


@pytest.mark.parametrize(
    ("signal", "setting"),
    [
        ("INT", "KillSignal=SIGINT"),
        ("USR1", "ExecStop=/bin/sh -c 'kill -USR1 $MAINPID; sleep 2'"),
        ("TERM", "ExecStop=/bin/true\nTimeoutStopSec=0.1"),
    ],
    ids=["KillSignal", "ExecStop", "TimeoutStopSec"],
)
def test_a_unit_is_stopped_in_its_own_way(module, node, signal, setting):
    container = node[200]
    service(container, "job", saving(container, "saved", f"--checkpoint-on {signal}"), f"{setting}\n{LOGGED}")
    wait_for(lambda: "ready" in container.run("cat /root/log", check=False).stdout, 60)

    done = module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"saved"}
    assert "at boot" not in notes_of(done)


def test_a_units_watchdog_does_not_abort_the_save(module, node):
    container = node[200]
    pings = "until grep -q saving /root/log; do systemd-notify WATCHDOG=1; sleep 0.2; done; exec sleep 99"
    job = saving(container, "saved", "--checkpoint-seconds 4")
    service(container, "job", f"/bin/sh -c '({pings}) & exec {job}'", f"WatchdogSec=3\nNotifyAccess=all\n{LOGGED}")
    all_ready(container, 1)

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"saved"}


def test_a_unit_that_starts_at_boot_is_named_with_the_command_that_keeps_it_down(module, node):
    service(node[200], "job", f"/usr/bin/python3 {TRAIN}", "[Install]\nWantedBy=multi-user.target")
    node[200].run("systemctl enable job")
    holding(node, 0)

    assert "systemctl disable job.service." in notes_of(module("pct_gpu_reset").passed())


def test_a_parent_whose_handler_was_not_run_is_named_after_a_kill(module, node):
    shape = "--saver parent --channel tcp --start exec --parent-on-term ask --worker-on-term nothing"
    start(node[200], f"{SHAPES} {shape} /tmp/saved")

    assert "gpu_reset_signal_to" in notes_of(module("pct_gpu_reset", grace=0.5).passed())


def test_a_job_under_a_debugger_is_refused(module, node):
    trace_me = "import ctypes, os, sys; ctypes.CDLL(None).ptrace(0, 0, 0, 0); import train; train.main()"
    start(node[200], f"env PYTHONPATH={WORKLOADS} python3 {PARENT} python3 -c '{trace_me}' --checkpoint /tmp/saved")

    assert "under a debugger" in module("pct_gpu_reset").failed("save_in_doubt").failures[0]["seen"]

    assert node.used_mib()[0]
    module("pct_gpu_reset", grace=0).passed()


@pytest.mark.parametrize("setting", [{"signal": "USR1"}, {"signal_to": ["relay.sh"]}], ids=["signal", "signal_to"])
def test_a_script_that_relays_the_signal_is_refused_with_the_setting(module, node, setting):
    container = node[200]
    job = saving(container, "saved", "--checkpoint-on USR1")
    container.write("/root/relay.sh", f"trap 'kill -USR1 $!; wait' TERM\n{job} &\nwait\n")
    start(container, f"sh -c 'bash /root/relay.sh; {next_stage('saved')}'")

    refused = module("pct_gpu_reset").failed("save_in_doubt")
    module("pct_gpu_reset", **setting).passed()

    assert "gpu_reset_signal=USR1" in refused.failures[0]["advice"] and not refused.changed
    assert files_in_tmp(container) == {"saved"}


def test_a_named_script_may_exit_before_its_job_has_saved(module, node):
    job = saving(node[200], "saved", "--checkpoint-on USR1").replace("0.5", "1")
    relay = "trap 'kill -USR1 $!; exit' TERM"
    node[200].write("/root/relay.sh", f"{relay}\n{job} &\nwait\n")
    start(node[200], "bash /root/relay.sh")

    done = module("pct_gpu_reset", signal_to=["relay.sh"]).passed()

    assert [each["signal"] for each in done.container()["stopped"]] == ["TERM", None]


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
        ("--checkpoint out/last.pt", "Job train saved out/last.pt, 34 B."),
        ("--checkpoint missing/last.pt", "error during the stop: FileNotFoundError"),
        ("", "Job train wrote no file in its folders after the stop signal."),
    ],
)
def test_the_report_says_what_a_deployed_job_wrote(module, node, options, said):
    node[200].run("mkdir -p /root/out; touch /root/out/older.pt")
    module("pct_job", command=["python3", TRAIN, *options.split()], state="started", job_settle=0).passed()
    all_ready(node[200], bool(options))

    assert said in notes_of(module("pct_gpu_reset").passed())


def test_a_search_that_is_cut_short_says_so_and_still_finds_the_checkpoint(module, node):
    container = node[200]
    container.run("mkdir -p /root/out /root/data")
    container.write(
        "/usr/local/bin/find", '#!/bin/sh\n[ "$2" != /root/data ] || sleep 99\nexec /usr/bin/find "$@"\n', 0o755
    )
    module("pct_job", command=["python3", TRAIN, "--checkpoint", "out/last.pt"], state="started", job_settle=0).passed()
    all_ready(container, 1)

    notes = notes_of(module("pct_gpu_reset").passed())

    assert "saved out/last.pt, 34 B. The search was cut short" in notes
    assert not container.find("sleep 99")


def test_a_search_that_hangs_costs_no_start(ansible, module, node):
    container = node[200]
    module("pct_job", command=["python3", TRAIN], job_settle=0).passed()
    [old] = container.find(TRAIN)
    hangs = '#!/bin/sh\ntrap "" TERM\ncase $* in *-newerct*) sleep 20 ;; esac\nexec /usr/bin/find "$@"\n'
    container.write("/usr/local/bin/find", hangs, 0o755)

    ansible("restart.yml", gpu_containers=[200], gpu_job_resume=False, gpu_job_settle=0, gpu_probe_timeout=10).passed()

    assert not old.alive() and container.find(TRAIN)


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
