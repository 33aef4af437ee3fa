"""What is published: its files, its documentation, and Galaxy's and ansible-test's opinion of it."""

import json
import os
import re
import tarfile

import pytest
import yaml

from lab.common import REPOSITORY
from tests.packaging.tools import as_user, galaxy, git, provided, run

SHIPPED = re.compile(
    r"(docs|examples|meta|playbooks|plugins|roles|tests/sanity)/.*"
    r"|CHANGELOG\.md|CONTRIBUTING\.md|LICENSE|README\.md|bindep\.txt|requirements\.txt|tests/config\.yml"
)
# The tests that install nothing. For any other, ansible-test downloads a pip bootstrap from its own server.
SELF_CONTAINED = (
    "action-plugin-docs",
    "compile",
    "empty-init",
    "ignores",
    "line-endings",
    "no-assert",
    "no-get-exception",
    "no-illegal-filenames",
    "no-smart-quotes",
    "replace-urlopen",
    "shebang",
    "symlinks",
    "use-argspec-type-path",
    "use-compat-six",
)
# Each kind of plugin that Ansible shows documentation for, with its folder.
DOCUMENTED = {
    folder.name.removesuffix("s"): folder.name
    for folder in sorted(REPOSITORY.glob("plugins/[a-z]*"))
    if folder.name not in ("action", "doc_fragments", "module_utils", "plugin_utils")
}


def test_the_tarball_holds_the_product_and_nothing_else(tarball, origin):
    with tarfile.open(tarball) as archive:
        packed = {member.name for member in archive if not member.isdir()}
    product = {name for name in git(origin, "ls-files").splitlines() if SHIPPED.fullmatch(name)}
    assert packed == product | {"FILES.json", "MANIFEST.json"}


def anchors(page):
    """The names that GitHub and Galaxy give a page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_no_link_is_dead_in_the_installed_collection(installed):
    links = [
        (page, (page.parent / path) if path else page, anchor)
        for page in installed.rglob("*.md")
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    ]
    dead = [
        f"{page.relative_to(installed)}: {os.path.relpath(target, installed)}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert links and not dead, "\n".join(dead)


def test_an_execution_environment_finds_its_requirements(installed):
    needs = yaml.safe_load((installed / "meta/execution-environment.yml").read_text())["dependencies"]
    assert {"jmespath", "proxmoxer", "requests"} <= set(re.findall(r"\w+", (installed / needs["python"]).read_text()))
    assert "git" in (installed / needs["system"]).read_text().splitlines()


@pytest.mark.parametrize("kind", [*DOCUMENTED, "role"])
def test_ansible_doc_renders(kind, installed):
    paths = installed.glob("roles/*" if kind == "role" else f"plugins/{DOCUMENTED[kind]}/*.py")
    names = [f"gpuops.proxmox.{path.stem}" for path in paths]

    shown = as_user(installed.parents[4], "ansible-doc", "--type", kind, *names)

    # 2.22 warns about a collection of its own.
    assert [line for line in shown.stderr.splitlines() if "/ansible/_internal/" not in line] == []
    assert names
    assert set(names) == set(re.findall(r"^> .*?(gpuops\.proxmox\.\w+)", shown.stdout, re.M))


class Tools:
    """The environment with galaxy-importer and the libraries of ansible-test's checkers."""

    def __init__(self, installed, home):
        self.installed = installed
        self.bin = provided(".cache/venvs/galaxy/bin")
        (self.util,) = self.bin.parent.glob("lib/*/site-packages/ansible_test/_util")
        self.checkers = self.util / "controller/sanity"
        self.env = {
            "PATH": f"{self.bin}{os.pathsep}{os.defpath}",
            "HOME": str(home),
            "LC_ALL": "C.UTF-8",
            "PYTHONDONTWRITEBYTECODE": "1",
            "ANSIBLE_COLLECTIONS_PATH": str(installed.parents[2]),
        }

    def files(self, *patterns):
        found = [str(path.relative_to(self.installed)) for each in patterns for path in self.installed.glob(each)]
        assert found
        return found

    def python(self, *arguments, statuses=(0,), **env):
        return run([self.bin / "python", *arguments], self.installed, {**self.env, **env}, statuses)


@pytest.fixture
def tools(installed, tmp_path):
    return Tools(installed, tmp_path)


@pytest.mark.galaxy
def test_galaxy_importer_accepts_it_once_it_names_a_repository(tools, origin, tmp_path):
    git(tmp_path, "clone", origin, "published")
    with open(tmp_path / "published/galaxy.yml", "a") as metadata:
        metadata.write("repository: https://git.example/gpuops/proxmox\n")
    galaxy(tmp_path, "build", "published")
    (tarball,) = tmp_path.glob("*.tar.gz")
    # Its ansible-lint pass is advice only, takes minutes, and `make lint` is stricter.
    (tmp_path / "importer.cfg").write_text("[galaxy-importer]\nRUN_ANSIBLE_LINT = False\n")
    env = {**tools.env, "GALAXY_IMPORTER_CONFIG": str(tmp_path / "importer.cfg")}
    del env["ANSIBLE_COLLECTIONS_PATH"]

    output = run([tools.bin / "python", "-m", "galaxy_importer.main", tarball], tmp_path, env)

    assert "Importer processing completed successfully" in output
    assert re.findall(r"^(?:WARNING|ERROR).*", output, re.M) == []


@pytest.mark.galaxy
def test_sanity_tests_that_install_nothing(tools):
    version = tools.util.parents[2].name.removeprefix("python")
    chosen = [word for name in SELF_CONTAINED for word in ("--test", name)]

    output = tools.python("-m", "ansible", "test", "sanity", "--local", "--python", version, *chosen)

    assert set(re.findall(r'Running sanity test "([\w-]+)"', output)) == set(SELF_CONTAINED)


@pytest.mark.galaxy
@pytest.mark.parametrize("kind", DOCUMENTED)
def test_sanity_validate_modules(kind, tools):
    version = yaml.safe_load((REPOSITORY / "galaxy.yml").read_text())["version"]
    output = tools.python(
        tools.checkers / "validate-modules/validate.py",
        *("--format", "json", "--arg-spec", "--plugin-type", kind),
        *("--collection", "ansible_collections/gpuops/proxmox", "--collection-version", version),
        *tools.files(f"plugins/{DOCUMENTED[kind]}/*.py"),
        statuses=(0, 3),  # with errors, which are judged below
    )
    errors = [error for report in json.loads(output).values() for error in report["errors"]]
    # As for ansible.builtin.copy, the action plugin takes the options. test_docs.py holds it to the documentation.
    assert [error for error in errors if error["code"] != "nonexistent-parameter-documented"] == []


@pytest.mark.galaxy
def test_sanity_runtime_metadata(tools):
    assert tools.python(tools.checkers / "code-smell/runtime-metadata.py", "meta/runtime.yml") == ""


@pytest.mark.galaxy
def test_sanity_yamllint(tools):
    files = tools.files("**/*.yml", *(f"plugins/{folder}/*.py" for folder in DOCUMENTED.values()))
    assert json.loads(tools.python(tools.checkers / "yamllint/yamllinter.py", *files)) == {"messages": []}


@pytest.mark.galaxy
def test_sanity_pep8(tools):
    ignored = ",".join(re.findall(r"^[EW]\d+", (tools.checkers / "pep8/current-ignore.txt").read_text(), re.M))
    files = tools.files("plugins/**/*.py")
    assert tools.python("-m", "pycodestyle", "--max-line-length=160", f"--ignore={ignored}", *files) == ""


@pytest.mark.galaxy
def test_sanity_pylint(tools):
    plugins = tools.checkers / "pylint/plugins"
    output = tools.python(
        *("-m", "pylint", "--score=n", "--py-version=3.9", "--rcfile", tools.checkers / "pylint/config/collection.cfg"),
        *("--load-plugins", ",".join(path.stem for path in plugins.glob("[!_]*.py"))),
        *("--collection-name", "gpuops.proxmox", "--collection-path", tools.installed),
        *tools.files("plugins/**/*.py"),
        PYTHONPATH=f"{plugins}{os.pathsep}{tools.installed.parents[2]}",
        ANSIBLE_TEST_MODULES_PATH=f"{tools.installed}/plugins/modules/",
        ANSIBLE_TEST_MODULE_UTILS_PATH=f"{tools.installed}/plugins/module_utils/",
    )
    assert output == ""
