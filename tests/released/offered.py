"""Lists what this tree offers its users, as Ansible and make see it."""

import importlib
import json
import re

import yaml

from lab.api.installed import run_ansible
from lab.common import REPOSITORY

MODULES = ("pct_deploy", "pct_gpu_info", "pct_gpu_reset", "pct_job")
# Inventory options whose details come from ansible-core, and differ between its versions.
ANSIBLES_OWN = ("cache", "compose", "groups", "keyed_groups", "leading_separator", "strict", "use_extra_vars")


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


def role_variables(role):
    """What a role accepts, with the defaults. A variable in one list and not the other would be of no use."""
    if not (role / "defaults/main.yml").exists():
        return {}
    defaults = yaml.safe_load((role / "defaults/main.yml").read_text())
    accepted = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
    return {name: default for name, default in defaults.items() if name in accepted}


def failure_codes():
    [source] = REPOSITORY.glob("plugins/module_utils/**/*failure.py")
    return sorted(importlib.import_module(".".join(source.relative_to(REPOSITORY).with_suffix("").parts)).ADVICE)


def describe(home):
    """`home` is a scratch folder."""
    modules = documentation(home, "module", MODULES)
    inventories = documentation(home, "inventory", stems("plugins/inventory/*.py"))
    return {
        "playbooks": stems("playbooks/*.yml"),
        "playbooks_in_a_clone": [name for name in stems("*.yml") if name != "galaxy"],
        "role_variables": {role.name: role_variables(role) for role in sorted(REPOSITORY.glob("roles/*"))},
        "module_options": {name: options(module) for name, module in modules.items()},
        "return_values": {name: returned(module["return"]) for name, module in modules.items()},
        "inventory_options": {name: options(plugin) for name, plugin in inventories.items()},
        "failure_codes": failure_codes(),
        "make_targets": re.findall(r"^([a-z-]+):.*## ", (REPOSITORY / "Makefile").read_text(), re.M),
    }
