import os
import shutil
import subprocess

import pytest

from lab import ContainerSpec, Lab, NodeSpec
from lab.common import REPOSITORY
from tests.lab.harness import Ansible
from tests.packaging.tools import NODE_PYTHONS, galaxy, git, provided

NODE = NodeSpec("pve1", gpus=1, containers=[ContainerSpec(200, unprivileged=True)])
# What a checkout gathers in use, and a build would pack unless told not to.
LITTER = (
    ".cache/venvs/oldest/stamp",
    ".lab/inventory.yml",
    ".venv/pyvenv.cfg",
    "gpuops-proxmox-0.9.0.tar.gz",
    "inventory/hosts.yml",
    "inventory/group_vars/all.yml",
    "plugins/module_utils/_core/__pycache__/wire.cpython-311.pyc",
    "reports/reset.json",
)


@pytest.fixture(scope="session")
def origin(tmp_path_factory):
    """A git repository whose one commit is the working tree."""
    folder = tmp_path_factory.mktemp("origin")
    for name in git(REPOSITORY, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")[:-1]:
        if os.path.lexists(REPOSITORY / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name, follow_symlinks=False)
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "The working tree")
    return folder


@pytest.fixture(scope="session")
def tarball(origin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    git(folder, "clone", origin, "checkout")
    for name in LITTER:
        (folder / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "checkout" / name).write_text("litter")
    galaxy(folder, "build", "checkout")
    (built,) = folder.glob("*.tar.gz")
    return built


@pytest.fixture(scope="session")
def installed(tarball, tmp_path_factory):
    """The collection's folder, after installing the tarball."""
    home = tmp_path_factory.mktemp("installed")
    galaxy(home, "install", "--no-deps", "--force", tarball)
    return home / ".ansible/collections/ansible_collections/gpuops/proxmox"


@pytest.fixture(scope="session")
def node_pythons():
    return {version: provided(f".cache/node-python/{version}").resolve() for version in NODE_PYTHONS}


@pytest.fixture(scope="session")
def small_lab():
    with Lab([NODE], pct_delay=0) as lab:
        yield lab


@pytest.fixture(scope="session")
def lab_with_pythons(node_pythons):
    ask = ("-c", "import sys; print(sys.base_prefix, end='')")
    prefixes = {subprocess.check_output([python, *ask], text=True) for python in node_pythons.values()}
    with Lab([NODE], pct_delay=0, binds=prefixes - {"/usr"}) as lab:
        yield lab


@pytest.fixture
def lab(request):
    lab = request.getfixturevalue("lab_with_pythons" if "node_pythons" in request.fixturenames else "small_lab")
    lab.restore()
    return lab


@pytest.fixture
def container(lab):
    return lab["pve1"][200]


@pytest.fixture
def ansible(lab):
    runner = Ansible(lab)
    yield runner
    runner.close()
