"""Which GPUs a container should see, for each way in which people pass them through."""

import pytest
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu import pci
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.reading import Expected, assess
from ansible_collections.gpuops.proxmox.plugins.module_utils._gpu.smi import REQUIRED_FIELDS, parse_gpus
from ansible_collections.gpuops.proxmox.plugins.module_utils._target.ctconfig import may_pass_more_gpus, parse_config
from ansible_collections.gpuops.proxmox.plugins.module_utils._target.passthrough import passed_gpus
from ansible_collections.gpuops.proxmox.plugins.module_utils._target.pve import included_files

from tests.unit.tables import CARDS, row

SLOTS = {card.bus: card for card in CARDS[:4]}
OPTIONAL = "lxc.mount.entry: /dev/nvidia{0} dev/nvidia{0} none bind,optional,create=file\n"


def hook(gpus, key="lxc.environment"):
    return f"lxc.hook.mount: /usr/share/lxc/hooks/nvidia\n{key}: NVIDIA_VISIBLE_DEVICES={gpus}\n"


def codes(config, seen, slots=SLOTS):
    passed = passed_gpus(parse_config(200, config).entries, slots)
    expected = Expected([card for card in slots.values() if card], passed.minors, unplaced=passed.unplaced)
    rows = parse_gpus(REQUIRED_FIELDS, 0, "\n".join(map(row, seen)))
    return [fault.code for fault in assess(rows, expected).faults]


@pytest.fixture(autouse=True)
def pci_bus(tmp_path, monkeypatch):
    monkeypatch.setattr(pci, "PCI_DEVICES", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("gpus", "given"),
    [
        ("all", [0, 1, 2, 3]),
        ("1,3", [1, 3]),
        (f"{CARDS[0].uuid},{CARDS[2].uuid[:12]}", [0, 2]),
        (f"0000{CARDS[1].bus},2:0", [1, 2]),
    ],
)
def test_the_hook_must_deliver_each_gpu_that_it_names(gpus, given):
    assert codes(hook(gpus), given) == []
    assert codes(hook(gpus), given[1:]) == ["gpu_missing"]


def test_a_card_that_the_driver_has_lost_is_still_one_of_all():
    assert codes(hook("all"), [0, 1, 2], {**SLOTS, CARDS[3].bus: None}) == ["gpu_missing"]


def test_a_name_that_fits_no_card_is_missing():
    assert codes(hook("0,GPU-ffffffff"), [0]) == codes(hook("0,4"), [0]) == ["gpu_missing"]


def test_a_uuid_that_only_nvidia_smi_knows_is_found():
    without_uuids = {bus: card._replace(uuid=None) for bus, card in SLOTS.items()}
    assert codes(hook(CARDS[1].uuid), [1], without_uuids) == []


@pytest.mark.parametrize(
    ("config", "may"),
    [
        (hook("all"), True),
        (hook("0", key="lxc.environment.hooks"), True),
        ("lxc.include: /etc/lxc/gpu.conf\n", True),
        (hook("void"), False),
        (hook("all", key="lxc.environment.runtime"), False),
        ("lxc.environment: NVIDIA_VISIBLE_DEVICES=all\n", False),
        ("arch: amd64\n[snapshot]\n" + hook("all"), False),
    ],
)
def test_the_controller_knows_when_only_the_node_can_tell(config, may):
    assert may_pass_more_gpus(parse_config(200, config).entries) is may


def test_an_optional_line_is_excused_only_if_no_card_has_failed(pci_bus):
    config = OPTIONAL.format(CARDS[0].minor) + OPTIONAL.format(99)
    assert codes(config, [0]) == []
    assert codes(config.replace("optional,", ""), [0]) == ["gpu_missing"]
    assert codes(config, [0], {**SLOTS, CARDS[3].bus: None}) == ["gpu_missing"]

    without_a_driver = pci_bus / "0000:99:00.0"
    without_a_driver.mkdir()
    (without_a_driver / "vendor").write_text("0x10de\n")
    (without_a_driver / "class").write_text("0x030200\n")
    assert codes(config, [0]) == ["gpu_missing"]


def test_includes_may_be_folders_nest_and_loop(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "top.conf").write_text(f"lxc.include = {tmp_path}/conf.d\n")
    (tmp_path / "conf.d/gpu.conf").write_text(f"lxc.include = {tmp_path}/top.conf\n")
    (tmp_path / "conf.d/gpu.conf.old").write_text("")

    found = included_files([("lxc.include", f"{tmp_path}/top.conf")])

    assert found == [f"{tmp_path}/top.conf", f"{tmp_path}/conf.d/gpu.conf"]
