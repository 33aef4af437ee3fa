"""The commands of the README and the walk-through, run as they are printed. Only the node's address is changed."""

import re
import subprocess
from contextlib import ExitStack

import pytest

from lab import ContainerSpec, Lab, NodeSpec
from lab.common import REPOSITORY
from tests.lab.harness import HANG_SECONDS, train
from tests.packaging.tools import git, warnings

END_OF_BLOCK = "--- exit status"
WITHOUT_A_GPU = ContainerSpec(200, name="trainer", gpus=[], driver=False, unprivileged=True)


def blocks(page):
    """Each block of commands, with the output that the page shows after it."""
    return re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", (REPOSITORY / page).read_text(), re.S)


class Terminal:
    """One shell at the top of a fresh clone, with a home of its own."""

    def __init__(self, lab, origin, home):
        git(home, "clone", origin, "clone")
        self._address = f"ansible_host: 127.0.0.1\n      ansible_port: {lab['pve1'].port}"
        self._typed = home / "typed"
        env = {**lab.ansible_env(), "HOME": str(home), "ANSIBLE_HOME": str(home / ".ansible")}
        del env["ANSIBLE_INVENTORY"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = ["timeout", str(3 * HANG_SECONDS), "bash"]
        self.shell = subprocess.Popen(command, cwd=home / "clone", env=env, text=True, **pipes)

    def type_in(self, commands, shown=""):
        """Runs a block and returns its output. Its commands must all pass, unless the page shows a failure."""
        self._typed.write_text(commands.replace("ansible_host: pve1.example", self._address))
        line = f"failed=0; trap failed=1 ERR; . {self._typed} </dev/null; echo {END_OF_BLOCK} $failed"
        print(line, file=self.shell.stdin, flush=True)
        output = ""
        while END_OF_BLOCK not in output and (more := self.shell.stdout.readline()):
            output += more
        assert output.endswith(f"{END_OF_BLOCK} {int('FAILED' in shown)}\n"), output
        assert warnings(output) == [] and "not-a-real-token" not in output, output
        printed = [without_numbers(line) for line in output.splitlines()]
        assert [line for line in shown.splitlines() if line != "..." and without_numbers(line) not in printed] == [], (
            output
        )
        return output


def without_numbers(line):
    return re.sub(r"[0-9]+", "0", line).split()


@pytest.fixture
def terminal(origin, tmp_path):
    with ExitStack() as shells:

        def open_on(lab):
            opened = Terminal(lab, origin, tmp_path)
            shells.enter_context(opened.shell)
            return opened

        yield open_on


@pytest.fixture
def bare_lab():
    with Lab([NodeSpec("pve1", gpus=4, containers=[WITHOUT_A_GPU])], pct_delay=0) as lab:
        yield lab


def runs_of(container, job):
    """The logs of a job's runs, oldest first."""
    names = container.run(f"ls -tr /var/log/gpuops/{job}/2*.log").stdout.split()
    return [container.read(name) for name in names]


def test_the_walk_through_from_an_installed_collection(terminal, bare_lab, tmp_path):
    project, _use_clone, *preparations, start, wait, resume, fetch, asked, again, clean = blocks("docs/walkthrough.md")
    type_in, container = terminal(bare_lab).type_in, bare_lab["pve1"][200]
    for block in (project, *preparations, start):
        type_in(*block)
    (server,) = container.find("serve.py")

    assert resume[0] in type_in(*wait)
    for block in (resume, fetch, asked, again):
        type_in(*block)

    assert runs_of(container, "lr-high")[1].splitlines()[1] == "step 11"
    assert [len(runs_of(container, job)) for job in ("lr-high", "lr-low", "serve")] == [3, 2, 1] and server.alive()
    fetched = sorted(path.read_text() for path in tmp_path.glob("first-job/results/pve1/200/*@runs/*/files/out/result"))
    assert fetched == [f"{model} model, lr {lr}\n" for model in ("first", "second") for lr in (0.001, 0.01, 0.1)]

    type_in(*clean)
    assert container.run("ls /var/lib/gpuops").stdout.split() == ["serve"]
    assert bare_lab["pve1"].used_mib() == [0] * 4


def test_the_walk_through_finds_the_collection_in_a_clone(terminal, lab):
    """All later steps are the same as with an installed collection."""
    project, use_clone, _install, vault, inventory, *_ = blocks("docs/walkthrough.md")
    type_in = terminal(lab).type_in
    for block in (project, use_clone, vault, inventory):
        type_in(*block)

    type_in("ansible-playbook gpuops.proxmox.status", "status passed. Nodes: 1 ok.")


def test_the_readme(terminal, lab, container):
    """But for the installation of Ansible, which the tests' own stands in for."""
    _install, *steps = blocks("README.md")
    job, type_in = train(container, "--workers 2"), terminal(lab).type_in

    output = "".join(type_in(commands) for commands, _shown in steps)

    outcomes = re.findall(r"^(\w+ \w+)[.;].* Nodes: 1 ok.$", output, re.M)
    assert outcomes == ["doctor passed", "status passed", "reset planned", "reset passed"]
    assert not job.alive()
