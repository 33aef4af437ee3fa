"""The layers of the tree, and the shell code in it."""

import ast
import importlib
import importlib.util
import subprocess
import sys
from collections import Counter
from pathlib import Path

from ansible_collections.gpuops.proxmox.plugins.module_utils._linux.script import ShellFunction

ROOT = Path(__file__).parents[2]
NODE_FILES = sorted(ROOT.glob("plugins/module_utils/**/*.py"))
LAYERS = "_core _linux _gpu _target _stopping _jobs _shipping _doctor _watching _replacing _attaching _module".split()  # noqa: SIM905


def dotted(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def imports(path):
    """The absolute name of all that a file imports, at any depth in it."""
    package = dotted(path).rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def may_import(layer, name):
    if not name.startswith("plugins.module_utils."):
        return name.partition(".")[0] in sys.stdlib_module_names
    imported = name.split(".")[2]
    return LAYERS.index(imported) <= LAYERS.index(layer) and (layer, imported) != ("_jobs", "_stopping")


def test_the_node_imports_only_the_standard_library_and_the_layers_before_its_own():
    found = [(dotted(path), name) for path in NODE_FILES for name in imports(path)]
    assert found and [(file, name) for file, name in found if not may_import(file.split(".")[2], name)] == []


def test_the_controller_imports_only_the_core_and_the_config_parser():
    files = [path for path in ROOT.glob("plugins/**/*.py") if path not in NODE_FILES and path.parent.name != "modules"]
    from_node = [(dotted(path), name) for path in files for name in imports(path) if "plugins.module_utils" in name]
    allowed = ("plugins.module_utils._core.", "plugins.module_utils._target.ctconfig.")
    assert from_node and [(file, name) for file, name in from_node if not name.startswith(allowed)] == []


def shell_functions():
    modules = (importlib.import_module(f"ansible_collections.gpuops.proxmox.{dotted(path)}") for path in NODE_FILES)
    return {value for module in modules for value in vars(module).values() if isinstance(value, ShellFunction)}


def test_shellcheck_passes_every_shell_function(tmp_path):
    for number, function in enumerate(shell_functions()):
        (tmp_path / f"{function.name}.{number}.sh").write_text("\n".join(function.definitions) + "\n")
    shellcheck = Path(sys.executable).with_name("shellcheck")

    checked = subprocess.run([shellcheck, "--shell=sh", *tmp_path.iterdir()], capture_output=True, text=True)

    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_no_two_shell_functions_share_a_name():
    """They all live in one shell, where a later definition would replace an earlier one."""
    names = Counter(function.name for function in shell_functions())
    assert names and [name for name, count in names.items() if count > 1] == []
