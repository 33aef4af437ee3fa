"""The main job, from each way of getting the collection."""

import shutil

import pytest

from tests.lab.harness import alive, idle, train
from tests.packaging.tools import galaxy, git, run, warnings

# What ansible.cfg silences in a clone. A collection cannot ship settings.
ANSIBLES_OWN = (
    "Invalid characters were found in group names",
    "discovered Python interpreter",
    "is using the discovered",
)


@pytest.fixture
def reset(lab, container, tmp_path):
    """Runs a playbook on a job and a bystander, as a user with a new home, and returns the output."""
    job, bystander = train(container, "--workers 2"), idle(container)
    env = {**lab.ansible_env(), "HOME": str(tmp_path), "ANSIBLE_HOME": str(tmp_path / ".ansible")}
    del env["ANSIBLE_INVENTORY"]

    def play(folder, *arguments, **settings):
        output = run(["ansible-playbook", *arguments, "-l", "gpu-nodes"], folder, {**env, **settings})
        assert alive(job, bystander) == [False, True], output
        assert lab["pve1"].used_mib() == [0]
        return output

    return play


@pytest.mark.core
def test_a_clone_with_an_odd_name(origin, lab, reset, tmp_path):
    clone = tmp_path / "my gpu-tools (v2.ü)"
    git(tmp_path, "clone", origin, clone)
    shutil.copy(lab.inventory, clone / "inventory/hosts.yml")

    assert warnings(reset(clone, "reset.yml")) == []
    assert git(clone, "status", "--porcelain") == ""


@pytest.mark.parametrize(("source", "callback"), [("tarball", "gpuops.proxmox.brief"), ("git", "default")])
def test_an_installed_collection(source, callback, request, origin, lab, reset, tmp_path):
    location = request.getfixturevalue("tarball") if source == "tarball" else f"git+file://{origin}"
    galaxy(tmp_path, "install", "--no-deps", location)

    printed = reset(tmp_path, "-i", lab.inventory, "gpuops.proxmox.reset", ANSIBLE_STDOUT_CALLBACK=callback)

    assert [line for line in warnings(printed) if not any(known in line for known in ANSIBLES_OWN)] == []
    assert "reset passed" in printed and ("TASK [" in printed) == (callback == "default")
