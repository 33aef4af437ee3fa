"""Keeps the manual, the roles and the code in step."""

import dataclasses
import re
from pathlib import Path

import yaml
from ansible_collections.gpuops.proxmox.plugins.doc_fragments.containers import ModuleDocFragment
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import ADVICE
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import OPTION_OF_VARIABLE, Settings
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._run.variables import KNOWN, Fleet

ROOT = Path(__file__).parents[2]


def code_defaults():
    settings = dataclasses.asdict(Settings())
    found = {variable: settings[option] for variable, option in OPTION_OF_VARIABLE.items()}
    found.update({f"gpu_fleet_{key}": value for key, value in Fleet()._asdict().items()})
    return {name: [] if found.get(name) == () else found.get(name) for name in KNOWN}


def test_every_failure_code_has_a_whole_runbook_entry():
    entries = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", (ROOT / "docs/runbook.md").read_text(), re.M | re.S))
    assert sorted(entries) == sorted(ADVICE)
    assert [code for code, text in entries.items() if "**Confirm:**" not in text or "**Do:**" not in text] == []


def test_every_code_that_is_raised_is_known_and_every_known_code_is_used():
    source = "".join(path.read_text() for path in ROOT.glob("plugins/**/*.py") if path.name != "failure.py")
    assert set(re.findall(r'\b(?:GpuOpsError|failure|Failure|fault)\(\s*"(\w+)"', source)) <= set(ADVICE)
    assert [code for code in ADVICE if f'"{code}"' not in source] == []


def test_roles_declare_every_variable_with_the_default_that_the_code_has():
    defaults, specified = {}, {}
    for role in ROOT.glob("roles/*"):
        defaults.update(yaml.safe_load((role / "defaults/main.yml").read_text()))
        options = yaml.safe_load((role / "meta/argument_specs.yml").read_text())["argument_specs"]["main"]["options"]
        specified.update({name: option.get("default") for name, option in options.items()})
    assert defaults == specified == code_defaults()


def test_the_manual_lists_every_variable_with_its_default():
    rows = re.findall(r"^\| `(gpu_\w+)` \| `?([^|`]*)`? ?\|", (ROOT / "docs/variables.md").read_text(), re.M)
    expected = {name: None if default == [] else default for name, default in code_defaults().items()}
    assert {name: yaml.safe_load(default) for name, default in rows} == expected


def test_the_modules_document_the_defaults_that_the_code_has():
    fragments = [yaml.safe_load(text) for name, text in vars(ModuleDocFragment).items() if name.isupper()]
    documented = {
        name: yaml.safe_load(found[1])
        for fragment in fragments
        for name, option in fragment["options"].items()
        if (found := re.search(r"The default is C\((.*)\)", option["description"]))
    }
    defaults = {option: code_defaults()[variable] for variable, option in OPTION_OF_VARIABLE.items()}
    assert documented == {option: default for option, default in defaults.items() if default not in (None, [])}


def test_the_architecture_page_names_every_package():
    named = set(re.findall(r"`(_[a-z]+)/?`", (ROOT / "docs/architecture.md").read_text()))
    assert named == {path.parent.name for path in ROOT.glob("plugins/*_utils/*/*.py")}


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("roles/*/README.md")]
    links = [(page, link) for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
