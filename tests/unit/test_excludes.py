"""gpu_deploy_exclude, with git as the judge of what a line in .gitignore means."""

import itertools
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.test_source import describe, git, refusal, shipped, write

FOLDERS = ["a", "b", "conf", "a b"]
FILES = ["prod.env", "ab", "b.pt", "7", "é", "*", "[a]", "#x", "!x", "-", "]", "\\", "x\ny", ".hidden", "A", ":!a"]
PATHS = [
    "/".join([*folders, name])
    for depth in range(3)
    for folders in itertools.product(FOLDERS[: 5 - depth], repeat=depth)
    for name in FILES
]
HAND_PICKED = r"""
    **/conf/prod.env conf/prod.env /conf conf/ prod.env/ a/**/b a/**/b/ a/** a/**/ ** **/ /** **/a/**/ab a/* */ab * /*
    a/*/ *.pt ? ?? [ab] [!a] [^a] []] [a-] [z-a] [[:digit:]] [[:upper:]7] [[:nope:]] [[:punct:]] [a \[a] \* \\ \#x #x
    \!x !x a//b a/***/ab a?b a[/]b x?y .* / [\]] [*-\]] a\ b [[:a]
"""
PIECES = ["a", "b", "conf", "*", "**", "?", "[ab]", "[!a]*", "*.pt", "a*", "*b", "prod.env"]


DRAWN_LINE = st.builds(
    lambda start, pieces, end: start + "/".join(pieces) + end,
    st.sampled_from(["", "", "/", "!", "!/"]),
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=3),
    st.sampled_from(["", "", "/", " "]),
)
LINES = st.lists(DRAWN_LINE | st.sampled_from(HAND_PICKED.split()), min_size=1, max_size=4)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The same files as a plain folder, as a checkout that tracks them all, and as one that tracks none."""
    top = tmp_path_factory.mktemp("sources")
    write(top / "plain", "train.py", *PATHS)
    for name in ("tracked", "judge"):
        git(shutil.copytree(top / "plain", top / name), "init")
    git(top / "tracked", "add", "-A")
    return top / "plain", top / "tracked", top / "judge"


@settings(max_examples=60, deadline=None)
@given(lines=LINES)
def test_lines_mean_what_they_mean_to_git(folders, lines):
    plain, tracked, judge = folders
    lines = (*lines, "!/train.py")
    text = "".join(f"{line}\n" for line in lines)
    write(judge, ".gitignore", text=text)
    command = ["git", "ls-files", "-z", "--others", "--exclude-per-directory=.gitignore"]
    listed = subprocess.run(command, cwd=judge, check=True, capture_output=True, text=True).stdout.split("\0")
    kept = set(listed) - {"", ".gitignore"}

    (plain / ".gitignore").unlink(missing_ok=True)
    assert shipped(plain, exclude=lines) == shipped(tracked, exclude=lines) == kept
    write(plain, ".gitignore", text=text)
    assert shipped(plain) - {".gitignore"} == kept


def test_an_exclude_line_brings_back_nothing_that_git_ignores(tmp_path):
    write(tmp_path, "train.py", "conf/prod.env")
    write(tmp_path, "conf/.gitignore", text="*.env\n")
    assert shipped(tmp_path, exclude=("!prod.env",)) == {"train.py", "conf/.gitignore"}


def test_a_line_that_git_would_pass_over_is_refused(tmp_path):
    write(tmp_path, "train.py", "keys/node")
    assert refusal(lambda: describe(tmp_path, exclude=("./keys",))).advice == "Write /keys instead."
