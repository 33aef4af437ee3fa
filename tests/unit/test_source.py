"""What a source folder becomes: its manifest, its name and its archive."""

import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.failure import GpuOpsError
from ansible_collections.gpuops.proxmox.plugins.module_utils._core.settings import DeploySettings, Settings
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._source import listing
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._source.fetched import make_results_folder
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._source.folder import describe_file, describe_tree
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._source.snapshot import Snapshot

from lab.common import REPOSITORY


@pytest.fixture
def source(tmp_path):
    write(tmp_path / "source", "train.py")
    return tmp_path / "source"


def write(folder, *names, text="text"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *arguments):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command += ["-c", "protocol.file.allow=always", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "init")
    git(folder, "add", "-A")
    git(folder, "commit", "--no-gpg-sign", "-m", "Work")
    return git(folder, "rev-parse", "HEAD")


def describe(folder, **settings):
    return describe_tree(Settings(deploy=DeploySettings(src=str(folder), **settings)))[0]


def shipped(folder, **settings):
    return {name for name, entry in describe(folder, **settings)["manifest"].items() if not entry.startswith("d")}


def pack(folder, into):
    snapshot = Snapshot(str(into))
    tree, entries = snapshot.tree(Settings(deploy=DeploySettings(src=str(folder))))
    return snapshot.archive(tree["id"], entries)


def refusal(action):
    with pytest.raises(GpuOpsError) as raised:
        action()
    return raised.value.failure


def test_the_same_content_gives_the_same_name_and_bytes(source, tmp_path):
    write(source, "b/c", "a")
    copy = shutil.copytree(source, tmp_path / "copy")
    os.utime(copy / "a", (1, 1))
    commit(copy)
    assert describe(source)["id"] == describe(copy)["id"]
    assert pack(source, tmp_path / "one").sha256 == pack(copy, tmp_path / "two").sha256


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.write_text("next"),
        lambda path: path.chmod(0o755),
        lambda path: path.rename(path.with_name("other.py")),
        lambda path: path.with_name("link").symlink_to("train.py"),
    ],
)
def test_any_change_gives_another_name(source, change):
    before = describe(source)["id"]
    change(source / "train.py")
    assert describe(source)["id"] != before


def test_in_a_checkout_only_the_executable_bit_counts(source):
    write(source, "bin/run", "key")
    (source / "bin/run").chmod(0o755)
    commit(source)
    before = describe(source)["id"]
    for name, mode in {"train.py": 0o666, "bin": 0o777, "bin/run": 0o775, "key": 0o600}.items():
        (source / name).chmod(mode)

    tree = describe(source)

    assert tree["id"] == before
    modes = {name: entry.split(":")[1] for name, entry in tree["manifest"].items()}
    assert modes == {"train.py": "0644", "bin": "0755", "bin/run": "0755", "key": "0600"}
    (source / "bin/run").chmod(0o664)
    assert describe(source)["id"] != before


def test_outside_a_checkout_the_whole_mode_counts(source):
    before = describe(source)["id"]
    (source / "train.py").chmod(0o664)
    assert describe(source)["id"] != before


def test_links_stay_links_and_special_files_stay_behind(source, tmp_path):
    write(tmp_path, "outside/secret")
    (source / "out").symlink_to("../outside")
    os.mkfifo(source / "pipe")
    os.link(source / "train.py", source / "hard.py")
    with tarfile.open(pack(source, tmp_path / "packed").path) as archive:
        members = {each.name: (each.type, each.linkname) for each in archive}
    plain = (tarfile.REGTYPE, "")
    assert members == {"hard.py": plain, "out": (tarfile.SYMTYPE, "../outside"), "train.py": plain}


def test_a_checkout_ships_edits_and_untracked_files_but_not_what_git_ignores(source):
    write(source, ".gitignore", text="*.env\n")
    write(source, "deleted.py", "vendor/lib.py")
    write(source, "vendor/.gitignore", text="build\n")
    commit(source / "vendor")
    commit(source)
    (source / "deleted.py").unlink()
    write(source, "new/é.py", "prod.env", "vendor/build/x", "__pycache__/a.pyc")
    assert shipped(source) == {".gitignore", "train.py", "new/é.py", "vendor/lib.py", "vendor/.gitignore"}


def test_a_folder_that_its_checkout_ignores_is_shipped_whole(source):
    write(source, ".gitignore", text="dist\n")
    commit(source)
    write(source, "dist/app.py")
    assert shipped(source / "dist") == {"app.py"}
    assert describe(source / "dist")["revision"] is None


def test_a_broken_checkout_is_refused_since_ignored_files_would_leak(source):
    write(source, ".git", text="gitdir: /no/such/folder")
    assert refusal(lambda: describe(source)).code == "bad_source"


def test_only_what_is_shipped_makes_a_tree_dirty(source):
    write(source, "app/main.py")
    revision = commit(source)
    git(source, "config", "status.showUntrackedFiles", "no")
    write(source, "elsewhere.py", "app/reports/1.json", "app/data/set", "app/lib/__pycache__/a.pyc")
    settings = {"exclude": ("/reports",), "shared": ("data",)}
    tree = describe(source / "app", **settings)
    assert (tree["revision"], tree["dirty"]) == (revision, False)
    write(source, "app/lib/new.py")
    assert describe(source / "app", **settings)["dirty"]


def test_a_submodule_that_is_not_checked_out_is_refused(source, tmp_path):
    write(tmp_path / "lib", "core.py")
    commit(tmp_path / "lib")
    git(source, "init")
    git(source, "submodule", "add", "../lib", "third party/lib")
    commit(source)
    git(tmp_path, "clone", "source", "clone")
    clone = tmp_path / "clone"

    failure = refusal(lambda: describe(clone))

    assert (failure.code, failure.seen) == ("bad_source", "a submodule is not checked out: third party/lib")
    assert shipped(clone, exclude=("lib",)) == {".gitmodules", "train.py"}
    git(clone, "submodule", "update", "--init", "--recursive")
    assert "third party/lib/core.py" in shipped(clone)


def test_an_lfs_pointer_is_refused(source):
    write(source, "weights.bin")
    pointer = git(source, "lfs", "pointer", "--file", "weights.bin") + "\n"
    write(source, "weights.bin", text=pointer)
    write(source, "README.md", text=f"A pointer looks like this:\n{pointer}")

    assert refusal(lambda: describe(source)).seen.endswith("should be: weights.bin")
    assert refusal(lambda: describe_file(str(source / "weights.bin"), 1)).code == "bad_source"
    assert shipped(source, exclude=("*.bin",)) == {"train.py", "README.md"}


def test_what_a_sparse_checkout_lacks_is_named(source):
    write(source, "conf/a.yml")
    commit(source)
    git(source, "sparse-checkout", "set", "src")
    assert describe(source)["sparse"] == ["conf/a.yml"]


DESCRIBE = f"""
import json, sys
sys.path[:] = json.loads(sys.argv[1])
from {describe_tree.__module__} import GpuOpsError, Settings, describe_tree
from {DeploySettings.__module__} import DeploySettings
try:
    entries = describe_tree(Settings(deploy=DeploySettings(src=".", exclude=sys.argv[2:])))[1]
    print(*(entry.name for entry in entries if entry.kind == "f"))
except GpuOpsError as error:
    print(error)
"""


def described_without_privileges(folder, *exclude):
    """Root reads every folder, unless it gives up the right to."""
    limited = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*limited, sys.executable, "-c", DESCRIBE, json.dumps([str(REPOSITORY / "collections"), *sys.path])]
    return subprocess.run([*command, *exclude], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


@pytest.mark.parametrize("kind", ["tracked", "untracked", "without git"])
def test_an_unreadable_folder_is_refused_unless_it_is_left_out(source, kind):
    write(source, ".gitignore", text="private\n")
    if kind == "untracked":
        commit(source)
    write(source, "pkg/inner/model.py", "pkg/private/key")
    if kind == "tracked":
        commit(source)
    (source / "pkg/private").chmod(0)
    (source / "pkg/inner").chmod(0)

    assert described_without_privileges(source) == f"bad_source: {source}/pkg/inner cannot be read (Permission denied)"
    assert described_without_privileges(source, "inner", "key") == ".gitignore train.py"


def test_links_that_leave_the_source_are_told_apart(source, tmp_path):
    write(tmp_path, "common/util.py")
    write(source, "pkg/model.py")
    for name, target in {"pkg/up": "../train.py", "pkg/common": "../../common", "data": "/no/such/disk"}.items():
        (source / name).symlink_to(target)
    assert describe(source, shared=("runs",))["outward_links"] == {"pkg/common": True, "data": False}


def test_a_checkout_without_commits_has_no_revision(source):
    git(source, "init")
    assert (shipped(source), describe(source)["revision"]) == ({"train.py"}, None)


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("*.pt", {"a.pt", "lib/b.pt"}),
        ("**/*.pt", {"a.pt", "lib/b.pt"}),
        ("data/", {"data/x", "lib/data/y"}),
        ("/data", {"data/x"}),
        ("lib/data", {"lib/data/y"}),
        ("dat", set()),
        ("**/data/y", {"lib/data/y"}),
        ("lib/*y", set()),
        ("/*.pt", {"a.pt"}),
        ("a.pt/", set()),
    ],
)
def test_exclude(source, pattern, left_out):
    write(source, "a.pt", "lib/b.pt", "data/x", "lib/data/y")
    assert shipped(source) - shipped(source, exclude=(pattern,)) == left_out


def test_shared_paths_become_links_and_their_local_content_stays_behind(source):
    write(source, "runs/[a]/last.ckpt")
    manifest = describe(source, shared=("data", "runs/[a]"))["manifest"]
    assert set(manifest) == {"train.py", "data", "runs", "runs/[a]"}
    assert (manifest["data"], manifest["runs/[a]"]) == ("l:../../shared/data", "l:../../../shared/runs/[a]")


def test_a_shared_path_below_a_link_is_refused(source):
    (source / "runs").symlink_to("/etc")
    assert refusal(lambda: describe(source, shared=("runs/logs",))).code == "bad_source"


def test_nothing_to_ship_is_refused(source):
    (source / "empty/folder").mkdir(parents=True)
    for attempt in (
        lambda: describe(source / "empty"),
        lambda: describe(source / "missing"),
        lambda: describe(source / "train.py"),
        lambda: describe(source, exclude=("*.py",), shared=("data",)),
        lambda: describe_file(str(source / "missing"), 1),
        lambda: describe_file(str(source), 1),
    ):
        assert refusal(attempt).code == "bad_source"


def test_the_size_limit_names_the_largest_files_first(source):
    write(source, "small.bin", text="x" * (1 << 19))
    write(source, "last.ckpt", text="x" * (3 << 19))
    failure = refusal(lambda: describe(source, max_mib=2))
    assert failure.code == "source_too_large"
    assert "limit of 2; largest: last.ckpt (1.5 MiB), small.bin (0.5 MiB)" in failure.seen
    assert "last.ckpt" in shipped(source, max_mib=3)
    assert refusal(lambda: describe_file(str(source / "last.ckpt"), 1)).code == "source_too_large"


def test_a_run_packs_once_whatever_is_edited_meanwhile(source, tmp_path):
    first = pack(source, tmp_path / "run")
    written = os.stat(first.path).st_mtime_ns
    write(source, "train.py", text="edited")
    assert pack(source, tmp_path / "run") == first
    assert os.stat(first.path).st_mtime_ns == written


@pytest.mark.parametrize("text", ["", "longer than it was"])
def test_an_edit_between_naming_and_packing_is_refused(source, tmp_path, text):
    Snapshot(str(tmp_path / "run")).tree(Settings(deploy=DeploySettings(src=str(source))))
    write(source, "train.py", text=text)
    assert refusal(lambda: pack(source, tmp_path / "run")).code == "bad_source"


def test_too_many_files_are_refused_unless_they_are_left_out(source, monkeypatch):
    monkeypatch.setattr(listing, "MOST_PATHS", 20)
    write(source, *(f"data/{number}" for number in range(20)))
    assert refusal(lambda: describe(source)).code == "source_too_large"
    assert shipped(source, exclude=("data",)) == {"train.py"}


@pytest.mark.parametrize("in_checkout", [True, False])
def test_what_was_saved_stays_behind_and_the_users_files_beside_it_do_not(source, in_checkout):
    own = {"train.py", "old/readme", "own/pve1/notes.md", "own/pve1/.gitignore", "own/status.json", "own/status.md"}
    write(source, *own)
    if in_checkout:
        commit(source)
    before = describe(source)["id"]
    write(source, "old/pve1/200/train/earlier.log")
    for dest in ("new", "old", "own"):
        make_results_folder(str(source / dest), "pve1")
        write(source, f"{dest}/pve1/200/train/1.log")
    report = json.dumps({"format": 1, "playbook": "reset", "check_mode": False}, indent=2)
    write(source, "reset.json", "reset.md", "reports/reset.json", "reports/reset.md", text=report)

    tree = describe(source)

    assert shipped(source) == own and (tree["id"], tree["dirty"]) == (before, False)
    assert {"new", "old/pve1", "own/pve1/200", "reset.md"} <= set(tree["home"])


def test_only_a_source_with_rules_for_git_needs_git(source, monkeypatch):
    monkeypatch.setenv("PATH", "/no/such/folder")
    assert shipped(source) == {"train.py"}
    assert "Install git" in refusal(lambda: describe(source, exclude=("*.md",))).advice
    write(source, ".gitignore")
    assert "Install git" in refusal(lambda: describe(source)).advice
