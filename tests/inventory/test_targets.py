"""Which nodes and containers the plugin lists."""

from __future__ import annotations

from lab.api.cluster import Guest
from lab.api.installed import run_ansible

TAGGED = {"pve1": [200, 201], "pve2": [210]}


def test_lists_only_containers_that_opted_in(inventory, api):
    listing = inventory()
    assert listing.containers == TAGGED
    assert listing.groups == {"gpu-nodes": ["pve1", "pve2"]}
    assert [values["ansible_host"] for values in listing.hostvars.values()] == ["192.0.2.1", "2001:db8::2"]
    assert "[WARNING]" not in listing.output
    assert "DEPRECATION" not in listing.output
    assert not [call for call in api.calls if "/202/" in call or "/220/" in call]


def test_a_playbook_finds_the_hyphenated_group_without_config_or_warning(inventory):
    playbook = inventory.home / "show.yml"
    playbook.write_text(
        "- hosts: all\n  gather_facts: false\n  tasks:\n"
        "    - ansible.builtin.debug: {msg: 'sum={{ gpu_containers | sum }} in {{ group_names[0] }}'}\n"
    )
    result = run_ansible(inventory.home, "ansible-playbook", "-i", inventory.write(), "-l", "gpu-nodes", playbook)
    assert "sum=401 in gpu-nodes" in result.stdout
    assert "WARNING]" not in result.stderr


def test_tags_and_pools_add_up_and_a_misspelt_one_is_named(inventory):
    listing = inventory(tags=["Vision", "gpuosp"], pools=["training"])
    assert listing.containers == {"pve1": [201], "pve3": [220]}
    assert "No container has the tag 'gpuosp'" in listing.output


def test_no_match_at_all_is_refused(inventory):
    assert "No container has the tag 'gpuosp'" in inventory(tags=["gpuosp"]).refusal


def test_reads_both_forms_of_passthrough_from_the_live_config(inventory, cluster):
    mount = "/dev/{0} dev/{0} none bind,optional,create=file"
    raw = [("lxc.mount.entry", mount.format(device)) for device in ("nvidia2", "nvidia3", "nvidiactl")]
    cluster.guests = [
        Guest(200, "pve1", tags="gpuops", config={"dev0": "path=/dev/nvidia1,mode=0666", "dev1": "/dev/nvidia-uvm"}),
        Guest(201, "pve1", tags="gpuops", config={}, raw=raw, pending={"dev0": "/dev/nvidia7"}),
    ]
    assert inventory().hostvars["pve1"]["proxmox_gpus"] == {"200": [1], "201": [2, 3]}


def test_gpus_that_come_by_a_hook_or_an_included_file_are_unknown_and_not_absent(inventory, cluster):
    hook = [("lxc.environment", "NVIDIA_VISIBLE_DEVICES=all"), ("lxc.hook.mount", "/usr/share/lxc/hooks/nvidia")]
    cluster.guests = [
        Guest(200, "pve1", tags="gpuops", config={}, raw=hook),
        Guest(201, "pve1", tags="gpuops", config={}, raw=[("lxc.include", "/etc/lxc/gpu-201.conf")]),
        Guest(202, "pve1", tags="gpuops", config={}, raw=[("lxc.prlimit.memlock", "unlimited")]),
    ]
    listing = inventory(exclude=["no_gpu"])
    assert listing.containers == {"pve1": [200, 201]} and "[WARNING]" not in listing.output
    assert listing.hostvars["pve1"]["proxmox_gpus"] == {"200": None, "201": None}


def test_stopped_and_gpuless_containers_stay_in_unless_excluded(inventory, cluster):
    cluster.guests += [
        Guest(203, "pve1", tags="gpuops", status="stopped"),
        Guest(221, "pve3", tags="gpuops", config={}),
    ]
    listing = inventory()
    assert listing.containers == {**TAGGED, "pve1": [200, 201, 203], "pve3": [221]}
    assert "Stopped: 203 on pve1" in listing.output
    assert "No GPU is passed through to: 221 on pve3" in listing.output

    listing = inventory("-v", exclude=["stopped", "no_gpu"])
    assert listing.containers == TAGGED
    assert "left out: 203 on pve1 (stopped), 221 on pve3 (no GPU)" in listing.output
    assert "[WARNING]" not in listing.output


def test_templates_and_virtual_machines_are_never_targets(inventory, cluster):
    cluster.guests += [
        Guest(900, "pve1", tags="gpuops;other", template=True, status="stopped"),
        Guest(300, "pve3", tags="gpuops;other", type="qemu"),
    ]
    listing = inventory()
    assert listing.containers == TAGGED
    assert "Tagged, but a virtual machine: 300 on pve3" in listing.output
    assert "left out: 900 on pve1 (a template), 300 on pve3 (a virtual machine)" in inventory(tags=["other"]).refusal


def test_an_offline_node_stays_in_whatever_is_excluded(inventory, cluster, api):
    cluster.node("pve2").online, cluster.node("pve2").ip = False, None
    listing = inventory(exclude=["stopped", "no_gpu"])
    assert listing.containers == TAGGED
    assert listing.hostvars["pve2"]["proxmox_gpus"] == {"210": None}
    assert "ansible_host" not in listing.hostvars["pve2"]
    assert "Offline: pve2" in listing.output
    assert not [call for call in api.calls if "pve2" in call]


def test_an_offline_node_stays_in_without_the_cluster_status(inventory, cluster):
    cluster.node("pve2").online = False
    cluster.privileges = {"VM.Audit"}
    listing = inventory(want_proxmox_nodes_ansible_host=False)
    assert listing.containers == TAGGED
    assert "ansible_host" not in listing.hostvars["pve1"]
    assert "595 No route to host" in listing.output


def test_a_hung_node_stays_in_and_is_asked_once(inventory, cluster, api):
    cluster.node("pve1").hangs = True
    listing = inventory(api_timeout=2, facts_concurrency=1, exclude=["no_gpu"])
    assert listing.containers == TAGGED
    assert "Not every config on pve1 could be read" in listing.output
    assert listing.hostvars["pve2"]["proxmox_gpus"] == {"210": [0]}
    assert len([call for call in api.calls if "pve1" in call]) == 1


def test_a_container_that_migrates_during_the_read_is_not_lost(inventory, cluster):
    cluster.guests[0].moved_to = "pve3"
    listing = inventory(facts_concurrency=1)
    assert listing.hostvars["pve1"]["proxmox_gpus"] == {"200": [0], "201": None}
    assert "201.conf' does not exist" in listing.output


def test_configs_are_read_side_by_side_within_the_bound(inventory, cluster, api):
    cluster.guests = [Guest(vmid, "pve1", tags="gpuops") for vmid in range(100, 124)]
    api.latency = 0.2
    assert inventory(facts_concurrency=6).containers == {"pve1": list(range(100, 124))}
    assert 1 < api.peak_concurrency <= 6
    assert len(api.calls) == 2 + 24


def test_names_from_the_api_are_never_templates(inventory, cluster):
    cluster.guests[1].name = "{{ 6 * 7 }}"
    assert "{" not in inventory(want_facts=True).hostvars["pve1"]["proxmox_containers"][0]["name"]
