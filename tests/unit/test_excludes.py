"""gpu_deploy_exclude, with git as the judge of what a line in .gitignore means."""

import itertools
import random

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._source.excludes import Excludes

from tests.unit.test_source import describe, git, shipped, write

FOLDERS = ["a", "b", "conf", "a b"]
FILES = ["prod.env", "ab", "b.pt", "7", "é", "*", "[a]", "#x", "!x", "-", "]", "\\", "x\ny", ".hidden", "A"]
PATHS = [
    "/".join([*folders, name])
    for depth in range(4)
    for folders in itertools.product(FOLDERS[: 5 - depth], repeat=depth)
    for name in FILES
]
HAND_PICKED = r"""
    **/conf/prod.env conf/prod.env /conf conf/ prod.env/ a/**/b a/**/b/ a/** a/**/ ** **/ /** **/a/**/ab a/* */ab * /*
    a/*/ *.pt ? ?? [ab] [!a] [^a] []] [a-] [z-a] [[:digit:]] [[:upper:]7] [[:nope:]] [[:punct:]] [a \[a] \* \\ \#x #x
    \!x !x a//b a/***/ab a?b a[/]b x?y .* / [\]] [*-\]] a\ b [[:a]
"""
PIECES = ["a", "b", "conf", "*", "**", "?", "[ab]", "[!a]*", "*.pt", "a*", "*b", "prod.env"]


def drawn_lines(count):
    draw = random.Random(1)
    for _ in range(count):
        yield draw.choice(["", "/"]) + "/".join(draw.choices(PIECES, k=draw.randint(1, 4))) + draw.choice(["", "/"])


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    write(folder, *PATHS)
    git(folder, "init")
    return folder


def ignored_by_git(checkout, line):
    (checkout / ".git/info/exclude").write_text(f"{line}\n")
    kept = git(checkout, "ls-files", "-z", "--others", "--exclude-from=.git/info/exclude").split("\0")
    return set(PATHS) - set(kept)


def test_a_line_means_what_it_means_to_git(checkout):
    for line in [*HAND_PICKED.split(), *drawn_lines(300)]:
        excludes = Excludes([line])
        assert {path for path in PATHS if excludes.as_gitignore(path, False)} == ignored_by_git(checkout, line), line


@pytest.mark.parametrize("in_checkout", [True, False])
def test_both_readings_of_a_line_are_left_out(tmp_path, in_checkout):
    write(tmp_path, "train.py", "app/conf/prod.env", "data/a.json", "data/sub/b.json", "build", "a/logs/x", "b/a/logs")
    if in_checkout:
        git(tmp_path, "init")
    exclude = ("**/conf/prod.env", "data/*.json", "build/", "**/a/logs/", "!build")

    assert shipped(tmp_path, exclude=exclude) == {"train.py", "b/a/logs"}
    tree = describe(tmp_path, exclude=exclude)
    assert tree["withheld"] == ["app/conf/prod.env"]
    assert tree["notes"] == ["!build in gpu_deploy_exclude brings nothing back."]
