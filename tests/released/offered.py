"""Lists what this tree offers its users, as Ansible and make see it."""

import json
import re
import sys

import yaml

from lab.api.installed import run_ansible
from lab.common import REPOSITORY

# Inventory options whose details come from ansible-core, and differ between its versions.
ANSIBLES_OWN = ("cache", "compose", "groups", "keyed_groups", "leading_separator", "strict", "use_extra_vars")
# The role `gpu` only checks the variables, so this play needs no node.
OWN_PLAY = """\
- hosts: all
  gather_facts: false
  vars: {gpu_containers: [200]}
  roles: [gpuops.proxmox.gpu]
  tasks:
    - ansible.builtin.copy: {content: "{{ gpu_result | to_json }}", dest: "{{ playbook_dir }}/result.json"}
"""


def stems(pattern):
    return sorted(path.stem for path in REPOSITORY.glob(pattern))


def documentation(home, kind, names):
    shown = run_ansible(home, "ansible-doc", "--json", "--type", kind, *(f"gpuops.proxmox.{name}" for name in names))
    assert shown.returncode == 0, shown.stderr
    return {name.rpartition(".")[2]: plugin for name, plugin in json.loads(shown.stdout).items()}


def options(plugin):
    """Each option, with its choices, its default and its environment variables where it has any."""
    found = {}
    for name, option in plugin["doc"].get("options", {}).items():
        found[name] = {}
        if name.startswith(ANSIBLES_OWN):
            continue
        found[name].update({key: option[key] for key in ("default", "env") if option.get(key) is not None})
        if "choices" in option:
            found[name]["choices"] = list(option["choices"])  # without their descriptions
    return found


def returned(values):
    return {name: returned(value.get("contains", {})) for name, value in values.items()}


def role_arguments(role):
    return yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]


def role_choices(role):
    """Each variable that a role accepts, with its choices where it has any."""
    return {
        name: {"choices": option["choices"]} if "choices" in option else {}
        for name, option in role_arguments(role).items()
    }


def role_variables(role):
    """What a role accepts, with the defaults. A variable in one list and not the other would be of no use."""
    if not (role / "defaults/main.yml").exists():
        return {}
    defaults = yaml.safe_load((role / "defaults/main.yml").read_text())
    accepted = role_arguments(role)
    return {name: default for name, default in defaults.items() if name in accepted}


def failure_codes():
    """As the runbook lists them. tests/unit/test_docs.py holds that list to the code."""
    return sorted(re.findall(r"^### `(\w+)`$", (REPOSITORY / "docs/runbook.md").read_text(), re.M))


def result_keys(home):
    """Those keys of `gpu_result` that the manual names and a play gets."""
    (home / "play.yml").write_text(OWN_PLAY)
    python = f"ansible_python_interpreter={sys.executable}"
    played = run_ansible(home, "ansible-playbook", "-i", "localhost,", "-c", "local", "-e", python, "play.yml")
    assert played.returncode == 0, played.stdout + played.stderr
    named = re.findall(r"^\| `(\w+)` \|", (REPOSITORY / "docs/own-plays.md").read_text(), re.M)
    return sorted(json.loads((home / "result.json").read_text()).keys() & named)


def describe(home):
    """`home` is a scratch folder."""
    modules = documentation(home, "module", stems("plugins/modules/pct_*.py"))
    inventories = documentation(home, "inventory", stems("plugins/inventory/*.py"))
    callbacks = documentation(home, "callback", stems("plugins/callback/*.py"))
    roles = sorted(REPOSITORY.glob("roles/*"))
    return {
        "playbooks": stems("playbooks/*.yml"),
        "playbooks_in_a_clone": [name for name in stems("*.yml") if name != "galaxy"],
        "role_variables": {role.name: role_variables(role) for role in roles},
        "role_arguments": {role.name: role_choices(role) for role in roles},
        "gpu_result": result_keys(home),
        "module_options": {name: options(module) for name, module in modules.items()},
        "return_values": {name: returned(module["return"]) for name, module in modules.items()},
        "inventory_options": {name: options(plugin) for name, plugin in inventories.items()},
        "callbacks": {name: plugin["doc"]["type"] for name, plugin in callbacks.items()},  # the options are Ansible's
        "failure_codes": failure_codes(),
        "make_targets": re.findall(r"^([a-z-]+):.*## ", (REPOSITORY / "Makefile").read_text(), re.M),
    }
