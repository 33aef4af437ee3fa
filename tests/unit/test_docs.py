"""Keeps the manual, the roles and the code in step."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import ADVICE

ROOT = Path(__file__).parents[2]
PLUGINS = "ansible_collections.gpuops.proxmox.plugins"


def test_every_failure_code_has_a_whole_runbook_entry():
    entries = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", (ROOT / "docs/runbook.md").read_text(), re.M | re.S))
    assert sorted(entries) == sorted(ADVICE)
    assert [code for code, text in entries.items() if "**Confirm:**" not in text or "**Do:**" not in text] == []


def test_every_code_that_is_raised_is_known_and_every_known_code_is_used():
    source = "".join(path.read_text() for path in ROOT.glob("plugins/**/*.py") if path.name != "failure.py")
    assert set(re.findall(r'\b(?:GpuOpsError|failure|Failure|fault)\(\s*"(\w+)"', source)) <= set(ADVICE)
    assert [code for code in ADVICE if f'"{code}"' not in source] == []


def test_the_files_that_describe_the_variables_are_fresh():
    checked = subprocess.run([sys.executable, ROOT / "scripts/generate.py", "--check"], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("plugins/modules/pct_*.py")))
def test_each_action_takes_the_options_that_its_module_documents(name):
    documented = yaml.safe_load(importlib.import_module(f"{PLUGINS}.modules.{name}").DOCUMENTATION)
    action = importlib.import_module(f"{PLUGINS}.action.{name}").ActionModule

    fragments = {each.rpartition(".")[2] for each in documented["extends_documentation_fragment"]}
    assert fragments == {"containers", "targets", *action.option_sets}
    assert documented.get("options", {}).keys() == action.own_options.keys()


def test_the_architecture_page_names_every_package():
    named = set(re.findall(r"`(_[a-z]+)/?`", (ROOT / "docs/architecture.md").read_text()))
    assert named == {path.parent.name for path in ROOT.glob("plugins/*_utils/*/*.py")}


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("roles/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
