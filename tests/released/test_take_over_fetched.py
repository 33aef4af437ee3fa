"""What 1.2.0 fetched into one folder stays whole when the first fetch of this release makes a folder for each run."""

import os

import pytest

from lab import Lab
from tests.released import declared_site
from tests.released.releases import RELEASES

pytestmark = pytest.mark.parametrize("release", [each for each in RELEASES if each.version == (1, 2, 0)], ids=str)

HOME = "pve1/200/train"


@pytest.fixture
def lab(release, tmp_path):
    with Lab([declared_site.NODE], pct_delay=0) as lab:
        declared_site.put_back(lab["pve1"], tmp_path, release.read("declared.json"))
        yield lab


def dying_at(count, patch):
    """Makes the task's process exit at its nth change of a name, as if the controller had lost power."""
    tests, left = os.getpid(), [count]

    def counted(real):
        def call(*arguments, **keywords):
            left[0] -= os.getpid() != tests
            if left[0] < 0:
                os._exit(1)
            return real(*arguments, **keywords)

        return call

    for name in ("link", "rename", "replace", "symlink"):
        patch.setattr(os, name, counted(getattr(os, name)))


def test_the_earlier_copy_is_kept_whole_wherever_the_first_fetch_is_cut_off(release, module, node, tmp_path):
    stored = release.read("declared.json")["fetched"]
    stored[f"{HOME}/out/only-here"] = {"text": "six\n", "modified": 1e9}
    earlier = {name.removeprefix(f"{HOME}/"): entry for name, entry in stored.items() if name.startswith(HOME)}
    node[200].run("cd /opt/train/shared/out && echo eight >new && touch -d yesterday new")
    for count in range(30):
        dest = tmp_path / f"cut-{count}"
        declared_site.write_folder(dest, stored)
        home, kept = dest / HOME, dest / f"{HOME}@runs/000-earlier/files"
        with pytest.MonkeyPatch.context() as patch:
            dying_at(count, patch)
            was_cut = module("pct_fetch", job_name="train", fetch_dest=dest).process.exitcode
        assert declared_site.read_folder(kept if kept.exists() else home) == earlier

        module("pct_fetch", job_name="train", fetch_dest=dest).passed()

        assert declared_site.read_folder(kept) == earlier
        assert [(home / "out" / name).read_text() for name in ("last/model", "new")] == ["seven\n", "eight\n"]
        assert (home / "out/7/model").samefile(kept / "out/7/model")
        if not was_cut:
            break
    assert 5 < count < 29
