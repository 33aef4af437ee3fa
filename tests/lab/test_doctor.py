"""The doctor names each fault, and its commands, run as they are printed, fix it."""

import fcntl
import re

import pytest

from lab.machines.driver import INSTALLED, LOADED
from tests.lab.deploying import DEST, Project
from tests.lab.harness import TRAIN, train

HOOK = "lxc.hook.mount: /usr/share/lxc/hooks/nvidia\nlxc.environment: NVIDIA_VISIBLE_DEVICES=2,3\n"
# The lab's node and containers have these from the start, as most real ones do.
USUAL = {"no_devices_at_boot", "memlock_limited", "attach_needed"}


class Doctor:
    """One run of the doctor on one container."""

    def __init__(self, module, node, vmid, **options):
        self._module, self._node, self._vmid = module, node, vmid
        self.call = module("pct_doctor_info", containers=[vmid], **{"user": "trainer", **options})
        assert "problems" in self.call.container(vmid), self.call.output
        self.problems = self.call.result["problems"] + self.call.container(vmid)["problems"]
        self.checked = " ".join(self.call.container(vmid)["checked"])

    def __getitem__(self, name):
        [found] = [problem for problem in self.problems if problem["name"] == name]
        return found

    def finds(self, blocking="", warnings=""):
        """Exactly these problems, and the exit status that goes with them."""
        found = {(each["name"], each["blocks_jobs"]) for each in self.problems if each["name"] not in USUAL}
        expected = {(name, True) for name in blocking.split()} | {(name, False) for name in warnings.split()}
        assert found == expected, self.problems
        self.call.failed("needs_mending") if blocking else self.call.passed()
        return self

    def follow(self, *names):
        """Runs the commands of these problems, or else of all but the usual ones."""
        for problem in self.problems:
            if problem["name"] in names or not (names or problem["name"] in USUAL):
                for command in problem["commands"]:
                    self._node.run(command)
            if problem["name"] == "attach_needed" and (problem["blocks_jobs"] or "attach_needed" in names):
                variables = dict(re.findall(r"gpu_(attach_\w+)=([\w,]+)", problem["advice"]))
                self._module("pct_attach", containers=[self._vmid], user="trainer", **variables).passed()


@pytest.fixture
def doctor(module, node):
    return lambda vmid, **options: Doctor(module, node, vmid, **options)


def config_path(vmid):
    return f"/etc/pve/lxc/{vmid}.conf"


def configure(node, vmid, drop="^$^", add="", pending=""):
    """Edits a config by hand, above its snapshot."""
    live, snapshot = node.read(config_path(vmid)).split("\n[before-upgrade]")
    kept = "".join(line for line in live.splitlines(keepends=True) if not re.search(drop, line))
    waiting = f"\n[pve:pending]\n{pending}" if pending else ""
    node.write(config_path(vmid), f"{kept}{add}{waiting}\n[before-upgrade]{snapshot}")


def assert_fixed(doctor, node, vmid):
    doctor(vmid).finds()
    before = sum(node.used_mib())
    train(node[vmid], user="trainer")
    assert sum(node.used_mib()) >= before + 1024


def test_it_changes_nothing_and_leaves_a_running_job_alone(doctor, module, node, both):
    job = train(node[200])
    listing = "find /dev /etc /var /opt /run /home -xdev -printf '%p %m %s\n' | grep -v /journal | sort"
    before = [container.run(listing).stdout for container in both], node.run("cat /etc/pve/lxc/*").stdout
    with open(node.root / "run/lock/lxc/pve-config-200.lock", "w") as proxmox_lock:
        fcntl.flock(proxmox_lock, fcntl.LOCK_EX)
        healthy = [doctor(200).finds(), doctor(201, check_mode=True).finds()]

    assert ([container.run(listing).stdout for container in both], node.run("cat /etc/pve/lxc/*").stdout) == before
    assert job.alive() and not any(run.call.changed for run in healthy)
    assert "the node has driver 580.178.04, and the container has 580.178.04" in healthy[0].checked
    assert "CUDA as trainer: cuInit finds 2 GPUs" in healthy[0].checked and "in use" in healthy[0].checked


def test_one_run_lists_every_fault_and_its_commands_fix_them_all(doctor, node):
    container = node[201]
    node.run("rm /dev/nvidia-uvm && chmod 660 /dev/nvidia0")
    configure(node, 201, drop="/dev/nvidia1 ")
    container.reboot()
    configure(node, 201, pending="lxc.prlimit.nofile: 4096\n")
    container.install_driver("580.65.06")
    container.run("echo USERGROUPS_ENAB yes >>/etc/login.defs && userdel trainer")
    container.break_lxcfs()

    run = doctor(201).finds(
        "node_device_missing lxcfs_dead unknown_user device_lost device_mode driver_mismatch cuda_unusable"
        " restart_needed",
        "raw_lines_pending",
    )

    assert "580.178.04" in run["driver_mismatch"]["seen"] and "580.65.06" in run["driver_mismatch"]["seen"]
    assert "/dev/nvidia-uvm is an empty file" in run["device_lost"]["seen"]
    run.follow()
    assert container.run("ulimit -n").stdout == "4096\n"
    assert_fixed(doctor, node, 201)


def test_with_the_driver_unloaded_and_the_container_stopped_it_still_lists_all(doctor, node):
    node[200].stop()
    node.unload_driver()
    configure(node, 200, drop="nvidia-uvm,|nvidiactl", add="dev8: /dev/nvidiactl\n")

    run = doctor(200).finds("driver_not_loaded node_device_missing device_not_passed device_mode container_stopped")

    assert not node.smi_calls() and node.run("ls /dev/nvidia*", check=False).returncode
    run.follow()
    assert_fixed(doctor, node, 200)


@pytest.mark.parametrize(
    ("vmid", "edit", "blocking"),
    [
        (200, {"drop": "nvidia-uvm,"}, "device_not_passed"),
        (201, {"drop": "nvidia-uvm "}, "device_not_passed"),
        (202, {"drop": "^dev"}, "no_gpu_passed"),
        (202, {"drop": "nvidia-uvm,", "add": "dev9: /dev/nvidia-uvm,gid=5\n"}, "device_mode"),
        (201, {"drop": "^lxc", "add": HOOK}, "hook_without_cuda"),
    ],
    ids=["no devN", "no raw line", "no GPU", "another group", "hook for nvidia-smi only"],
)
def test_a_fault_in_the_passthrough_is_fixed(doctor, node, vmid, edit, blocking):
    configure(node, vmid, **edit)
    node[vmid].reboot()

    doctor(vmid).finds(f"{blocking} cuda_unusable").follow()

    assert_fixed(doctor, node, vmid)


def test_a_stale_major_in_an_included_file_is_fixed(doctor, node):
    names = ("nvidia3", "nvidiactl", "nvidia-uvm")
    lines = [f"lxc.cgroup2.devices.allow = c {major}:* rwm" for major in (195, 508)]
    lines += [
        f"lxc.mount.entry = /dev/{name} dev/{name} none bind,optional,create=file" for name in (*names, "nvidia9")
    ]
    node.write("/etc/lxc/gpu.conf", "\n".join(lines) + "\n")
    configure(node, 200, drop="^dev", add="lxc.include: /etc/lxc/gpu.conf\n")
    node[200].reboot()

    run = doctor(200).finds("major_not_allowed cuda_unusable", "line_without_card")

    assert "239" in run["major_not_allowed"]["seen"] and "c 508:*" in run["major_not_allowed"]["seen"]
    run.follow()
    assert_fixed(doctor, node, 200)


def test_what_will_break_at_the_next_start_is_a_warning_and_allows_no_restart(doctor, node):
    job = train(node[200])
    node.run("pct set 200 --delete dev3 && pct set 200 --dev2 /dev/nvidiactl && rm /dev/nvidia3")
    node.run("sed -i 's|^.pve:pending.$|&\\ndev7: /dev/nvidia7|' /etc/pve/lxc/200.conf")

    run = doctor(200).finds(warnings="node_device_missing removal_pending device_mode card_missing")

    assert "gpu_attach_cards=0,1" in run["attach_needed"]["advice"]
    assert "gpu_attach_restart" not in run["attach_needed"]["advice"]
    assert run["removal_pending"]["commands"] == ["pct set 200 --revert dev3"]
    assert job.alive()


def test_a_locked_container_is_not_told_to_restart(doctor, node):
    node[201].break_lxcfs()
    configure(node, 201, add="lock: backup\n")

    restart = doctor(201).finds("lxcfs_dead restart_needed")["restart_needed"]

    assert "backup" in restart["advice"] and restart["commands"] == []


def test_the_limits_are_raised_without_harm_to_a_pending_change_or_a_snapshot(doctor, node):
    small = "lxc.prlimit.memlock: 65536\nlxc.mount.entry: tmpfs dev/shm tmpfs size=64m,mode=1777,create=dir\n"
    configure(node, 201, add=small)
    node[201].reboot()
    configure(node, 201, pending="hostname: renamed\n")
    node.run(f"echo 'lxc.prlimit.memlock: 4096' >>{config_path(201)}")

    run = doctor(201).finds(warnings="shm_small")
    assert "only 64 KiB" in run["memlock_limited"]["seen"]
    run.follow("memlock_limited", "shm_small")
    node[201].reboot()

    assert "memlock_limited" not in str(doctor(201).finds().problems)
    config = node.read(config_path(201))
    assert "hostname: renamed" in config and config.endswith("lxc.prlimit.memlock: 4096\n")


def warns_of_boot(doctor, vmid):
    return any(problem["name"] == "no_devices_at_boot" for problem in doctor(vmid).problems)


def test_a_boot_unit_counts_only_if_it_is_ordered_before_what_starts_the_container(doctor, node):
    unit = "/etc/systemd/system/multi-user.target.wants/gpu.service"
    node.write(unit, "[Service]\nExecStart=nvidia-modprobe -u -c 0\n")
    assert warns_of_boot(doctor, 200)

    node.write(unit, f"[Unit]\nBefore=pve-guests.service\n{node.read(unit)}")
    assert not warns_of_boot(doctor, 200)

    configure(node, 202, add="dev9: /dev/nvidia-caps/nvidia-cap1\n")
    assert "makes /dev/nvidia-caps/nvidia-cap1 when" in doctor(202)["no_devices_at_boot"]["seen"]

    node.write("/etc/pve/ha/resources.cfg", "ct: 200\n\tstate started\n")
    assert warns_of_boot(doctor, 200)


def test_a_start_hook_helps_only_its_own_containers_raw_lines(doctor, node):
    for vmid in (200, 201):
        configure(node, vmid, add="lxc.hook.pre-start: sh -c 'nvidia-modprobe -c0 -u'\n")

    assert [warns_of_boot(doctor, vmid) for vmid in (200, 201)] == [True, False]


def test_it_offers_a_free_card_and_after_attaching_has_no_word_on_the_boot(doctor, node):
    configure(node, 201, drop="^lxc")
    node[201].reboot()

    run = doctor(201).finds("no_gpu_passed cuda_unusable")

    assert "gpu_attach_cards=2 " in run["attach_needed"]["advice"]
    assert "0000:18:00.0), in container 200;" in run["no_gpu_passed"]["seen"]
    run.follow()
    assert not warns_of_boot(doctor, 201)


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        ("mp0: /srv/gone,mp=/data\n", "source_missing"),
        ("dev9: /dev/nvidiactl,gid=44\n", "passed_twice"),
        (HOOK, "hook_refuses"),
    ],
    ids=["folder", "twice", "hook"],
)
def test_a_container_that_would_not_start_is_not_told_to(doctor, node, lines, name):
    node[200].stop()
    configure(node, 200, add=lines)

    run = doctor(200)

    assert run[name]["blocks_jobs"]
    assert run["container_stopped"]["commands"] == []


@pytest.mark.parametrize("line", ["mp0: /srv/gone,mp=/data", "net1: name=eth1,bridge=vmbr9", "mp0: nas:disk,mp=/data"])
def test_a_running_container_that_would_not_start_again_is_not_told_to_restart(doctor, node, line):
    node[201].break_lxcfs()
    configure(node, 201, add=f"{line}\n")

    assert doctor(201).finds("lxcfs_dead restart_needed", "source_missing")["restart_needed"]["commands"] == []


def test_a_next_kernel_without_the_driver_is_a_warning(doctor, node):
    node.run("touch /boot/vmlinuz-6.8.12-9-pve /boot/vmlinuz-6.17.2-1-pve")
    node.write("/var/lib/dkms/nvidia/kernel-6.8.12-9-pve", "")

    problem = doctor(200).finds(warnings="next_kernel_without_driver")["next_kernel_without_driver"]

    assert problem["commands"] == ["apt install dkms pve-headers-6.17.2-1-pve", "dkms autoinstall -k 6.17.2-1-pve"]
    node.write("/etc/kernel/proxmox-boot-pin", "6.8.12-9-pve\n")
    doctor(200).finds()


def test_it_says_that_docker_was_not_checked_and_names_no_cgroups(doctor, node):
    settings = "/etc/nvidia-container-runtime/config.toml"
    node[201].write("/usr/local/bin/docker", "", 0o755)
    node[201].write(settings, "[nvidia-container-cli]\n#no-cgroups = true\n")

    assert "Not checked: Docker" in doctor(201).finds(warnings="docker_needs_no_cgroups").checked
    node[201].write(settings, "[nvidia-container-cli]\nno-cgroups = true\n")
    doctor(201).finds()


def test_a_cdi_file_of_another_driver_is_a_warning(doctor, node):
    for name, version in (("old", "570.86.10"), ("new", "580.178.04")):
        node[201].write(f"/etc/cdi/{name}.yaml", f"- hostPath: /opt/gpuops-nvidia/libcuda.so.{version}\n")

    stale = doctor(201).finds(warnings="cdi_file_stale")["cdi_file_stale"]

    assert stale["commands"] == ["pct exec 201 -- nvidia-ctk cdi generate --output=/etc/cdi/old.yaml"]


def test_an_unprivileged_container_needs_no_rule_for_a_major(doctor, node):
    configure(node, 201, drop="c 239:")

    doctor(201).finds()


def test_a_script_that_cron_runs_at_boot_counts_and_a_comment_does_not(doctor, node):
    node.write("/etc/cron.d/gpu", "@reboot root /root/gpu.sh\n")
    node.write("/root/gpu.sh", "#!/bin/sh\n# nvidia-modprobe -u -c 0\n")
    assert "no_devices_at_boot" in str(doctor(200).problems)

    node.write("/root/gpu.sh", "#!/bin/sh\nnvidia-modprobe -c0 -u\n")
    assert "no_devices_at_boot" not in str(doctor(200).problems)


def test_a_card_that_idles_above_zero_gets_the_line_to_paste(doctor, module, node):
    node.fault("all", idle_mib={0: 1, 1: 2})
    line = "gpu_verify_max_used_mib: 2"

    assert doctor(200).finds("card_idles_above_limit")["card_idles_above_limit"]["advice"].endswith(line)
    assert module("pct_gpu_reset").failed("memory_unowned").failures[0]["advice"].endswith(line)
    doctor(200, max_used_mib=2).finds()

    node.fault("all", idle_mib=9000)
    assert "9000" not in doctor(200).finds("memory_unowned")["memory_unowned"]["advice"]


def test_it_looks_at_the_recorded_job_and_its_venv_disk_and_systemd(doctor, module, node):
    container = node[200]
    container.run("python3 -m venv --without-pip /opt/venv")
    job = {"command": ["python", TRAIN], "user": "trainer", "venv": "/opt/venv", "job_settle": 0}
    module("pct_job", state="started", **job).passed()
    container.run("rm -r /opt/venv && mount -t tmpfs -o size=1m full /var/log && head -c 1m /dev/zero >/var/log/big")
    container.run("mv /run/systemd/system /run/systemd/hidden")

    run = doctor(200, user=None).finds("venv_missing disk_full no_systemd")

    assert "CUDA as trainer" in run.checked and "/var/log has 0 of 1 MiB free" in run["disk_full"]["seen"]
    assert run["venv_missing"]["commands"] == ["pct exec 200 -- python3 -m venv /opt/venv"]


def test_a_container_without_libcuda_is_given_it(doctor, node):
    node[201].run("rm /usr/lib/*-linux-gnu/libcuda.so.*")

    doctor(201, gpus=0).finds()
    doctor(201).finds("libcuda_missing").follow()

    assert_fixed(doctor, node, 201)


def test_xid_lines_and_a_card_bound_to_vfio_are_warnings(doctor, node):
    node.kernel_log("NVRM: Xid (PCI:0000:18:00): 79, pid='<unknown>', GPU has fallen off the bus.")
    node.kernel_log("NVRM: Xid (PCI:0000:18:00): 45, pid=7, channel 0x8 caused by previous Xid 79")
    card = "/sys/bus/pci/devices/0000:65:00.0"
    node.run(f"mount -t tmpfs pci /sys/bus && mkdir -p {card}")
    try:
        node.run(f"cd {card} && echo 0x10de >vendor && echo 0x030200 >class && ln -s ../../drivers/vfio-pci driver")
        run = doctor(200).finds(warnings="xid_logged card_not_with_nvidia")
        node.write("/etc/pve/local/qemu-server/110.conf", "hostpci0: 0000:65:00,pcie=1\n")
        in_use = doctor(200)["card_not_with_nvidia"]
    finally:
        node.run("umount /sys/bus")

    assert "79" in run["xid_logged"]["seen"]
    assert "0000:65:00.0 is bound to vfio-pci" in run["card_not_with_nvidia"]["seen"]
    assert run["card_not_with_nvidia"]["commands"][0] == f"echo 0000:65:00.0 >{card}/driver/unbind"
    assert "virtual machine 110" in in_use["advice"] and in_use["commands"] == []


def test_a_newer_driver_on_disk_is_a_warning_with_both_versions(doctor, node):
    on_disk = f"/lab/{INSTALLED}/module/nvidia/version"
    loaded = node.read(on_disk)
    node.write(on_disk, "590.44.01\n")
    try:
        problem = doctor(200).finds(warnings="driver_upgrade_pending")["driver_upgrade_pending"]
    finally:
        node.write(on_disk, loaded)

    assert f"runs driver {loaded.strip()}, and will load 590.44.01" in problem["seen"]


def test_a_card_that_the_driver_has_lost_is_named(doctor, node):
    node.write(f"/lab/{LOADED}/driver/nvidia/gpus/0000:18:00.0/information", "")

    run = doctor(200)

    assert "0000:18:00.0" in run["card_lost"]["seen"]
    run.call.failed("needs_mending")


def test_a_kernel_log_that_cannot_be_read_does_not_pass_for_a_clean_one(doctor, node):
    node.run("rm /dev/kmsg")

    assert "/dev/kmsg" in doctor(200).finds(warnings="kernel_log_unreadable")["kernel_log_unreadable"]["seen"]


def test_a_full_dev_shm_gets_the_command_that_shows_what_fills_it(doctor, node):
    # A file can reserve tmpfs only by using the memory, so this is the smallest size that is not `shm_small`.
    node[200].run("mount -t tmpfs -o size=1g shm /dev/shm && fallocate -l 950m /dev/shm/left-behind")

    [command] = doctor(200).finds(warnings="shm_full")["shm_full"]["commands"]

    assert "left-behind" in node.run(command).stdout


def test_a_hung_nvidia_smi_does_not_hide_the_other_faults(doctor, node):
    node.fault(200, hang=True)

    doctor(200, user="nobody-here", probe_timeout=3).finds("unknown_user smi_timeout")


def test_it_says_which_address_the_other_ranks_get(doctor, node):
    networks = "net0: name=eth0,bridge=vmbr0,ip=dhcp\nnet1: name=eth1,bridge=vmbr1,ip=198.51.100.7/24\n"
    configure(node, 200, drop="^net0", add=networks)

    assert "198.51.100.7 (the static address of net1, since the config gives none for net0)" in doctor(200).checked


def test_three_gpus_of_four_do_not_pass_under_the_hook_or_an_include(module, node):
    node.write("/etc/lxc/gpu.conf", "".join(re.findall("lxc.*\n", node.read(config_path(201)))))
    configure(node, 201, drop="^lxc", add="lxc.include: /etc/lxc/gpu.conf\n")
    configure(node, 202, drop="^dev", add=HOOK.replace("2,3", "all"))
    node[202].reboot()
    module("pct_gpu_info", containers=[201, 202]).passed()

    node.fault("all", missing=[1])

    call = module("pct_gpu_info", containers=[201, 202]).failed("gpu_missing")
    assert "shows 1 of 2 GPUs" in call.failures[0]["seen"] and "shows 3 of 4 GPUs" in call.failures[1]["seen"]


def test_an_optional_line_for_a_card_that_never_was_is_only_noted(module, node):
    configure(node, 201, add="lxc.mount.entry: /dev/nvidia9 dev/nvidia9 none bind,optional,create=file\n")
    node[201].reboot()

    result = module("pct_gpu_reset", containers=[201]).passed().container(201)

    assert result["clean"] and "the optional line for /dev/nvidia9" in result["notes"][0]


def test_a_dead_lxcfs_and_a_held_config_lock_get_their_own_advice(module, node, tmp_path):
    node[201].break_lxcfs()
    [failure] = module("pct_gpu_reset", containers=[201]).failed("lxcfs_dead").failures
    assert "pct reboot 201" in failure["advice"] and not re.search("[0-9a-f]{16}", failure["seen"])

    with open(node.root / "run/lock/lxc/pve-config-200.lock", "w") as proxmox_lock:
        fcntl.flock(proxmox_lock, fcntl.LOCK_EX)
        deploy = module("pct_deploy", folder=Project(None, tmp_path).folder, src=".", dest=DEST).failed("busy")
    assert "pve-config-200.lock" in deploy.failures[0]["seen"] and "space" not in deploy.failures[0]["advice"]
