"""Runs real ansible-playbook against scripted nodes, which needs no root and no lab."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs/report.schema.json").read_text())


class Played:
    """One finished ansible-playbook."""

    def __init__(self, folder, done):
        self.folder, self.status, self.output = folder, done.returncode, done.stdout

    def requests(self, node):
        log = self.folder / f"{node}.calls"
        return [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def calls(self, node):
        return " ".join(request["call"] for request in self.requests(node))

    def report(self, playbook):
        report = json.loads((self.folder / f"reports/{playbook}.json").read_text())
        jsonschema.validate(report, SCHEMA)
        return report

    def outcomes(self, playbook):
        """Each reported node's failure codes, or its verdict if it has none."""
        nodes = self.report(playbook)["nodes"]
        return {node["name"]: " ".join(each["code"] for each in node["failures"]) or node["verdict"] for node in nodes}

    def red(self, task):
        """The hosts on which a task of this name failed."""
        sections = re.findall(rf"^TASK \[[^\n]*{re.escape(task)}[^\n]*\n(.*?)(?=^TASK|^PLAY)", self.output, re.M | re.S)
        return sorted(set(re.findall(r"^(?:fatal|failed): \[(\w+)\]", "".join(sections), re.M)))

    @property
    def failed_hosts(self):
        return re.findall(r"^(\w+) +: ok=.* failed=[1-9]", self.output, re.M)

    def shown(self, node):
        """What `debug` tasks gave as their message, through to_json, after the word SHOWN."""
        found = re.findall(rf'"SHOWN {node} (.*)"$', self.output, re.M)
        return [json.loads(json.loads(f'"{text}"')) for text in found]

    def passed(self):
        assert self.status == 0, self.output
        assert "WARNING" not in self.output, self.output
        return self

    def failed(self):
        assert self.status == 2, self.output
        return self


@pytest.fixture
def play(tmp_path):
    """Runs a shipped playbook, or the YAML of one's own. `hosts` gives each node's variables, `script` its answers."""
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").touch()
    (tmp_path / "ansible.cfg").touch()

    def run(playbook, *arguments, hosts="ab", script=None, env=None, errors_apart=False, **variables):
        for log in tmp_path.glob("*.calls"):
            log.unlink()
        path = ROOT / playbook if playbook.endswith(".yml") else tmp_path / "site.yml"
        if path.parent == tmp_path:
            path.write_text(playbook)
        common = {
            "ansible_connection": "local",
            "ansible_python_interpreter": sys.executable,
            "gpu_containers": [200],
            "gpu_report_dir": "reports",
            "gpu_deploy_src": "src",
            "gpu_deploy_dest": "/opt/train",
            **variables,
        }
        listed = hosts if isinstance(hosts, dict) else dict.fromkeys(hosts)
        (tmp_path / "hosts.yml").write_text(yaml.safe_dump({"all": {"hosts": listed, "vars": common}}))
        (tmp_path / "script.json").write_text(json.dumps(script or {}))
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")},
            "ANSIBLE_CONFIG": str(tmp_path / "ansible.cfg"),
            "ANSIBLE_HOME": str(tmp_path / "home"),
            "ANSIBLE_GATHERING": "explicit",
            "ANSIBLE_COLLECTIONS_PATH": str(ROOT / "collections"),
            "ANSIBLE_CALLBACK_PLUGINS": str(Path(__file__).with_name("callback_plugins")),
            "SCRIPTED_NODE": str(tmp_path),
            **(env or {}),
        }
        done = subprocess.run(
            [sys.executable, "-m", "ansible", "playbook", "-i", "hosts.yml", path, *arguments],
            cwd=tmp_path,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if errors_apart else subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        return Played(tmp_path, done)

    return run
