"""However a job was launched, it gets to save, and nothing above it goes on as if it had finished."""

import shlex

import pytest

from lab import wait_for
from tests.lab.harness import TRAIN, WORKLOADS, start, train
from tests.lab.scenery import (
    LAUNCHER,
    PARENT,
    all_ready,
    files_in_tmp,
    frozen_cgroups,
    is_active,
    killed,
    next_stage,
    notes_of,
    prompt,
    saving,
    service,
)

PLACES = ["background", "tmux", "fed", "typed", "unit", "helper", "ours", "no-gpu"]
PARENTS = ["trap", "deep", "make", "perl", "su", "unknown"]


def stages(container, way, first_line="", job=None):
    """Writes a script of two stages, and returns its path."""
    container.write(f"/root/{way}.sh", f"{first_line}\n{job or saving(container, way)}\n{next_stage(way)}\n")
    return f"/root/{way}.sh"


def in_stages(container, way):
    """Starts a job that saves to /tmp/WAY, below something that would destroy that file next."""
    job, then = saving(container, way), next_stage(way)
    if way == "background":
        container.spawn(f"bash {stages(container, way, 'set -e')}")
    elif way == "tmux":
        container.run(f"tmux new-session -d 'exec bash {stages(container, way)}'")
    elif way == "fed":
        container.run(f"tmux new-session -d 'exec bash <{stages(container, way)}'")
    elif way == "typed":
        prompt(container, f"bash {stages(container, way)}; test -e /tmp/typed || touch /tmp/typed.too-early")
    elif way == "unit":
        service(container, "job", f"/bin/sh {stages(container, way)}", "Restart=always")
    elif way == "helper":
        service(container, "job", f"/bin/sh {stages(container, way, 'tail -f /dev/null &')}")
    elif way == "ours":
        service(container, "gpuops-job-train", f"/bin/bash {stages(container, way, 'set -e')}")
    elif way == "no-gpu":
        driver = f"{container.python} {PARENT} --reads pipe {job} --gpus none"
        service(container, "gpuops-job-train", f"/bin/sh {stages(container, way, job=driver)}")
    elif way == "trap":
        container.spawn("bash " + stages(container, way, f"trap '{then}' EXIT TERM"))
    elif way == "deep":
        container.spawn("bash " + stages(container, way, job=f"timeout 600 sh -c '{job} | tee /dev/null; {then}'"))
    elif way == "make":
        container.write("/root/Makefile", f"all:\n\t{job}\n\t{then}\n")
        container.spawn("make -C /root")
    elif way == "perl":
        container.write("/root/run.pl", f"system('{job}'); system('{then}');\n")
        container.spawn("perl /root/run.pl")
    elif way == "su":
        container.spawn(f"runuser -u trainer -- sh -c '{job}; {then}'")
    elif way == "unknown":  # a parent of unknown habits, which turns out to end with its child
        container.write("/root/wait.pl", f"fork or exec '{job}'; $SIG{{CHLD}} = sub {{exit}}; sleep;")
        container.spawn(f"sh {stages(container, way, job='perl /root/wait.pl')}")


@pytest.mark.parametrize(
    "way",
    [
        "background",
        "tmux",
        "fed",
        "typed",
        "unit",
        "helper",
        "ours",
        "no-gpu",
        "trap",
        "deep",
        "make",
        "perl",
        "su",
        "unknown",
    ],
)
def test_no_script_above_the_program_runs_another_line(module, both, way):
    for container in both:
        in_stages(container, way)
        all_ready(container, 1)

    done = module("pct_gpu_reset", containers=[200, 201]).passed()

    assert killed(done) == []
    for container in both:
        assert files_in_tmp(container) == {way}
        assert [process for process in container.find("/root/") if process.title != "tmux: server"] == []
        assert not is_active(container, "job")
        assert frozen_cgroups(container) == []


@pytest.mark.parametrize("key", ["ExecStart", "ExecStartPost"])
def test_a_oneshot_unit_runs_no_further_line_and_keeps_its_settings(module, node, key):
    container = node[200]
    commands = f"ExecStart={saving(container, 'saved')}\n{key}=/bin/sh -c '{next_stage('saved')}'"
    container.write("/etc/systemd/system/stages.service", f"[Service]\nType=oneshot\n{commands}\n")
    container.run("systemctl daemon-reload; systemctl start --no-block stages")
    all_ready(container, 1)

    module("pct_gpu_reset").passed()

    assert files_in_tmp(container) == {"saved"}
    assert not is_active(container, "stages")
    assert "ran-on" in container.run(f"systemctl show -p {key} stages").stdout
    assert "zz-gpuops" not in container.run("systemctl cat stages").stdout


@pytest.mark.parametrize("shell", ["bash --norc", "dash"])
def test_a_prompt_drops_the_rest_of_its_line_and_lives(module, node, shell):
    container = node[200]
    unknown = f"fork or exec q({saving(container, 'unknown')}); $SIG{{CHLD}} = sub {{exit}}; sleep"
    lines = {
        "list": f"timeout 600 {saving(container, 'list')}; {next_stage('list')}",
        "loop": f"for lr in 1 2 3; do {saving(container, 'loop')} | cat; {next_stage('loop')}; done",
        "ahead": f"{saving(container, 'ahead')}\n{next_stage('ahead')}",
        "unknown": f"perl -e '{unknown}'; {next_stage('unknown')}",
        "beside": f"{saving(container, 'beside')} & sleep 4; touch /tmp/own-work",
    }
    shells = [prompt(container, line, way, shell) for way, line in lines.items()]
    all_ready(container, 5)

    module("pct_gpu_reset").passed()

    container.run("tmux send-keys -t loop 'touch /tmp/typed-later' Enter")
    wait_for(lambda: {"typed-later", "own-work"} <= files_in_tmp(container), 30)
    assert files_in_tmp(container) == {*lines, "typed-later", "own-work"}
    assert all(each.alive() for each in shells)


@pytest.mark.parametrize(
    "habit", ["--reads pipe", "--reads terminal", "--on-term wait", "--on-term exit --reads pipe", "--on-term forward"]
)
def test_a_parent_that_reads_the_output_or_sits_on_the_signal_costs_no_checkpoint(module, both, habit):
    for container in both:
        job = saving(container, "saved", "--checkpoint-prints 900")  # far more than a pipe or a terminal holds
        container.spawn(f"{container.python} {PARENT} {habit} --then {shlex.quote(next_stage('saved'))} {job}")
        all_ready(container, 1)

    done = module("pct_gpu_reset", containers=[200, 201], grace=30).passed()

    assert killed(done) == []
    for container in both:
        assert files_in_tmp(container) == {"saved"}
        assert container.find(PARENT) == []


def test_a_parent_that_alone_handles_the_signal_gets_it_first(module, node):
    container = node[200]
    job = f"{container.python} {TRAIN}"
    start(container, f"{container.python} {PARENT} --on-term forward {job}")
    start(container, f"{container.python} {PARENT} --on-term wait --then 'touch /tmp/ran-on' {job}")

    done = module("pct_gpu_reset", grace=4).passed()

    assert [each["signal"] for each in done.container()["stopped"]] == ["TERM", None, "KILL", "KILL"]
    assert "KILL was needed for 2" in notes_of(done)
    assert not files_in_tmp(container)


def test_a_suspended_job_is_continued_and_saves(module, node):
    container = node[200]
    prompt(container, f"bash {stages(container, 'typed')}")
    alone = start(container, saving(container, "alone"))
    all_ready(container, 2)
    container.run(f"tmux send-keys C-z; kill -STOP {alone.pid}")
    wait_for(lambda: [process.state for process in container.find(TRAIN)] == ["T", "T"])

    done = module("pct_gpu_reset", grace=30).passed()

    assert files_in_tmp(container) == {"typed", "alone"} and not killed(done)


@pytest.mark.parametrize("signal", ["INT", "USR1"])
def test_a_job_saves_on_the_signal_of_its_choice(module, node, signal):
    container = node[200]
    option = f"--checkpoint-on {signal}"
    start(container, saving(container, "plain", option))
    start(container, f"{container.python} {PARENT} --reads pipe {saving(container, 'driven', option)}")
    start(container, f"{container.python} {LAUNCHER} {saving(container, 'ranks', option).split(' ', 1)[1]}")

    done = module("pct_gpu_reset", signal=signal, grace=30).passed()

    assert files_in_tmp(container) == {"plain", "driven", "ranks"}
    assert done.container()["stopped"][0]["signal"] == signal


def test_a_job_without_a_handler_for_that_signal_gets_term(module, node):
    start(node[200], saving(node[200], "saved"))

    module("pct_gpu_reset", signal="USR1").passed()

    assert files_in_tmp(node[200]) == {"saved"}


def test_torchruns_ranks_get_the_whole_grace_and_its_store(module, node):
    container = node[200]
    for way, store in (("alone", ""), ("connected", "--store")):
        job = f"{TRAIN} --checkpoint /tmp/{way} --checkpoint-seconds 5"
        start(
            container, f"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=4 {container.python} {LAUNCHER} {store} --max-restarts 3 {job}"
        )

    done = module("pct_gpu_reset", grace=30).passed()

    assert files_in_tmp(container) == {"alone", "connected"} and not killed(done)


def test_a_hung_jobs_cleaner_gets_a_moment_and_what_is_left_is_named(module, node):
    train(node[200], "--ignore-term --workers 1 --shared-memory tracked")
    train(node[201], "--ignore-term --shared-memory untracked")
    node[201].run(f"kill -9 {node[201].find('resource_tracker')[0].pid}")

    done = module("pct_gpu_reset", containers=[200, 201], grace=0.5).passed()

    assert node[200].run("ls /dev/shm").stdout == "" and "/dev/shm" not in notes_of(done, 200)
    assert "/dev/shm/untracked" in notes_of(done, 201)


def test_a_reset_that_is_cut_off_leaves_nothing_suspended_and_nothing_running_on(module, node):
    container = node[200]
    job = saving(container, "saved", "--checkpoint-seconds 3")
    script = start(container, f"bash {stages(container, 'saved', job=job)}")
    call = module.start("pct_gpu_reset", grace=3600)
    wait_for(lambda: "saving" in script.output(), 120)

    call.kill()

    wait_for(lambda: not script.alive() and not frozen_cgroups(container), 60)
    assert files_in_tmp(container) == {"saved"}
    assert not module("pct_gpu_reset").passed().changed


def test_a_parent_that_cannot_be_suspended_leaves_every_job_as_it_was(module, node):
    container = node[200]
    script = start(container, f"bash {stages(container, 'first')}")
    service(container, "second", f"/bin/sh {stages(container, 'second')}")
    all_ready(container, 2)
    next(container.cgroup.rglob("second.service")).joinpath("cgroup.max.depth").write_text("0")

    module("pct_gpu_reset").failed("suspend_failed")

    assert script.alive() and len(container.find(TRAIN)) == 2 and not frozen_cgroups(container)
    module("pct_gpu_reset", grace=0).passed()
    assert not files_in_tmp(container)


def test_a_rerun_ends_what_was_left_suspended_even_if_nothing_tidied_up(module, node):
    container = node[200]
    job = saving(container, "saved", "--checkpoint-seconds 3")
    script = start(container, f"bash {stages(container, 'saved', job=job)}")
    call = module.start("pct_gpu_reset", grace=3600)
    wait_for(lambda: "saving" in script.output(), 120)
    tidiers = node.find("tidy_up_frozen")  # a shell, and the subshell that does the work
    node.run(f"kill -9 {' '.join(str(each.pid) for each in tidiers)}")
    call.kill()
    wait_for(lambda: not node.find("tidy_up_frozen"), 60)
    wait_for(lambda: not container.find(TRAIN), 60)
    [left_frozen] = frozen_cgroups(container)
    assert script.alive()

    module("pct_gpu_reset").passed()

    assert not script.alive() and files_in_tmp(container) == {"saved"}
    assert frozen_cgroups(container) == [left_frozen] and not (left_frozen / "cgroup.procs").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("vmid", [200, 201], ids=["privileged", "unprivileged"])
def test_pytorch_under_torchrun_saves_and_the_second_stage_never_starts(module, lab, node, vmid):
    """Simulated, stand-ins take the places of PyTorch and torchrun."""
    container = node[vmid]
    if lab.real_gpu:
        stage = (
            f"{container.python} {LAUNCHER} --nproc-per-node=2 --max-restarts=3 {WORKLOADS}/distributed.py /tmp/saved"
        )
    else:
        stage = (
            f"{container.python} {LAUNCHER} --nproc-per-node=2 --store {saving(container, 'saved').split(' ', 1)[1]}"
        )
    container.write("/root/stages.sh", f"exec >/root/log 2>&1\n{stage}\n{next_stage('saved')}\n{stage}\n")
    container.run("touch /root/log; tmux new-session -d 'exec bash /root/stages.sh'")
    wait_for(lambda: container.read("/root/log").count("ready") == 2, 120, "both ranks")

    done = module("pct_gpu_reset", containers=[vmid]).passed()

    left, log = files_in_tmp(container), container.read("/root/log")
    assert "saved" in left and "saved.ran-on" not in left, log
    assert (log.count("ready"), log.count("saved\n")) == (2, 2), log
    assert not killed(done) and not container.find(WORKLOADS) and node.used_mib()[0] == 0
