"""What differs between versions of ansible-core, and of Python on the node."""

import json
import re
import shlex

import pytest

from lab.api.cluster import Cluster, Guest, Node
from lab.api.installed import run_ansible
from lab.api.server import serve
from lab.common import REPOSITORY
from tests.lab.deploying import as_release, started_as, the_job
from tests.lab.harness import alive, idle, train
from tests.packaging.tools import NODE_PYTHONS, warnings

# Those that a redeploy and a status need not call, in an order in which each passes.
OTHER_MODULES = {
    "pct_attach": {"attach_state": "absent"},
    "pct_doctor_info": {},
    "pct_exec": {"exec_command": "true"},
    "pct_hold": {"hold_for": "1h", "hold_reason": "a test"},
    "pct_logs": {},
    "pct_watch": {},
    "pct_fetch": {"fetch_paths": "job.py", "fetch_dest": "{{ playbook_dir }}/results"},
    "pct_gpu_reset": {"hold_override": True},
    "pct_job": {"job_name": "short", "command": "true", "gpus": 0},
    "pct_wait": {"job_name": "short"},
    "pct_remove": {"job_name": "short", "hold_override": True},
}


@pytest.mark.more_tools
@pytest.mark.parametrize("version", NODE_PYTHONS)
def test_every_module_runs_on_the_nodes_python(version, node_pythons, ansible, lab, container, tmp_path):
    node, python = lab["pve1"], shlex.quote(str(node_pythons[version]))
    node.write("/tmp/python", f'#!/bin/sh\n{python} -V >>/tmp/used\nexec {python} -W error "$@"\n', 0o755)
    old, bystander = train(container, "--workers 2"), idle(container)
    project = as_release(ansible, tmp_path, ansible_python_interpreter="/tmp/python", gpu_job_smoke="true")

    project("redeploy.yml", gpu_reset_scope="gpu").passed()
    status = project("status.yml").passed()

    assert alive(old, bystander) == [False, True]
    assert [holder["pid"] for holder in status.container()["holders"]] == [the_job(container).pid]

    tasks = [{f"gpuops.proxmox.{name}": {"containers": [200], **options}} for name, options in OTHER_MODULES.items()]
    (tmp_path / "others.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    project(tmp_path / "others.yml").passed()

    assert {line.rpartition(".")[0] for line in node.read("/tmp/used").splitlines()} == {f"Python {version}"}
    called = set(re.findall(r"gpuops\.proxmox\.(\w+)\S* Invoked", node.journal()))
    assert called == {path.stem for path in REPOSITORY.glob("plugins/modules/pct_*.py")}


@pytest.mark.core
def test_a_redeploy_replaces_the_job_without_a_warning(ansible, container, tmp_path):
    old = train(container)

    play = as_release(ansible, tmp_path)("redeploy.yml", gpu_reset_scope="gpu").passed()

    assert alive(old, the_job(container)) == [False, True]
    assert started_as(container)["version"] == 1
    assert warnings(play.output) == []


@pytest.mark.core
def test_text_from_a_container_is_never_templated(ansible, lab, container, tmp_path):
    """Before 2.19, Ansible templates any string that is not marked unsafe."""
    evaluated = lab.folder / "ran"
    text = f"<{{{{ 7*7 }}}}> {{{{ lookup('pipe', 'touch {evaluated}') }}}}"
    project = as_release(ansible, tmp_path)
    project.write("job.py", f"raise SystemExit({text!r})\n")

    train(container, "--tag " + shlex.quote(text))
    verify = ansible("verify.yml").failed("memory_held")
    reset = ansible("reset.yml").passed()
    train(container, "--tag " + shlex.quote(text))
    redeploy = project("redeploy.yml", gpu_reset_scope="gpu").failed("job_exited")

    assert text in verify.container()["holders"][0]["command"]
    assert text in reset.container()["stopped"][0]["command"]
    assert text in redeploy.container()["stopped"][0]["command"]
    assert text in json.dumps(redeploy.container()["log"])
    assert text in redeploy.output
    for play in (verify, reset, redeploy):
        assert "<49>" not in play.output + json.dumps(play.report)
        assert warnings(play.output) == []
    assert not evaluated.exists()


@pytest.mark.core
def test_the_inventory_plugin_finds_a_container_without_a_warning(tmp_path):
    cluster = Cluster(nodes=[Node("pve1", "192.0.2.1")], guests=[Guest(200, "pve1", tags="gpuops")])
    source = tmp_path / "cluster.gpuops.yml"
    with serve(cluster, tmp_path) as api:
        source.write_text(json.dumps({**api.inventory_options(), "tags": ["gpuops"]}))
        listed = run_ansible(tmp_path, "ansible-inventory", "-i", source, "--host", "pve1")

    assert (listed.returncode, listed.stderr) == (0, "")
    assert json.loads(listed.stdout)["gpu_containers"] == [200]
