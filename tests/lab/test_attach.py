"""attach.yml gives a container a GPU that works, and that still works after the node has changed."""

import fcntl
import json
import re
import shlex
import shutil

import pytest

from lab import ContainerSpec, Lab, NodeSpec, wait_for
from lab.common import REPOSITORY
from tests.lab.harness import TRAIN, train

HOME = "/var/lib/gpuops-nvidia"
UNIT = "/etc/systemd/system/gpuops-nvidia.service"
CU_INIT = """python3 -c 'import ctypes; print(ctypes.CDLL("libcuda.so.1").cuInit(0))'"""
NODE = NodeSpec(
    "pve1",
    gpus=3,
    minors=[2, 0, 1],
    proxmox=9,
    containers=[
        ContainerSpec(200, gpus=[], driver=False),
        ContainerSpec(201, gpus=[], driver=False, unprivileged=True),
        ContainerSpec(202, gpus=[2], passthrough="raw"),
    ],
)


@pytest.fixture(scope="module")
def bare_lab():
    with Lab([NODE], pct_delay=0) as lab:
        yield lab


@pytest.fixture
def lab(bare_lab):
    bare_lab.restore()
    return bare_lab


@pytest.fixture
def attach(module):
    def run(vmid, cards=None, restart=True, **options):
        given = {"attach_cards": cards} if cards is not None else {}
        return module("pct_attach", containers=[vmid], user="trainer", attach_restart=restart, **given, **options)

    return run


def config(node, vmid):
    return node.read(f"/etc/pve/lxc/{vmid}.conf")


def add_lines(node, vmid, lines):
    node.write(f"/etc/pve/lxc/{vmid}.conf", lines + config(node, vmid))


def boot_of(container):
    return container.cgroup.stat().st_ino


def what_works(container):
    """The cards that nvidia-smi shows to the job's user, and what cuInit returns."""
    shown = container.run("nvidia-smi --query-gpu=uuid --format=csv,noheader", user="trainer").stdout.split()
    return shown, int(container.run(CU_INIT, user="trainer").stdout)


def test_bare_containers_get_a_job_running_and_follow_the_nodes_driver(ansible, module, node, tmp_path):
    containers = [{"vmid": 200, "gpu_attach_cards": 0}, {"vmid": 201, "gpu_attach_cards": node.uuids[1]}]
    for name in ("gpu.py", "title.py", "train.py"):
        shutil.copy(REPOSITORY / "lab/workloads" / name, tmp_path)
    job = {"gpu_containers": containers, "gpu_job_user": "trainer"}
    code = {"gpu_deploy_src": str(tmp_path), "gpu_deploy_dest": "/srv/train", "gpu_job_command": "python3 train.py"}

    ansible("attach.yml", gpu_attach_restart=True, **job).passed()
    ansible("redeploy.yml", gpu_job_settle=0, **job, **code).passed()

    assert [used > 0 for used in node.used_mib()] == [True, True, False]
    assert not module("pct_attach", containers=containers).passed().changed
    assert node[201].run("touch /opt/gpuops-nvidia/file", check=False).returncode != 0
    for version in ("590.44.01", "570.86.10"):
        node.install_driver(version)
        assert not module("pct_attach", containers=containers).passed().changed
        node.reboot()
        assert what_works(node[200]) == (node.uuids[:1], 0)
        assert what_works(node[201]) == (node.uuids[1:2], 0)
        assert set(re.findall(r"\d{3}[\d.]+", node.run(f"ls {HOME}/driver").stdout)) == {version}


def test_the_doctors_command_attaches_a_free_card(ansible, node):
    node.write("/etc/pve/local/qemu-server/110.conf", "hostpci0: 0000:18:00,pcie=1\n")
    doctor = ansible("doctor.yml", gpu_containers=[201], gpu_job_user="trainer").failed("needs_mending")

    [command] = re.findall(r"^ *(ansible-playbook \S*attach\.yml .*)", doctor.output, re.MULTILINE)
    ansible(*shlex.split(command)[1:]).passed()

    assert what_works(node[201]) == (node.uuids[1:2], 0)


def test_the_doctor_keeps_to_the_named_cards_and_offers_each_container_its_own(module):
    def offers(*containers):
        call = module("pct_doctor_info", containers=list(containers))
        return [re.findall(r"gpu_attach_cards=(\S+)", str(call.container(vmid)["problems"])) for vmid in (200, 201)]

    assert offers(200, 201) == [["0"], ["1"]]
    assert offers(200, {"vmid": 201, "gpu_attach_cards": 0}) == [["1"], []]


@pytest.mark.parametrize(
    ("damage", "warning"),
    [
        ("sed -i /gpuops-nvidia/d /etc/pve/lxc/201.conf", "driver_mount_removed"),
        (f"rm {HOME}/prepare.py", "no_devices_at_boot"),
    ],
)
def test_the_doctor_warns_of_a_missing_part_before_the_next_start(attach, module, node, damage, warning):
    attach(201, 0).passed()
    node.run(damage)

    assert warning in str(module("pct_doctor_info", containers=[201]).passed().result)
    attach(201).passed()
    assert warning not in str(module("pct_doctor_info", containers=[201]).passed().result)


def state_of(node, vmid):
    """What a run that changes nothing must leave as it is."""
    return config(node, vmid), boot_of(node[vmid]), node.run(f"ls -d {HOME} {UNIT}", check=False).stdout


@pytest.mark.parametrize("cards", [None, 7], ids=["unset", "unknown"])
def test_without_a_card_the_failure_lists_the_nodes_cards(attach, node, cards):
    before = state_of(node, 201)

    [failure] = attach(201, cards).failed("bad_input").failures

    assert f"0 ({node.uuids[0]} at 0000:18:00.0), free" in failure["seen"]
    assert "0000:1a:00.0), in container 202" in failure["seen"]
    assert state_of(node, 201) == before


@pytest.mark.parametrize("hostpci", ["0000:19:00,pcie=1", "19:00.0", "mapping=big,pcie=1"])
def test_a_card_of_a_virtual_machine_is_refused(attach, node, hostpci):
    mappings = "small\n\tmap node=pve1,path=0000:18:00.0\n\nbig\n\tmap node=pve1,path=0000:19:00.0\n"
    node.write("/etc/pve/mapping/pci.cfg", mappings)
    node.write("/etc/pve/local/qemu-server/110.conf", f"hostpci0: {hostpci}\n")

    [failure] = attach(201, "all").failed("bad_input").failures

    assert "includes 0000:19:00.0, which" in failure["seen"]
    assert "0000:19:00.0), in virtual machine 110" in failure["seen"]


def test_a_container_is_not_restarted_unasked(attach, node):
    before = state_of(node, 201)
    attach(201, 1, restart=False).failed("restart_needed")
    assert state_of(node, 201) == before


@pytest.mark.parametrize("address", ["1a:00.0", "0000:1a:00", "00000000:1A:00.0"])
def test_check_mode_shows_the_change_and_makes_none(attach, node, address):
    before = state_of(node, 201)

    planned = attach(201, address, check_mode=True, diff=True).passed()

    assert planned.changed
    assert "dev0: /dev/nvidia1,mode=0666" in planned.result["diff"][0]["after"]
    assert "shares /dev/nvidia1 with container 202" in planned.container(201)["notes"][0]
    assert state_of(node, 201) == before


def test_a_hold_or_a_protected_process_forbids_the_restart(attach, module, node):
    job, before = train(node[202]), state_of(node, 202)
    module("pct_hold", containers=[202], hold_for="1h", hold_reason="a long run").passed()

    attach(202).failed("held")
    attach(202, hold_override=True, protect=["train.py"]).failed("protected_holder")

    assert job.alive()
    assert state_of(node, 202) == before


def test_the_unit_also_makes_the_other_devices_that_a_config_names(attach, node):
    node.run("nvidia-modprobe -m -f /proc/driver/nvidia/capabilities/mig/config")
    add_lines(node, 201, "dev0: /dev/nvidia-caps/nvidia-cap1\ndev1: /dev/nvidia-modeset\n")
    attach(201, 0).passed()

    node.reboot()

    assert what_works(node[201]) == (node.uuids[:1], 0)
    assert node[201].run("stat -c %F /dev/nvidia-caps/* /dev/nvidia-modeset").stdout == "character special file\n" * 2


def test_a_line_for_a_card_that_is_gone_is_removed(attach, node):
    attach(201, 0).passed()
    add_lines(node, 201, "dev9: /dev/nvidia7\n")

    attach(201).failed("bad_input")
    attach(201, 0).passed()

    assert "nvidia7" not in config(node, 201)


def test_a_line_that_was_removed_by_hand_is_put_back(attach, node):
    attach(201, 0).passed()
    node.run("sed -i '/nvidia-uvm,/d' /etc/pve/lxc/201.conf")

    [failure] = attach(201, restart=False).failed("restart_needed").failures
    attach(201).passed()

    assert "a file of that name" in failure["seen"]
    assert "/dev/nvidia-uvm,mode=0666" in config(node, 201)


def test_a_further_card_needs_a_restart_only_on_proxmox_8(attach, node):
    attach(201, 0).passed()
    job, boot = train(node[201]), boot_of(node[201])

    attach(201, [0, 1], restart=False).passed()
    assert what_works(node[201]) == (node.uuids[:2], 0)
    node.behave_as_proxmox(8)
    before = config(node, 201)
    for check_mode in (True, False):
        attach(201, "all", restart=False, check_mode=check_mode).failed("restart_needed")
    assert config(node, 201) == before
    refused = attach(201, 1, restart=False).failed("restart_needed")
    assert "takes away card 0." in refused.container(201)["notes"][0]
    assert (job.alive(), boot_of(node[201])) == (True, boot)

    attach(201, "all").passed()
    assert what_works(node[201]) == (node.uuids, 0)
    attach(201, 1).passed()
    assert what_works(node[201]) == (node.uuids[1:2], 0)


def test_raw_lines_are_converted_after_the_job_has_saved_and_absent_brings_them_back(attach, module, node):
    container, before = node[202], config(node, 202)
    train(container, "--checkpoint /root/saved")
    container.install_driver("570.86.10")

    attach(202).passed()

    assert container.read("/root/saved")
    assert what_works(container) == (node.uuids[2:], 0)
    assert container.run("ls /usr/lib/*/libcuda.so.570.86.10").stdout
    assert re.findall(r"^lxc\..*", config(node, 202), re.MULTILINE) == [
        f"lxc.mount.entry: {HOME}/driver opt/gpuops-nvidia none bind,ro,optional,create=dir 0 0"
    ]
    assert config(node, 202).endswith(before[before.index("\n[before-upgrade]") :])
    assert node.run("cat /var/backups/gpuops/202-*").stdout == before

    attach(200, 0).passed()
    [refusal] = attach(202, attach_state="absent", restart=False).failed("restart_needed").failures
    assert "-e gpu_attach_state=absent" in refusal["advice"]
    attach(202, attach_state="absent").passed()
    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert container.run("find /etc /opt /usr/local -name '*gpuops*' -o -name nvidia-smi").stdout == ""
    assert what_works(node[200]) == (node.uuids[:1], 0)

    attach(200, attach_state="absent").passed()
    assert "nvidia" not in config(node, 200).partition("[")[0]
    assert node.run("find /etc/systemd /var/lib -maxdepth 3 -name 'gpuops-nvidia*'").stdout == ""
    assert not attach(200, attach_state="absent").passed().changed


def include_raw_lines(node, vmid, more):
    """Moves a container's raw lines to an included file."""
    raw = re.findall(r"^lxc\..*\n", config(node, vmid).partition("\n[")[0], re.MULTILINE)
    node.write("/etc/lxc-gpu.conf", "".join(line.replace(": ", " = ", 1) for line in raw) + more)
    node.write(f"/etc/pve/lxc/{vmid}.conf", re.sub(r"(?m)^lxc\..*\n", "", config(node, vmid)))
    add_lines(node, vmid, "lxc.include: /etc/lxc-gpu.conf\n")


def test_absent_gives_back_the_earlier_lines_whatever_cards_were_attached(attach, node):
    include_raw_lines(node, 202, "lxc.mount.entry = /dev/nvidia7 dev/nvidia7 none bind,optional,create=file\n")
    add_lines(node, 201, "dev0: /dev/nvidia0\ndev1: /dev/nvidia7\n")
    before = config(node, 202)

    for vmid in (201, 202):
        attach(vmid, 0).passed()
        attach(vmid, attach_state="absent").passed()

    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert what_works(node[202]) == (node.uuids[2:], 0)
    live = config(node, 201).partition("\n[")[0]
    assert re.findall("^dev.*", live, re.MULTILINE) == ["dev0: /dev/nvidia0"], "the node has no nvidia7"


def test_absent_does_not_pass_over_cards_that_are_left_after_the_mount_line_was_removed(attach, node):
    attach(201, 0).passed()
    node.run("sed -i /gpuops-nvidia/d /etc/pve/lxc/201.conf")
    before = state_of(node, 201)

    [failure] = attach(201, attach_state="absent").failed("bad_input").failures

    assert "/dev/nvidia-uvm" in failure["seen"] and state_of(node, 201) == before
    add_lines(node, 201, re.search("`(.*)`", failure["advice"])[1] + "\n")
    attach(201, attach_state="absent").passed()
    assert "nvidia" not in config(node, 201).partition("\n[")[0]


def test_the_last_detach_names_the_containers_that_relied_on_the_unit(attach, node):
    attach(201, 0).passed()

    [note] = [note for note in attach(201, attach_state="absent").container(201)["notes"] if "boot" in note]

    assert "container 202 " in note


def test_another_devices_rule_in_an_included_file_is_not_lost(attach, node):
    include_raw_lines(node, 202, "lxc.cgroup2.devices.allow = c 10:200 rwm\n")
    before = state_of(node, 202)

    [failure] = attach(202).failed("bad_input").failures

    assert "c 10:200" in failure["seen"]
    assert state_of(node, 202) == before


def test_a_converted_device_is_no_more_open_than_on_the_node(attach, node):
    cap = "dev/nvidia-caps/nvidia-cap1"
    node.run(f"nvidia-modprobe -f /proc/driver/nvidia/capabilities/mig/config && chmod 400 /{cap}")
    add_lines(node, 202, f"lxc.mount.entry: /{cap} {cap} none bind,optional,create=file\n")

    attach(202).passed()

    assert node[202].run(f"stat -c %a /{cap}").stdout == "400\n"


def test_the_nodes_driver_wins_over_a_compatibility_package(attach, node):
    node[201].run("mkdir /opt/compat && cp /lab/libcuda.so /opt/compat/libcuda.so.570.86.10 && ldconfig -n /opt/compat")
    for name in ("00-compat", "000_cuda"):
        node[201].write(f"/etc/ld.so.conf.d/{name}.conf", "/opt/compat\n")

    attach(201, 0).passed()

    assert what_works(node[201]) == (node.uuids[:1], 0)


def test_a_libcuda_that_will_not_follow_the_node_is_named(attach, node):
    node[201].run("mkdir /opt/own && cp /lab/libcuda.so /opt/own/libcuda.so.580.178.04 && ldconfig -n /opt/own")

    assert "/opt/own/" in " ".join(attach(201, 0, env={"LD_LIBRARY_PATH": "/opt/own"}).passed().container(201)["notes"])
    assert not attach(201).passed().container(201)["notes"]


REFUSALS = [
    ("mp0: /srv/gone,mp=/data", "", "start_blocked", "/srv/gone"),
    ("hookscript: local:snippets/gone.sh", "", "start_blocked", "gone.sh"),
    ("dev9: /dev/dri/card7", "", "start_blocked", "card7"),
    ("lock: backup", "", "busy", "backup"),
    (
        "mp0: nas:202/disk.raw,mp=/data",
        r"printf 'dir: nas\n\tpath /mnt/nas\n' >/etc/pve/storage.cfg",
        "start_blocked",
        "unable to activate",
    ),
    ("net1: name=eth1,bridge=vmbr9", "", "start_blocked", "bridge vmbr9"),
    (
        "hookscript: local:snippets/a.sh",
        "install -D -m 644 /dev/null /var/lib/vz/snippets/a.sh",
        "start_blocked",
        "not executable",
    ),
    (
        "lxc.hook.pre-start: /root/a",
        r"printf '#!/bin/sh\r\n' >/root/a; chmod +x /root/a",
        "start_blocked",
        "interpreter",
    ),
    ("template: 1", "", "start_blocked", "template"),
    ("lxc.hook.autodev: sh -c 'mknod $LXC_ROOTFS_MOUNT/dev/nvidia0 c 195 0'", "", "bad_input", "`lxc.hook.autodev: sh"),
    ("lxc.mount.entry: /dev dev none bind", "", "start_blocked", "`lxc.mount.entry: /dev dev"),
    ("", "mkdir /etc/pve/ha; echo 'ct: 202' >/etc/pve/ha/resources.cfg", "ha_managed", "ct:202 --state started"),
    ("", "sed -i s/6.1.10/5.0.6/ /var/lib/dpkg/status", "proxmox_too_old", "8.1"),
    ("", "touch /var/backups/gpuops", "write_failed", "/var/backups/gpuops"),
]


def test_what_cannot_be_shown_to_be_safe_is_refused_before_a_job_stops_also_in_check_mode(attach, node):
    job, original = train(node[202]), config(node, 202)
    for line, damage, code, named in REFUSALS:
        add_lines(node, 202, f"{line}\n")
        node.run(damage or "true")
        before = state_of(node, 202)

        [real], [planned] = (attach(202, check_mode=mode).failed(code).failures for mode in (False, True))

        assert real == planned and named in real["seen"] + real["advice"]
        assert job.alive() and state_of(node, 202) == before
        node.write("/etc/pve/lxc/202.conf", original)
        node.run("rm -rf /etc/pve/ha")
        node.behave_as_proxmox(9)


def test_two_jobs_do_not_restart_their_container_twice(module):
    jobs = [{"vmid": 202, "job_name": name} for name in "ab"]

    module("pct_attach", containers=jobs, attach_restart=True).failed("bad_input")


def test_a_container_that_ha_ignores_is_restarted(attach, node):
    node.write("/etc/pve/ha/resources.cfg", "ct: 2020\n\tstate started\n\nct: 202\n\tgroup gpu\n\tstate ignored\n")

    attach(202).passed()


@pytest.mark.parametrize("cut", [False, True], ids=["whole", "cut off"])
def test_a_start_that_fails_inside_proxmoxs_unit_is_made_with_the_old_config(attach, module, node, cut):
    node.write("/root/picky", "#!/bin/sh\n! grep -q gpuops /etc/pve/lxc/202.conf\n", 0o755)
    add_lines(node, 202, "lxc.hook.pre-start: /root/picky\n")
    before = config(node, 202)
    if cut:
        kill_at("start", module, node, attach_cards=0)

    [failure] = attach(202, 0).failed("start_failed").failures

    assert "runs again with its old config" in failure["seen"]
    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert what_works(node[202]) == (node.uuids[2:], 0)


def test_a_restart_that_costs_cuda_is_taken_back(attach, node):
    node[202].run("mkdir /opt/own && cp /lab/libcuda.so /opt/own/libcuda.so.570.86.10 && ldconfig -n /opt/own")
    library = node.run("ls /usr/lib/*/libcuda.so.580*").stdout.strip()
    node[202].run("rm /opt/own/libcuda.so.1 && ln -s libcuda.so.580.178.04 /opt/own/libcuda.so.1")
    node[202].run(
        "ln -s libcuda.so.570.86.10 /opt/own/old && mkdir /opt/old && ln -s /opt/own/old /opt/old/libcuda.so.1"
    )
    add_lines(node, 202, f"lxc.mount.entry: {library} opt/own/libcuda.so.580.178.04 none bind,create=file\n")
    node[202].reboot()
    before = config(node, 202)

    [failure] = attach(202, env={"LD_LIBRARY_PATH": "/opt/own:/opt/old"}).failed("start_failed").failures

    assert "CUDA no longer starts. It runs again" in failure["seen"]
    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert node[202].run(f"LD_LIBRARY_PATH=/opt/own {CU_INIT}; ls /etc/ld.so.conf.d").stdout == "0\n"


def test_copies_a_mounted_folder_and_single_libraries_are_converted_and_not_called_broken(attach, module, node):
    cap, library = "dev/nvidia-caps/nvidia-cap1", node.run("ls /usr/lib/*/libcuda.so.580*").stdout.strip()
    node.run("nvidia-modprobe -f /proc/driver/nvidia/capabilities/mig/config")
    node.run("mkdir /dev/shm/gpu && cp -a /dev/nvidia* /dev/shm/gpu && ln -s /dev/shm/gpu /run/gpu")
    lines = [f"/run/gpu/{name} dev/{name} none bind,create=file" for name in ("nvidia2", "nvidiactl", "nvidia-uvm")]
    lines += ["/dev/nvidia-caps dev/nvidia-caps none bind,create=dir", f"/{cap} {cap} none bind,create=file"]
    lines += [f"{library} opt/libcuda.so.1 none bind,create=file"]
    add_lines(node, 202, "".join(f"lxc.mount.entry: {line}\n" for line in lines))
    node.run("sed -i '\\,^lxc.mount.entry: /dev/nvidia[^ ]* .*optional,d' /etc/pve/lxc/202.conf")
    node[202].reboot()
    before = config(node, 202)
    findings = str(module("pct_doctor_info", containers=[202]).passed().container(202)["problems"])
    assert "library_mounted" in findings and "device_not_passed" not in findings

    attach(202).passed()

    assert what_works(node[202]) == (node.uuids[:1], 0) and node[202].run(f"test -c /{cap}")
    assert "/run/gpu" not in config(node, 202) and "libcuda" not in config(node, 202)
    attach(202, attach_state="absent").passed()
    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())


def test_a_hook_that_makes_the_devices_is_named_and_not_called_broken(attach, module, node):
    make = 'for name in nvidia2 nvidiactl nvidia-uvm; do mknod -m 666 "$LXC_ROOTFS_MOUNT/dev/$name" c 1 5; done'
    node.write("/root/inner", f"#!/bin/sh -e\n{make}\n", 0o755)
    node.write("/root/hook", "#!/bin/sh\nexec /root/inner\n", 0o755)
    node.run("sed -i '/^lxc.mount/d; 1i lxc.hook.autodev: /root/hook' /etc/pve/lxc/202.conf")
    node[202].reboot()

    assert "device_not_passed" not in module("pct_doctor_info", containers=[202]).passed().output
    assert "/root/hook" in attach(202, 0).failed("bad_input").failures[0]["seen"]
    node.run("sed -i /autodev/d /etc/pve/lxc/202.conf")
    attach(202, 0).passed()


def test_a_card_that_came_without_a_line_is_not_lost_unasked(attach, node):
    node[202].run("mknod /dev/nvidia2 c 1 5")

    assert "has /dev/nvidia2 without a line" in attach(202).failed("bad_input").failures[0]["seen"]


def test_a_card_that_shows_no_uuid_yet_can_be_named_by_it(attach, node):
    node.hide_uuids()

    attach(201, node.uuids[1]).passed()


def test_no_index_comes_to_mean_another_card(attach, module, node):
    attach(201, 1).passed()
    job = {"containers": [201], "command": ["python3", TRAIN], "job_settle": 0}
    module("pct_job", state="started", devices=[0], service=True, **job).passed()
    [record] = node[201].run("find /var/lib/gpuops -name run.json").stdout.split()
    run = json.loads(node[201].read(record))

    assert node.uuids[1] in attach(201, [0, 1], devices=[0]).failed("bad_input").failures[0]["advice"]
    node[201].write(record, json.dumps({**run, "cards": []}))
    assert node.uuids[1] in attach(201, [0, 1]).failed("bad_input").failures[0]["advice"]
    node[201].write(record, json.dumps({**run, "cards": node.uuids[1:2]}))
    assert "job train" in attach(201, [0, 1], restart=False).failed("restart_needed").failures[0]["seen"]
    attach(201, [1, 2], restart=False, devices=[0]).passed()
    assert node.used_mib()[1]

    attach(201, "all").passed()
    node[201].reboot()
    assert "gpuops-job" not in node[201].run("ls -R /etc/systemd/system/*.wants").stdout
    node[201].stop()
    attach(201, [1, 2]).failed("container_stopped")


def test_the_notes_and_the_diff_describe_the_configs_as_they_will_be(module, node):
    def run(first, second):
        containers = [{"vmid": 200, "gpu_attach_cards": first}, {"vmid": 201, "gpu_attach_cards": second}]
        return module("pct_attach", containers=containers, attach_restart=True, diff=True).passed()

    assert "shares /dev/nvidia2 with container 200." in str(run(0, 0).container(201)["notes"])
    apart = run(0, 1)

    assert "shares" not in apart.output
    shown = "".join(diff["after"] for diff in apart.result["diff"] if diff["after_header"].endswith("201.conf"))
    assert "/dev/nvidia0," in shown and set(shown.splitlines()) <= set(config(node, 201).splitlines())


def test_after_a_boot_without_the_driver_the_doctors_commands_refresh_the_folder(attach, module, node):
    attach(201, 0).passed()
    node[201].stop()
    node.install_driver("590.44.01")
    node.unload_driver()

    doctor = module("pct_doctor_info", containers=[201]).failed("needs_mending")
    for problem in doctor.result["problems"] + doctor.container(201)["problems"]:
        for command in problem["commands"]:
            node.run(command)

    assert what_works(node[201]) == (node.uuids[:1], 0)


def test_proxmox_7_is_refused_by_the_doctor_too_and_absent_still_gives_the_lines_back(attach, module, node):
    attach(202).passed()
    node.behave_as_proxmox(7)
    node[202].reboot()

    doctor = module("pct_doctor_info", containers=[201, 202]).failed("needs_mending")

    assert "proxmox_too_old" in str(doctor.container(201)) and "attach_needed" not in doctor.output
    assert "devices_ignored" in str(doctor.container(202)) and "pct reboot" not in doctor.output
    attach(202, attach_state="absent").passed()
    assert what_works(node[202]) == (node.uuids[2:], 0)


def test_a_start_that_fails_anyway_is_made_with_the_old_config(attach, node):
    node.write("/var/lib/vz/snippets/no-gpu.sh", "#!/bin/sh\n! grep -q gpuops /etc/pve/lxc/$1.conf\n", 0o755)
    node.run("pct set 202 --hookscript local:snippets/no-gpu.sh")
    before = config(node, 202)

    [failure] = attach(202, 0).failed("start_failed").failures

    assert "runs again with its old config" in failure["seen"]
    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert what_works(node[202]) == (node.uuids[2:], 0)


def kill_at(step, module, node, **options):
    """Kills a run on container 202 as it calls pct with that verb."""
    earlier = len(node.pct_calls())
    node.write("/lab/state/pct_delay", "0.2")
    try:
        call = module.start("pct_attach", containers=[202], attach_restart=True, **options)
        wait_for(lambda: any(words[0] == step for words in node.pct_calls()[earlier:]), 60)
        call.kill().wait()
    finally:
        node.write("/lab/state/pct_delay", "0")
    wait_for(lambda: not node.find("/usr/sbin/pct"), 60)


@pytest.mark.parametrize("step", ["shutdown", "set", "start"])
def test_a_run_that_is_killed_converges(attach, module, node, step):
    kill_at(step, module, node, attach_cards=0)

    attach(202, 0).passed()

    assert what_works(node[202]) == (node.uuids[:1], 0)


def test_a_detach_that_is_killed_converges(attach, module, node):
    before = config(node, 202)
    attach(202).passed()
    kill_at("shutdown", module, node, attach_state="absent")

    attach(202, attach_state="absent").passed()

    assert sorted(config(node, 202).splitlines()) == sorted(before.splitlines())
    assert node[202].run("ls /etc/ld.so.conf.d").stdout == ""


def test_no_line_is_lost_beside_other_changes_and_the_lock_is_respected(attach, module, node):
    node[201].stop()
    before = config(node, 201)
    with open(node.root / "run/lock/lxc/pve-config-201.lock", "w") as proxmox_lock:
        fcntl.flock(proxmox_lock, fcntl.LOCK_EX)
        attach(201, "all", restart=False, lock_timeout=1).failed("busy")
    assert config(node, 201) == before

    call, count = module.start("pct_attach", containers=[201], attach_cards="all"), 0
    while call.running():
        node.run(f"pct set 201 --mp{count} /srv,mp=/mnt/{count} && sleep 0.3")
        count += 1
    call.failed("container_stopped")

    assert len(re.findall("^mp", config(node, 201), re.MULTILINE)) == count
    attach(201).passed()
    assert what_works(node[201]) == (node.uuids, 0)


def test_a_hook_that_works_is_left_alone_and_one_that_cannot_is_replaced(attach, node):
    hook = (
        "lxc.hook.mount: /usr/share/lxc/hooks/nvidia\nlxc.environment: NVIDIA_VISIBLE_DEVICES=1\n"
        "lxc.environment: NVIDIA_DRIVER_CAPABILITIES=all\n"
    )
    for vmid in (200, 201):
        add_lines(node, vmid, hook)
    node[201].reboot()
    attach(201).failed("smi_missing")
    node[201].install_driver("580.178.04")  # the lab's hook brings only devices
    node[201].run("cp /lab/bin/nvidia-smi /usr/bin")

    assert not attach(201).passed().changed
    attach(201, 0).failed("bad_input")
    attach(200).passed()

    assert what_works(node[200]) == (node.uuids[1:2], 0)
    assert "lxc.hook" not in config(node, 200)


def test_a_proof_that_fails_after_the_restart_gives_only_its_own_failure(attach, node):
    node.fault(201, stdout="No devices were found\n", rc=6)

    attach(201, 0).failed("no_devices")


def test_it_does_not_pass_unless_cuda_starts(attach, node):
    attach(201, 0).passed()
    node[201].run("mkdir /opt/old && cp /lab/libcuda.so /opt/old/libcuda.so.570.86.10 && ldconfig -n /opt/old")

    [failure] = attach(201, env={"LD_LIBRARY_PATH": "/opt/old"}).failed("cuda_unusable").failures

    assert "error 803" in failure["seen"]
