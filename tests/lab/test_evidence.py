"""What a run leaves behind for whoever looks later, and what it must not leave."""

import os
import shlex
import shutil
import sys

from tests.lab.harness import TRAIN, start, train


def install_py_spy(machine, folder, name="py-spy"):
    binary = shutil.which("py-spy", path=os.path.dirname(sys.executable))
    shutil.copy(binary, f"/proc/{machine.processes()[0].host_pid}/root{folder}/{name}")


def test_secrets_are_masked_and_names_stay_plain_text(ansible, node):
    hostile = "{{ 7*7 }} <b>|`x`[a](b) \x1b[2J\x07"
    train(node[200], "--tag " + shlex.quote("--hf-token=hunter2hunter2 https://me:s3cr3tpw@git.example/x"))
    train(node[201], "--tag " + shlex.quote(hostile))

    for playbook in ("verify.yml", "reset.yml"):
        play = ansible(playbook, "-vvv", gpu_operator="night-shift")
        written = [path.read_text() for path in play.reports.iterdir()]
        for text in (play.output, *written, node.journal()):
            assert "hunter2" not in text and "s3cr3tpw" not in text and "\x1b[2J" not in text and "\x07" not in text
        assert "--hf-token=***" in play.output and "{{ 7*7 }}" in play.output and "49 <b>" not in play.output
    assert "{{ 7*7 }}" in play.passed().container(201)["stopped"][0]["command"]
    markdown = (play.reports / "reset.md").read_text()
    assert "<b>" not in markdown.replace("\\<b\\>", "")

    lines = [line for line in node.journal().splitlines() if "reset by" in line]
    assert len(lines) == 2
    assert "reset by night-shift: container 200: stopped 1" in lines[0] and "train.py" in lines[0]


def test_stacks_are_taken_before_the_kill_and_by_status(ansible, node, both):
    jobs = [train(container) for container in both]
    install_py_spy(node[200], "/usr/local/bin")

    status = ansible("status.yml", gpu_stacks=True).passed()
    assert "train (workloads/train.py:" in status.container(200)["holders"][0]["stack"]
    assert "py-spy is installed neither" in status.container(201)["notes"][0] and all(job.alive() for job in jobs)

    install_py_spy(node, "/root")
    node.run("ln -s /root/py-spy /usr/local/bin/py-spy")
    try:
        reset = ansible("reset.yml", gpu_stacks=True).passed()
    finally:
        node.run("rm /usr/local/bin/py-spy")
    for vmid in (200, 201):
        [victim] = reset.container(vmid)["stopped"]
        assert "train (workloads/train.py:" in victim["stack"] and victim["state"] in ("S", "R")


def test_py_spy_in_a_users_venv_runs_as_that_user(module, both):
    for container in both:
        container.run("python3 -m venv --without-pip /home/trainer/venv", user="trainer")
        install_py_spy(container, "/home/trainer/venv", name="real-py-spy")
        wrapper = '#!/bin/sh\nid -un >>/tmp/ran-as\nexec /home/trainer/venv/real-py-spy "$@"\n'
        container.write("/home/trainer/venv/bin/py-spy", wrapper, mode=0o755)
        start(container, f"env PATH=/home/trainer/venv/bin python3 {TRAIN}", user="trainer")

    info = module("pct_gpu_info", containers=[200, 201], stacks=True).passed()

    for container in both:
        assert "train (workloads/train.py:" in info.container(container.vmid)["holders"][0]["stack"]
        assert container.read("/tmp/ran-as") == "trainer\n"


def test_a_hung_capture_does_not_block_the_reset(ansible, node):
    job = train(node[200])
    node[200].write("/usr/local/bin/py-spy", "#!/bin/sh\nexec cat /lab/hang\n", mode=0o755)

    play = ansible("reset.yml", gpu_stacks=True).passed()

    assert not job.alive() and "Some stacks are missing" in play.output


def test_a_report_folder_that_cannot_be_written_is_refused_before_the_kill(ansible, node, tmp_path):
    job = train(node[200])
    (tmp_path / "taken").write_text("")

    play = ansible("reset.yml", gpu_report_dir=str(tmp_path / "taken")).failed()

    assert "bad_input: gpu_report_dir" in play.output and job.alive()
