"""Bad options, constructed options, the cache, other sources and the examples."""

from __future__ import annotations

import re
from pathlib import Path

import pytest
import yaml

from lab.api.installed import run_ansible

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "inventory" / "examples"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tags": None}, "having a GPU is not consent"),
        ({"tags": ""}, "having a GPU is not consent"),
        ({"tags": [True]}, "not a name"),
        ({"tag": "gpuops"}, "Unknown option 'tag'. Did you mean 'tags'?"),
        ({"url": None}, "'url' is not set"),
        ({"url": "http://{address}"}, "must start with https://"),
        ({"url": "https://gpuops:{secret}@{address}"}, "'url' holds credentials"),
        ({"url": "https://{address}x"}, "no valid host and port"),
        ({"user": "gpuops"}, "with its realm"),
        ({"token_id": "gpuops@pve!inventory={secret}"}, "bare name"),
        ({"token_secret": ""}, "its secret is empty"),
        ({"token_secret": "{secret}\nmore"}, "Paste the secret alone"),
        ({"token_id": None, "token_secret": None}, "No credentials"),
        ({"validate_certs": "ture"}, "must be true or false"),
        ({"ca_path": "missing.pem"}, "missing.pem cannot be read"),
        ({"api_timeout": 0}, "seconds above 0"),
        ({"facts_concurrency": 500}, "between 1 and 64"),
    ],
)
def test_a_bad_option_is_refused_before_any_call(inventory, api, options, message):
    known = {"address": api.url.removeprefix("https://"), "secret": api.cluster.token_secret}
    options = {name: value.format(**known) if isinstance(value, str) else value for name, value in options.items()}
    assert message in inventory(**options).refusal
    assert api.calls == []


def test_constructed_options(inventory):
    listing = inventory(
        want_facts=True,
        group="trainers",
        compose={"ansible_host": "proxmox_node ~ '.example'", "optional": "undefined_name"},
        groups={"crowded": "gpu_containers | length > 1"},
        keyed_groups=[{"key": "proxmox_containers | map(attribute='tags') | flatten | unique", "prefix": "tag"}],
    )
    both = ["pve1", "pve2"]
    assert listing.groups == {"trainers": both, "tag_gpuops": both, "crowded": ["pve1"], "tag_vision": ["pve1"]}
    assert listing.hostvars["pve1"]["ansible_host"] == "pve1.example"
    assert "optional" not in listing.hostvars["pve1"]


def test_the_documented_override_follows_its_container(inventory, cluster):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "inventory.md").read_text(), re.DOTALL)
    (recipe,) = [yaml.safe_load(block) for block in blocks if block.startswith("compose:")]
    override = {"vmid": 201, "gpu_devices": [0, 1], "gpu_reset_protect": ["serve.py"]}
    assert inventory(**recipe).containers == {"pve1": [200, override], "pve2": [210]}
    cluster.guests[0].node = "pve2"
    assert inventory(**recipe).containers == {"pve1": [200], "pve2": [210, override]}


def test_a_broken_override_leaves_no_host_to_run_on(inventory):
    lenient = {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "false"}
    listing = inventory(env=lenient, compose={"gpu_reset_protect": "{'pve1': ['serve.py']}[proxmox_node] + []"})
    assert "Cannot compose gpu_reset_protect for pve2" in listing.output
    assert listing.hostvars == {}


def test_the_cache_spares_calls_until_flushed_or_asked_something_else(inventory, api, cluster):
    folder = inventory.home / "cache"
    cache = {"cache": True, "cache_plugin": "ansible.builtin.jsonfile", "cache_connection": str(folder)}
    cluster.guests[1].status = "stopped"
    first = inventory(**cache)
    api.calls.clear()
    cluster.guests[0].node = "pve3"

    second = inventory(**cache)
    assert (second.hostvars, api.calls) == (first.hostvars, [])
    assert "Stopped: 200 on pve1" in second.output
    assert [cluster.token_secret in path.read_text() for path in folder.iterdir()] == [False]

    assert inventory(tags=["vision"], **cache).containers == {"pve3": [201]}
    playbook = inventory.home / "empty.yml"
    playbook.write_text("- {hosts: all, gather_facts: false}")
    run_ansible(inventory.home, "ansible-playbook", "--flush-cache", "-i", inventory.write(**cache), playbook)
    api.calls.clear()
    assert inventory(**cache).containers["pve3"] == [201]
    assert api.calls == []


def test_an_earlier_source_keeps_its_address_but_cannot_also_list_containers(inventory):
    earlier = inventory.home / "hosts.ini"
    earlier.write_text("pve1 ansible_host=pve1.example\n")
    assert inventory("-i", earlier).hostvars["pve1"]["ansible_host"] == "pve1.example"
    earlier.write_text("pve1 gpu_containers=[300]\n")
    assert "already set gpu_containers for pve1" in inventory("-i", earlier).refusal


def test_a_file_as_windows_saves_it_with_quoted_values(inventory, api):
    path = inventory.write(api_timeout="5", facts_concurrency="4", cache="false", tags="gpuops, vision")
    saved = path.with_name("cluster.proxmox.yml")
    saved.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert inventory.read("-i", saved).containers == {"pve1": [200, 201], "pve2": [210]}


def test_the_dynamic_example(inventory, api):
    example = (EXAMPLES / "cluster.gpuops.yml").read_text()
    assert yaml.safe_load(example)["url"] == "https://pve1.example:8006"
    inventory.path.write_text(example.replace("https://pve1.example:8006", api.url))
    inventory.path.with_name("pve-root-ca.pem").write_bytes(api.ca_path.read_bytes())
    listing = inventory.read("-i", inventory.path, env={"PROXMOX_TOKEN_SECRET": api.cluster.token_secret})
    assert listing.containers == {"pve1": [200, 201], "pve2": [210]}
    assert listing.hostvars["pve1"]["ansible_user"] == "root"


def test_the_static_example(inventory):
    listing = inventory.read("-i", EXAMPLES / "hosts.yml")
    assert listing.groups == {"gpu-nodes": ["pve1.example", "pve2.example"]}
    assert listing.containers["pve1.example"] == [200]
