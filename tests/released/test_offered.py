"""All that release 1.0.0 offered is still there, with the same defaults. More may be added."""

import json
from pathlib import Path

import pytest

from lab.common import REPOSITORY
from tests.released import offered

STORED = Path(__file__).with_name("1.0.0")
RELEASED = json.loads((STORED / "offered.json").read_text())


def lost(old, new, path=""):
    """Where `new` lacks a key or a list item that `old` has, or has another value."""
    if isinstance(old, dict) and isinstance(new, dict):
        gone = [f"{path}/{key} is gone" for key in old if key not in new]
        return gone + [loss for key in old if key in new for loss in lost(old[key], new[key], f"{path}/{key}")]
    if isinstance(old, list) and isinstance(new, list) and old:
        return [f"{path} lacks {item!r}" for item in old if all(lost(item, other) for other in new)]
    return [] if old == new else [f"{path} was {old!r}, and is {new!r}"]


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return offered.describe(tmp_path_factory.mktemp("home"))


@pytest.mark.parametrize("kind", RELEASED)
def test_nothing_is_lost(kind, today):
    assert RELEASED[kind] and lost(RELEASED[kind], today[kind]) == []


def test_a_loss_is_noticed():
    old = {"gone": 1, "default": 30, "empty": [], "choices": ["a", "b"]}
    assert len(lost(old, {"default": 10, "empty": ["x"], "choices": ["a", "c"]})) == 4
    assert lost(old, {**old, "choices": ["a", "b", "c"], "new": 1}) == []


def test_the_report_keeps_its_keys_types_and_values():
    def read(path):
        """Without the descriptions, which may be reworded."""
        return json.loads(path.read_text(), object_hook=lambda found: {**found, "description": None})

    assert lost(read(STORED / "report.schema.json"), read(REPOSITORY / "docs/report.schema.json")) == []
