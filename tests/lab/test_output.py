"""What the operator sees, through the callback that a clone uses."""

import random
import re

import pytest

from lab import wait_for
from tests.lab.deploying import as_release
from tests.lab.harness import TRAIN, WORKLOADS, start, train


def lines(play):
    """Without the line that names the report, which only the tests ask for."""
    return [line for line in play.output.splitlines() if not line.startswith("Report: ")]


def without_log(play):
    return [line for line in lines(play) if "| " not in line]


@pytest.mark.core
def test_a_reset_of_many_like_processes_fits_15_lines(ansible, node):
    container = node[200]
    start(container, f"{container.python} {WORKLOADS}/launcher.py --nproc-per-node 2 {TRAIN} --workers 12", ready=2)

    play = ansible("reset.yml", gpu_containers=[200]).passed()

    # The launcher signals the workers. One that is slow to exit also gets our TERM, and that makes a second row.
    rows = re.findall(r"(?m)^ +[0-9]+ +([0-9]+) .* -u \S+/train.py", play.output)
    assert len(rows) <= 2 and sum(map(int, rows)) == 26, play.output
    assert len(play.container()["stopped"]) == 27
    assert len(lines(play)) <= 15, play.output
    assert lines(play)[0].startswith("pve1: Stop the jobs") and "rescued" not in play.output


def test_a_redeploy_fits_20_lines_beside_the_log_which_appears_once(ansible, node, tmp_path):
    project = as_release(ansible, tmp_path, gpu_containers=[200])
    project("redeploy.yml").passed()
    (project.folder / "edit").touch()

    play = project("redeploy.yml", gpu_job_settle=4).passed()

    assert len(without_log(play)) <= 20, play.output
    assert re.search(r"JOB HOLDS MiB +VERDICT\n +200 trainer +train +0 +1024 +0 .* 1024 +running\n", play.output)
    steps = re.findall(r"(?m)\| step ([0-9]+)$", play.output)
    assert "pve1 200 | step " in play.output and len(steps) == len(set(steps)), play.output
    assert play.container()["log"]["tail"][-1] in play.output


def await_line(play, text):
    wait_for(lambda: text in play.reports.with_name("output").read_text(), 120, text)


def test_an_upload_a_build_and_the_grace_show_progress_while_they_last(ansible, node, tmp_path):
    container = node[200]
    stubborn = train(container, "--ignore-term")
    project = as_release(ansible, tmp_path, gpu_containers=[200], gpu_reset_grace=300, gpu_reset_scope="gpu")
    (project.folder / "weights").write_bytes(random.randbytes(12 << 20))

    build = "until [ -e /root/go ]; do sleep 0.1; done"
    play = project.start("redeploy.yml", env={"PYTHONUNBUFFERED": ""}, gpu_deploy_build=build)

    await_line(play, "pve1 sending 12 MiB")
    await_line(play, "pve1 200 | building for ")
    container.write("/root/go", "")
    await_line(play, "pve1 200 | waiting for 1 of the job's processes to end")
    container.run(f"kill -9 {stubborn.pid}")
    play.passed()


@pytest.mark.core
def test_a_failure_leads_with_its_code_and_no_yaml_follows(ansible, node):
    train(node[200])

    shown = lines(ansible("verify.yml", gpu_containers=[200]).failed("memory_held"))

    first = shown.index("pve1: failed") + 1
    assert shown[first].startswith("  FAILED memory_held: 1024 MiB in use") and "Next: " in shown[first + 1]
    assert [line for line in shown if line.startswith(("fatal:", "failed:", "Origin:", "[ERROR]"))] == []


def test_a_node_that_fails_after_it_has_stopped_a_job_counts_as_changed(ansible, node):
    train(node[200])
    train(node[202])

    play = ansible("reset.yml", gpu_containers=[200]).failed("foreign_holder")

    assert play.container(200)["stopped"] and lines(play)[-1] == "Nodes changed: 1 of 1."


@pytest.mark.core
def test_a_users_own_tasks_are_shown_as_usual(ansible, tmp_path):
    (tmp_path / "hook.yml").write_text("- {name: Drain, debug: {msg: drained}}\n")
    (tmp_path / "own.yml").write_text(
        "- {name: Mine, hosts: all, gather_facts: false, roles: [gpuops.proxmox.gpu_reset],"
        " tasks: [{name: Give up, fail: {msg: no luck}}]}\n"
    )

    output = ansible(tmp_path / "own.yml", gpu_hook_before_stop=str(tmp_path / "hook.yml")).failed().output

    assert all(text in output for text in ("PLAY [Mine]", "Drain]", "msg: drained", "TASK [Give up]", "fatal: [pve1]"))
    assert "PLAY RECAP" in output
    assert output.count("TASK [") == 2 and "pve1: Stop the jobs" in output


@pytest.mark.parametrize(("arguments", "env"), [(["-v"], {}), ([], {"ANSIBLE_STDOUT_CALLBACK": "default"})])
def test_with_v_or_another_callback_ansibles_own_output_is_back(ansible, arguments, env):
    output = ansible("reset.yml", *arguments, env=env).passed().output

    assert "gpu_reset : Stop the jobs" in output and "reset passed. Nodes: 1 ok." in output
