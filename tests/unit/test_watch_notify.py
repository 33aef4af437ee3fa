"""The notifier, against a real webhook on the loopback."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from ansible_collections.gpuops.proxmox.plugins.plugin_utils._watch.notify import notify

from tests.lab.watching import Webhook
from tests.unit.test_watch_decisions import job, report


@pytest.fixture
def hook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def state_file(tmp_path):
    return tmp_path / "state/watch.json"


@pytest.fixture
def tell(hook, state_file):
    return lambda state, url=hook.url: notify(report(job(state)), {"pve": url}, str(state_file))


def test_passes_at_once_post_a_change_once(hook, tell, state_file):
    with ThreadPoolExecutor(4) as pool:
        assert not any(pool.map(tell, ["stalled"] * 4))
    assert [post["text"] for post in hook.posts] == ["now job train in container 200 on pve: stalled: `is stalled`"]
    assert json.loads(state_file.read_text())["format"] == 1 and hook.SECRET not in state_file.read_text()


@pytest.mark.parametrize("status", [500, 302])
def test_a_failed_post_is_reported_and_sent_again_though_the_state_has_moved_on(hook, tell, status):
    hook.status = status
    [found] = tell("resumed")
    assert found.code == "notify_failed" and f"HTTP {status}" in found.seen
    hook.status = 200
    assert not tell("progressing") and not tell("progressing")
    assert hook.states == ["resumed"]


def test_no_error_shows_the_url(hook, tell):
    with Webhook() as closed:
        pass
    for url in (closed.url, f"{hook.url} with a space", f"http://127.0.0.1:{hook.SECRET}"):
        [found] = tell("crashed", url)
        assert found.code == "notify_failed" and "T0KEN" not in found.seen


@pytest.mark.parametrize("content", ["{", '{"format": 2}', '{"format": 1, "channels": []}'])
def test_a_state_file_that_cannot_be_read_is_kept_and_trouble_is_still_told(hook, tell, state_file, content):
    state_file.parent.mkdir()
    state_file.write_text(content)
    assert [found.code for found in tell("crashed")] == ["notify_failed"]
    assert hook.states == ["crashed"] and state_file.read_text() == content
