import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.reading import Expected, assess
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.smi import REQUIRED_FIELDS, parse_gpus
from ansible_collections.gpuops.proxmox.plugins.module_utils._target.ctconfig import parse_config

from tests.unit.tables import CARDS, process, row, verdict

GPU_0 = [CARDS[0].minor]


@pytest.mark.parametrize(
    ("lines", "count", "codes"),
    [
        ([row(0), row(1)], 2, []),
        ([row(0) + "\r", row(1) + "\r"], 2, []),
        ([row(0)], 0, []),
        ([], 0, ["empty_output"]),
        ([row(0, "1 MiB")], 1, ["memory_unowned"]),
        ([row(0), row(2)], 2, ["gpu_missing", "gpu_unexpected"]),
        ([row(0), row(1)], 1, ["gpu_unexpected"]),
        ([row(0), row(0)], 2, ["unreadable_output", "gpu_missing"]),
        ([row(0, "[GPU requires reset]")], 1, ["gpu_unhealthy"]),
    ],
)
def test_rows(lines, count, codes):
    assert verdict(lines, count) == codes


def test_good_rows_do_not_make_up_for_a_bad_exit_status():
    assert verdict([row(0)], 1, status=14) == ["smi_failed"]


@pytest.mark.parametrize(
    ("holder", "codes"),
    [
        (process(2, 1, "python3 train.py", GPU_0), ["memory_held"]),
        (process(2, 1, "python3 -m jupyterlab", GPU_0), ["protected_holder"]),
        (process(2, 1, "python3 train.py", GPU_0, vmid=201), ["foreign_holder"]),
        (process(2, 1, "python3 train.py", GPU_0, vmid=None, listed_mib={GPU_0[0]: 200}), ["foreign_holder"]),
        (process(2, 1, "Xorg", GPU_0, vmid=None), []),
        (process(2, 1, "nvidia-persistenced", GPU_0), []),
        (process(2, 1, "python3 train.py", [CARDS[1].minor], vmid=201), []),
    ],
)
def test_the_limit_excuses_a_desktop_or_a_daemon_but_never_a_job(holder, codes):
    assert verdict([row(0, "214 MiB")], 1, processes=[holder], max_used_mib=300) == codes


def test_a_job_that_shows_no_memory_yet_is_not_clean():
    assert verdict([row(0)], 1, processes=[process(2, 1, "python3 train.py", GPU_0)]) == ["memory_held"]


@pytest.mark.parametrize(("device", "placed"), [("1", {}), (CARDS[2].uuid, {CARDS[2].minor: CARDS[2].uuid})])
def test_after_a_gpu_is_lost_only_a_uuid_still_names_one(device, placed):
    shifted = parse_gpus(REQUIRED_FIELDS, 0, f"{row(0)}\n1{row(2)[1:]}\n")
    assert assess(shifted, Expected(CARDS, [7, 6, 5], devices=[device])).only_gpus == placed


def test_only_the_live_config_counts():
    text = """#lxc.mount.entry%3A /dev/nvidia6
dev0: /dev/nvidia1,gid=44
dev1: mode=0666,path=/dev/nvidia3
dev2: /dev/nvidiactl
hostname: trainer
net0: name=eth0,gw=192.0.2.1,ip=192.0.2.7/24
lxc.mount.entry = /dev/nvidia0 dev/nvidia0 none bind,optional,create=file
lxc.mount.entry: /dev/nvidia-uvm dev/nvidia-uvm none bind
[pve:pending]
dev3: /dev/nvidia7
"""
    assert parse_config(200, text)[:4] == (200, "trainer", (0, 1, 3), "192.0.2.7")


def test_judged_by_holders_alone_an_unknown_amount_excuses_nobody():
    unread = {"lines": [row(0, "[N/A]")], "count": 1, "expected": {"holders_only": True}}
    assert verdict(**unread) == []
    assert verdict(**unread, processes=[process(2, 1, "worker", GPU_0, vmid=None)]) == ["foreign_holder"]
    assert verdict(**unread, listed_uuids=[CARDS[0].uuid]) == ["memory_unowned"]
