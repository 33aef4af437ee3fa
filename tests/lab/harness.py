"""Runs playbooks against a lab as a user would, and starts the workloads to run them on."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import jsonschema

from lab import wait_for
from lab.common import REPOSITORY

WORKLOADS = "/lab/workloads"
TRAIN = f"{WORKLOADS}/train.py"
HANG_SECONDS = 300  # no timing: a playbook that takes this long will never end
REPORT_SCHEMA = jsonschema.Draft202012Validator(json.loads((REPOSITORY / "docs/report.schema.json").read_text()))


class Play:
    """One ansible-playbook process. Reading any outcome waits for it."""

    def __init__(self, lab, playbook, arguments, variables, cwd, env):
        self._folder = Path(tempfile.mkdtemp(dir=lab.folder))
        self.reports = self._folder / "reports"
        extra = self._folder / "variables.json"
        extra.write_text(json.dumps({"gpu_report_dir": str(self.reports), **variables}))
        command = ["ansible-playbook", str(REPOSITORY / playbook), "-e", f"@{extra}", *arguments]
        environment = {**lab.ansible_env(), "ANSIBLE_CONFIG": str(REPOSITORY / "ansible.cfg"), **env}
        with open(self._folder / "output", "w") as output:
            self.process = subprocess.Popen(
                command,
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def wait(self):
        self.process.wait(HANG_SECONDS)
        return self

    @property
    def printed(self):
        """The output so far."""
        return (self._folder / "output").read_text(errors="replace")

    @property
    def output(self):
        return self.wait().printed

    @property
    def report(self):
        written = list(self.wait().reports.glob("*.json"))
        assert len(written) == 1, self.output
        report = json.loads(written[0].read_text())
        REPORT_SCHEMA.validate(report)
        return report

    def node(self, name="pve1"):
        return next(node for node in self.report["nodes"] if node["name"] == name)

    def container(self, vmid=200, node="pve1"):
        return next(each for each in self.node(node)["containers"] if each["vmid"] == vmid)

    @property
    def failures(self):
        return self.report["failures"] + [each for node in self.report["nodes"] for each in node["failures"]]

    def codes(self, vmid):
        return {each["code"] for each in self.failures if each["vmid"] == vmid}

    @property
    def changed(self):
        counts = re.findall(r"(?: changed=|Nodes (?:that would be )?changed: )([0-9]+) ", self.output)
        assert counts, self.output
        return any(map(int, counts))

    def passed(self):
        assert self.wait().process.returncode == 0, self.output
        return self

    def failed(self, *codes):
        """With exactly these codes, if any are given."""
        assert self.wait().process.returncode != 0, self.output
        if codes:
            assert {each["code"] for each in self.failures} == set(codes), self.output
            assert all(code in self.output for code in codes), self.output
        return self


class Ansible:
    def __init__(self, lab):
        self._lab = lab
        self._started = []

    def start(self, playbook, *arguments, cwd=REPOSITORY, env=None, **variables):
        """Keywords become extra variables."""
        self._started.append(Play(self._lab, playbook, arguments, variables, cwd, env or {}))
        return self._started[-1]

    def __call__(self, playbook, *arguments, **keywords):
        return self.start(playbook, *arguments, **keywords).wait()

    def close(self):
        for play in self._started:
            play.process.terminate()
            play.process.wait()


def start(container, command, user=None, ready=1):
    """Spawns a command and waits until that many of its processes have said "ready"."""
    process = container.spawn(command, user=user)
    wait_for(lambda: process.output().count("ready") >= ready, 120, command)
    return process


def train(container, arguments="", user=None):
    return start(container, f"{container.python} {TRAIN} {arguments}", user)


def idle(container, arguments="", user=None):
    return start(container, f"{container.python} {WORKLOADS}/idle.py {arguments}", user)


def alive(*processes):
    return [process.alive() for process in processes]
