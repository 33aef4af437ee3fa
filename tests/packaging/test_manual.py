"""The commands of the README and the walk-through, run as they are printed. Only the node's address is changed."""

import re
import subprocess

import pytest

from lab.common import REPOSITORY
from tests.lab.harness import HANG_SECONDS, train
from tests.packaging.tools import galaxy, git, warnings

END_OF_BLOCK = "--- exit status"


def blocks(page):
    """Each block of commands, with the output that the page shows after it."""
    return re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", (REPOSITORY / page).read_text(), re.S)


def type_in(commands, lab, home, folder):
    """Runs the blocks in one shell, and returns the output and the exit status of each."""
    address = f"ansible_host: 127.0.0.1\n      ansible_port: {lab['pve1'].port}"
    script = "".join(f"{block}echo {END_OF_BLOCK} $?\n" for block in commands)
    (home / "typed").write_text(script.replace("ansible_host: pve1.example", address))
    env = {**lab.ansible_env(), "HOME": str(home), "ANSIBLE_HOME": str(home / ".ansible")}
    del env["ANSIBLE_INVENTORY"]
    output = subprocess.run(
        ["bash", home / "typed"],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=2 * HANG_SECONDS,
    ).stdout
    assert warnings(output) == []
    return re.findall(rf"(.*?){END_OF_BLOCK} ([0-9]+)\n", output, re.S)


@pytest.mark.parametrize("source", ["clone", "installed"])
def test_the_walk_through(source, origin, tarball, lab, container, tmp_path):
    from_a_clone, installed, *steps = blocks("docs/walkthrough.md")
    folder = tmp_path / "clone"
    if source == "clone":
        git(tmp_path, "clone", origin, folder)
    else:
        folder.mkdir()
        galaxy(tmp_path, "install", "--no-deps", tarball)
    steps = [from_a_clone if source == "clone" else installed, *steps]

    results = type_in([commands for commands, _shown in steps], lab, tmp_path, folder)

    for (_commands, shown), (output, status) in zip(steps, results, strict=True):
        assert (status != "0") == ("FAILED" in shown), output
        assert all(line in output for line in shown.splitlines()[-1:]), output
        assert re.findall(r"FAILED (\w+):", output) == re.findall(r"FAILED (\w+):", shown), output
    logs = container.run("cd /var/log/gpuops/train; for log in $(ls -tr 2*.log); do head -n 1 $log; done").stdout
    first_steps = [int(step) for step in re.findall(r"^step ([0-9]+)$", logs, re.M)]
    assert len(first_steps) == 3 and 1 == first_steps[0] < first_steps[1] < first_steps[2]
    assert lab["pve1"].used_mib() == [0]


def test_the_readme(origin, lab, container, tmp_path):
    """But for the installation of Ansible, which the tests' own stands in for."""
    _install, *steps = blocks("README.md")
    git(tmp_path, "clone", origin, "clone")
    job = train(container, "--workers 2")

    results = type_in(["set -e\n", *(commands for commands, _shown in steps)], lab, tmp_path, tmp_path / "clone")

    assert [status for _output, status in results] == ["0", "0", "0"], results
    outcomes = re.findall(r"^(\w+ \w+)[.;].* Nodes: 1 ok.$", results[-1][0], re.M)
    assert outcomes == ["doctor passed", "status passed", "reset planned", "reset passed"]
    assert not job.alive()
