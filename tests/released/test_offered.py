"""All that each release offered is still there, with the same defaults. More may be added."""

import json

import pytest

from lab.common import REPOSITORY
from tests.released import offered
from tests.released.releases import RELEASES, lost


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return offered.describe(tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize(("release", "kind"), [(each, kind) for each in RELEASES for kind in each.offered], ids=str)
def test_nothing_is_lost(release, kind, today):
    assert release.offered[kind]
    assert lost(release.offered[kind], today[kind]) == []


def test_a_loss_is_noticed():
    old = {"gone": 1, "default": 30, "empty": [], "choices": ["a", "b"]}
    assert len(lost(old, {"default": 10, "empty": ["x"], "choices": ["a", "c"]})) == 4
    assert lost(old, {**old, "choices": ["a", "b", "c"], "new": 1}) == []


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_report_keeps_its_keys_types_and_values(release):
    def read(path):
        """Without the descriptions, which may be reworded."""
        return json.loads(path.read_text(), object_hook=lambda found: {**found, "description": None})

    assert lost(read(release.folder / "report.schema.json"), read(REPOSITORY / "docs/report.schema.json")) == []
